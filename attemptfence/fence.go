package attemptfence

import (
	"context"
	"errors"
	"fmt"
)

// Create makes a new, open fence and returns its identity once it is durable.
//
// The path must be absolute, clean and at most 448 bytes long. Its directory must
// be reached through no symbolic link, belong to this user and be writable by no
// other, or the error is ErrUnavailable. Create never replaces a file: of any
// number of rivals one wins, and the rest get ErrExists.
//
// After a crash or ErrStorage, a file may remain at path, and one named
// .fence-*.tmp beside it. Neither belongs to any attempt.
func Create(path string, owner Owner) (Identity, error) {
	return create(path, owner)
}

// TryAcquire takes a hold on an open fence, and never waits or writes. It returns
// ErrFenced if the fence is closed, and ErrBusy if a fencer is at work.
//
// Any number of processes can hold a fence, but each only once: a second call
// returns ErrInUse and leaves the first hold intact.
func TryAcquire(id Identity) (*Hold, error) {
	s, err := acquire(id)
	if err != nil {
		return nil, err
	}
	h := &Hold{state: &holdState{id: id, session: s}}
	h.state.handle = h
	return h, nil
}

// Acquire is [TryAcquire], but waits out ErrBusy. The context bounds the wait
// only: cancelling it never ends a hold. If it ends the wait, the error matches
// both ErrBusy and the context's error.
func Acquire(ctx context.Context, id Identity) (*Hold, error) {
	var w waiter
	for {
		h, err := TryAcquire(id)
		if !errors.Is(err, ErrBusy) {
			return h, err
		}
		if stop := w.pause(ctx); stop != nil {
			return nil, fmt.Errorf("%w: %w", err, stop)
		}
	}
}

// TryFence closes the fence for good, and never waits. A nil error is proof,
// durable across power failure, that nobody holds the fence and nobody ever will.
// Of all calls on one fence, at most one returns alreadyFenced false.
//
// It returns ErrHeld while another process has a lock on the fence, and ErrInUse
// while this one does. Neither leaves a trace that could delay a new holder.
func TryFence(id Identity) (alreadyFenced bool, err error) {
	return closeFence(id)
}

// Fence is [TryFence], but waits out ErrHeld and ErrInUse. It does not keep new
// holders out while it waits. If the context ends the wait, the error matches
// both the last outcome and the context's error.
func Fence(ctx context.Context, id Identity) (alreadyFenced bool, err error) {
	w := waiter{path: id.Path()}
	defer w.stop()
	for {
		alreadyFenced, err := TryFence(id)
		if !errors.Is(err, ErrHeld) && !errors.Is(err, ErrInUse) {
			return alreadyFenced, err
		}
		if stop := w.pause(ctx); stop != nil {
			return false, fmt.Errorf("%w: %w", err, stop)
		}
	}
}
