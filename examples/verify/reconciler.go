package main

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
)

// reconcile settles the last attempt, waiting up to the given time for its holders.
func reconcile(ledger, wait string) error {
	patience, err := time.ParseDuration(wait)
	if err != nil {
		return err
	}
	a, settled, err := lastAttempt(ledger)
	if err != nil || settled {
		return err
	}

	// A fence whose identity was never recorded must not be adopted. Taking the
	// record's name instead stops a controller that is only slow.
	if err := a.record(fenceRecord, nil); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	data, err := a.read(fenceRecord)
	if err != nil {
		return err
	}
	if len(data) == 0 {
		return a.settle("never started")
	}
	fence, err := attemptfence.ParseIdentity(data)
	if err != nil {
		return err
	}

	// attemptfence.Fence does this too, and notices sooner. Polling suits a
	// program that has a loop of its own.
	deadline := time.Now().Add(patience)
	for {
		_, err := attemptfence.TryFence(fence)
		if err == nil {
			return a.settle("interrupted")
		}
		// Any error but ErrHeld leaves the attempt unresolved. Nothing is recreated.
		if !errors.Is(err, attemptfence.ErrHeld) || time.Now().After(deadline) {
			return fmt.Errorf("attempt %d: %w", a.epoch, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
