package mcpserver

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/fencepost/fencepost/internal/lease/service"
)

const (
	// crossingTime is how long after an answer a cancellation may have crossed it.
	crossingTime = 5 * time.Second
	// proofTime is how long a client that cancelled then has to show the token.
	proofTime = 500 * time.Millisecond
)

// A handover is a grant on its way to the client.
type handover struct {
	id    jsonrpc.ID // of the call whose answer has the token
	token service.Token
	// release ends the claim. A second caller waits for the first.
	release func()
	// answered and cancelled say whether the client may have the token. Their lock is that of handovers.
	answered, cancelled bool
}

// handovers releases the grants whose tokens the client does not get. That is plain
// if the answer is never written, but not if it is:
//
//  1. The client cancels a claim, and so will ignore its answer.
//  2. We write the answer.
//  3. We read the cancellation.
//
// From here that looks the same as a client that has read the answer, and cancels
// all the calls of a turn when the turn ends. Such a client relies on its claim. So
// a claim stands if the cancellation comes much later, or if the client shows that
// it has the token.
type handovers struct {
	mu sync.Mutex
	// recent are the grants that were just answered, and whose tokens have not come back.
	recent map[jsonrpc.ID]*handover
	// doomed are the grants that are about to be released, or are being released.
	doomed map[service.Token]*doom
	// disowned are the latest tokens whose calls were cancelled after the answer.
	disowned []service.Token
	// keepsAnswers is set once the client has used a token from a call that it cancelled,
	// or if it is known to do that.
	keepsAnswers bool
}

type doom struct {
	*handover
	// timer is nil if nothing can save the grant.
	timer *time.Timer
}

// writing is told of a grant just before its answer is written.
func (hs *handovers) writing(h *handover) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.recent == nil {
		hs.recent = map[jsonrpc.ID]*handover{}
	}
	hs.recent[h.id], h.answered = h, true
}

// written is told how that write ended.
func (hs *handovers) written(h *handover, err error) {
	if err != nil {
		h.release()
	}
	time.AfterFunc(crossingTime, func() {
		hs.mu.Lock()
		defer hs.mu.Unlock()
		if hs.recent[h.id] == h {
			delete(hs.recent, h.id)
		}
	})
}

func (hs *handovers) clientKeepsAnswers() {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.keepsAnswers = true
}

// idReused keeps the cancellation of a new call from ending an earlier call's claim.
func (hs *handovers) idReused(id jsonrpc.ID) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	delete(hs.recent, id)
}

// abandon releases a grant whose answer will not be written. It does not wait for the store.
func (hs *handovers) abandon(h *handover) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	hs.addDoom(&doom{handover: h})
	go hs.release(h)
}

// cancelledAfterAnswer releases a recent grant, unless its token comes back in time.
func (hs *handovers) cancelledAfterAnswer(id jsonrpc.ID) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.recent[id]
	if h == nil || hs.keepsAnswers {
		return
	}
	delete(hs.recent, id)
	hs.disowned = append(hs.disowned[max(len(hs.disowned)-maxRemembered, 0):], h.token)
	hs.addDoom(&doom{h, time.AfterFunc(proofTime, func() { hs.release(h) })})
}

func (hs *handovers) addDoom(d *doom) {
	if hs.doomed == nil {
		hs.doomed = map[service.Token]*doom{}
	}
	hs.doomed[d.token], d.cancelled = d, true
}

func (hs *handovers) release(h *handover) {
	h.release()
	hs.mu.Lock()
	defer hs.mu.Unlock()
	delete(hs.doomed, h.token)
}

// delivered reports whether a grant was answered, and its call has not been cancelled.
func (hs *handovers) delivered(h *handover) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return h.answered && !h.cancelled
}

// relyOn is told that a call uses a delivered grant without showing its token. As if it
// had, a later cancellation no longer ends the grant. But such a call cannot prove that
// the client read an answer which it has cancelled, so then relyOn returns false.
func (hs *handovers) relyOn(h *handover) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.recent[h.id] == h {
		delete(hs.recent, h.id)
	}
	return !h.cancelled
}

// beforeCall is told the token that a tool call shows, or 0. That grant has reached
// the client. Every other doomed one is released first, so that a client who tries
// again is not refused because of the claim that it cancelled.
func (hs *handovers) beforeCall(shown service.Token) {
	hs.mu.Lock()
	maps.DeleteFunc(hs.recent, func(_ jsonrpc.ID, h *handover) bool { return h.token == shown })
	if slices.Contains(hs.disowned, shown) {
		hs.keepsAnswers = true
	}
	if d := hs.doomed[shown]; d != nil && d.timer != nil && d.timer.Stop() {
		d.cancelled = false
		delete(hs.doomed, shown)
	}
	var due []*handover
	for _, d := range hs.doomed {
		if d.timer != nil {
			d.timer.Stop()
			d.timer = nil
		}
		due = append(due, d.handover)
	}
	hs.mu.Unlock()
	for _, h := range due {
		hs.release(h)
	}
}
