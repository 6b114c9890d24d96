package mcpserver

import (
	"encoding/json"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/fencepost/fencepost/internal/lease/service"
)

// calls tracks each call from when it is read until its answer is sent or dropped.
type calls struct {
	mu   sync.Mutex
	byID map[jsonrpc.ID]*openCall
	// The SDK does not tell a tool its call's id, but passes the Extra pointer through.
	byExtra map[*mcp.RequestExtra]*openCall
	// fewer is signalled when calls have been closed.
	fewer     chan struct{}
	handovers handovers
}

type openCall struct {
	id        jsonrpc.ID
	extra     *mcp.RequestExtra
	reply     *reply
	cancelled bool
	answer    []byte
	handover  *handover // nil unless the call was granted a claim
}

// A reply is the line of stdout that answers one inputLine.
type reply struct {
	batch      bool
	refusals   [][]byte
	calls      []*openCall
	unanswered int
}

// ifReady returns r once all its answers are there, and nil until then.
func (r *reply) ifReady() *reply {
	if r.unanswered > 0 || len(r.calls)+len(r.refusals) == 0 {
		return nil
	}
	return r
}

func newCalls() *calls {
	return &calls{byID: map[jsonrpc.ID]*openCall{}, byExtra: map[*mcp.RequestExtra]*openCall{}, fewer: make(chan struct{}, 1)}
}

// admit records the calls and cancellations in a line of input, and returns the messages to pass to
// the SDK. If the line has no call to wait for, it also returns the reply to send now.
func (c *calls) admit(p inputLine) (messages []jsonrpc.Message, ready *reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &reply{batch: p.batch}
	for _, msg := range p.messages {
		req, isRequest := msg.(*jsonrpc.Request)
		switch {
		case !isRequest:
		case c.byID[req.ID] != nil:
			// Refuse it without an id, or the client would take the error for the answer to the
			// first call.
			p.refuse(nil, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the id %.100s belongs to a call that is still open", fmt.Sprintf("%#v", req.ID.Raw())))
			continue
		case req.Method == "subscriptions/listen": // it may last as long as the session
		case req.IsCall():
			call := &openCall{id: req.ID, extra: new(mcp.RequestExtra), reply: r}
			req.Extra, c.byID[call.id], c.byExtra[call.extra] = call.extra, call, call
			c.handovers.idReused(call.id)
			r.calls = append(r.calls, call)
		case req.Method == "notifications/cancelled":
			c.cancel(req.Params)
		}
		messages = append(messages, msg)
	}
	r.refusals, r.unanswered = p.refusals, len(r.calls)
	return messages, r.ifReady()
}

func (c *calls) cancel(rawParams json.RawMessage) {
	var params mcp.CancelledParams
	if json.Unmarshal(rawParams, &params) != nil {
		return
	}
	id, err := jsonrpc.MakeID(params.RequestID)
	if err != nil {
		return
	}
	call := c.byID[id]
	if call == nil {
		c.handovers.cancelledAfterAnswer(id)
		return
	}
	call.cancelled = true
	if call.handover != nil {
		c.handovers.abandon(call.handover)
	}
}

// granted notes that the answer to a call carries a token. If the client does not
// get that answer, release is called.
func (c *calls) granted(extra *mcp.RequestExtra, token service.Token, release func()) *handover {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.byExtra[extra]
	call.handover = &handover{id: call.id, token: token, release: sync.OnceFunc(release)}
	if call.cancelled {
		c.handovers.abandon(call.handover)
	}
	return call.handover
}

// record keeps a call's answer, and returns its reply if that was the last one due.
func (c *calls) record(id jsonrpc.ID, answer []byte) (ready *reply, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call := c.byID[id]
	if call == nil || call.answer != nil {
		return nil, false
	}
	call.answer = answer
	call.reply.unanswered--
	return call.reply.ifReady(), true
}

// close forgets a reply's calls, so that their ids are free by the time the client
// reads it. It returns the answers to send, and the grants that they carry.
func (c *calls) close(r *reply) (answers [][]byte, carried []*handover) {
	c.mu.Lock()
	defer c.mu.Unlock()
	answers = r.refusals
	for _, call := range r.calls {
		delete(c.byID, call.id)
		delete(c.byExtra, call.extra)
		if call.cancelled {
			continue
		}
		answers = append(answers, call.answer)
		if call.handover != nil {
			c.handovers.writing(call.handover)
			carried = append(carried, call.handover)
		}
	}
	select {
	case c.fewer <- struct{}{}:
	default:
	}
	return answers, carried
}

func (c *calls) anyOpen() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.byID) > 0
}
