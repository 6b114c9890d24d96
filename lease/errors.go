package lease

import (
	"errors"
	"fmt"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

var (
	// ErrHeld means that someone else has a resource, or is next in line for it.
	// The error is a [*HeldError].
	ErrHeld = service.ErrHeld
	// ErrStale means that a token's lease has ended, or never began.
	ErrStale = service.ErrStale
	// ErrNotCovered means that a token is current, but not for that resource or path,
	// or that it is shared and so cannot write.
	ErrNotCovered = service.ErrNotCovered
	// ErrInvalidInput means that an argument can never be accepted. Nothing was changed.
	ErrInvalidInput = service.ErrInvalidInput
)

// A HeldError says who stands in a claim's way. It matches [ErrHeld].
type HeldError struct {
	Holders []Lease
	// Waiters are ahead in the queue. They alone can refuse a claim when a resource has
	// just come free, and at any time if the claim is shared or for a slot.
	Waiters []Waiter
	// Behind counts the waiters that came after a wait which has ended.
	Behind int
	// QueueFull says that more may be waiting than the queue's 1,000 places.
	QueueFull bool
	// Holder is that of the refused request. A lease with the same one is the caller's own.
	Holder string
	// WaitingForCaller are waits, by those in the way, for something that Holder has.
	// If the caller waits too, neither gets on until one gives up.
	WaitingForCaller []Waiter
	// Unstopped, unless it is empty, says why the command of a `fencepost run` may still be at
	// work though its lease has ended. Holders has that lease. Waiting does not help: once the
	// command is gone, [Store.Break] on its token frees the resources.
	Unstopped string
}

// Error quotes what other users wrote, so it is safe to show on a terminal.
func (e *HeldError) Error() string {
	claimOf := func(owner, why string, claims []Claim, mode rules.Mode) rules.Claim {
		claim := rules.Claim{Scope: rules.Scope{Mode: mode}, Owner: owner, Why: why}
		for _, c := range claims {
			claim.Keys = append(claim.Keys, rules.Key{Kind: rules.Kind(c.Kind), Label: c.Label})
		}
		return claim
	}
	held := service.HeldError{Holder: e.Holder, Behind: e.Behind, QueueFull: e.QueueFull, Unstopped: e.Unstopped}
	for _, l := range e.Holders {
		mode := rules.Mode{Shared: l.Shared, Slots: l.Slots, Slot: l.Slot, Holder: l.Holder}
		holder := service.Lease{Claim: claimOf(l.Owner, l.Why, l.Claims, mode), Token: rules.Token(l.Token), Left: l.Remaining}
		holder.Host = l.Host
		held.Holders = append(held.Holders, holder)
	}
	for _, w := range e.Waiters {
		held.Waiters = append(held.Waiters, claimOf(w.Owner, w.Why, w.Claims, rules.Mode{Holder: w.Holder}))
	}
	for _, w := range e.WaitingForCaller {
		held.WaitingForCaller = append(held.WaitingForCaller, claimOf(w.Owner, w.Why, w.Claims, rules.Mode{Holder: w.Holder}))
	}
	return held.Error()
}

// Is reports whether target is ErrHeld.
func (e *HeldError) Is(target error) bool { return target == ErrHeld }

// publicError replaces the service's HeldError with this package's.
func publicError(err error) error {
	held, ok := errors.AsType[*service.HeldError](err)
	if !ok {
		return err
	}
	err = &HeldError{
		Holders: convert(held.Holders, leaseOf), Waiters: convert(held.Waiters, waiterOf), Behind: held.Behind, QueueFull: held.QueueFull,
		Holder: held.Holder, WaitingForCaller: convert(held.WaitingForCaller, waiterOf), Unstopped: held.Unstopped,
	}
	if held.Ended != nil {
		return fmt.Errorf("%w (%w)", err, held.Ended)
	}
	return err
}
