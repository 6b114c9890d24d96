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
	// crossingTime is how long after an answer a cancellation is assumed to have been sent before
	// the client read that answer.
	crossingTime = 5 * time.Second
	// proofTime is how long after such a cancellation the client can still keep its claim, by using
	// the token.
	proofTime = 500 * time.Millisecond
)

// A handover tracks whether the token of a new grant has reached the client.
type handover struct {
	id    jsonrpc.ID // of the call whose answer has the token
	token service.Token
	// release ends the claim. A second caller waits for the first.
	release func()

	// The lock of handovers guards the rest.
	answered, cancelled bool
	// timer is set while the client can still keep a cancelled grant by using its token.
	timer *time.Timer
}

// handovers releases the grants whose tokens the client does not get. If the answer is never
// written, the client cannot have the token. But an answer can also cross a cancellation:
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
	// pending are the grants that are about to be released, or are being released.
	pending map[service.Token]*handover
	// cancelledLate are the latest tokens whose calls were cancelled after the answer.
	cancelledLate []service.Token
	// keepsAnswers is set once the client has used a token from a call that it cancelled,
	// or if it is known to do that.
	keepsAnswers bool
}

// writing is called just before the answer with a grant's token is written.
func (hs *handovers) writing(h *handover) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.recent == nil {
		hs.recent = map[jsonrpc.ID]*handover{}
	}
	hs.recent[h.id], h.answered = h, true
}

// written is called after that write, and releases the grant if the write failed.
func (hs *handovers) written(h *handover, err error) {
	if err != nil {
		h.release()
	}
	// After that time the client is taken to have the token.
	time.AfterFunc(crossingTime, func() { hs.relyOn(h) })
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
	hs.markForRelease(h)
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
	hs.cancelledLate = append(hs.cancelledLate[max(len(hs.cancelledLate)-maxRemembered, 0):], h.token)
	h.timer = time.AfterFunc(proofTime, func() { hs.release(h) })
	hs.markForRelease(h)
}

func (hs *handovers) markForRelease(h *handover) {
	if hs.pending == nil {
		hs.pending = map[service.Token]*handover{}
	}
	hs.pending[h.token], h.cancelled = h, true
}

func (hs *handovers) release(h *handover) {
	h.release()
	hs.mu.Lock()
	defer hs.mu.Unlock()
	delete(hs.pending, h.token)
}

// delivered reports whether a grant was answered, and its call has not been cancelled.
func (hs *handovers) delivered(h *handover) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return h.answered && !h.cancelled
}

// relyOn is called when a call uses a delivered grant without giving its token. From then on, a
// cancellation no longer ends the grant, just as if the token had been given. It returns false if
// the claim's call was cancelled already, since only the token shows that the client read that
// answer.
func (hs *handovers) relyOn(h *handover) bool {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.recent[h.id] == h {
		delete(hs.recent, h.id)
	}
	return !h.cancelled
}

// beforeCall is called before each tool, with the token in the call's arguments, or 0. That grant
// has clearly reached the client, and is kept. All others that are due for release are released
// now, so that a client who tries again is not refused because of the claim that it cancelled.
func (hs *handovers) beforeCall(shown service.Token) {
	hs.mu.Lock()
	maps.DeleteFunc(hs.recent, func(_ jsonrpc.ID, h *handover) bool { return h.token == shown })
	if slices.Contains(hs.cancelledLate, shown) {
		hs.keepsAnswers = true
	}
	var due []*handover
	for token, h := range hs.pending {
		if h.timer != nil && h.timer.Stop() && token == shown {
			h.cancelled = false
			delete(hs.pending, token)
		} else {
			due = append(due, h)
		}
	}
	hs.mu.Unlock()
	for _, h := range due {
		hs.release(h)
	}
}
