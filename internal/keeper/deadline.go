package keeper

import (
	"math"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

const (
	never time.Duration = math.MaxInt64
	// stopMargin is how long a keeper gets, beyond the grace, to stop a tree at its timeout.
	stopMargin = 2 * time.Second
)

// A hardDeadline ends an isolated tree even if its keeper is frozen. The kernel kills the
// keeper, and the init dies with that. A timer in the init would not do: it is immune to
// signals from itself. Its times are on the boot clock.
type hardDeadline struct {
	mu             sync.Mutex
	timer          *bootclock.KillTimer
	endBy, timeout time.Duration
	trees          int // each counts from just before its command's start until it is gone
}

// update makes a change, and sets the timer to match.
func (d *hardDeadline) update(change func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	if at := min(d.endBy, d.timeout); d.trees > 0 && at != never {
		return d.timer.Set(at)
	}
	return d.timer.Clear()
}

// EndBy has the kernel end an isolated tree at this time on the boot clock, with no grace
// and whatever state the keeper is in. The keeper dies too, so the wrapper gets ErrKilled.
// Each call replaces the last. It may come from any goroutine, and before the command has
// started. It does nothing to a tree that is not isolated, or is gone.
func (k *Keeper) EndBy(at time.Duration) {
	if k.hard == nil {
		return
	}
	if err := k.hard.update(func() { k.hard.endBy = at }); err != nil {
		offer(k.Lost, Failure(ErrLost, "the command was stopped, because its deadline cannot be set: "+err.Error()))
	}
}

// arm puts the deadline in force for a command that is about to start.
func (k *Keeper) arm() error {
	timeout := never
	if k.timesOut != 0 {
		timeout = later(later(k.timesOut, k.Grace), stopMargin)
	}
	return k.hard.update(func() { k.hard.trees, k.hard.timeout = k.hard.trees+1, timeout })
}

// disarm lets the keeper finish its duty at its own pace.
func (k *Keeper) disarm() { _ = k.hard.update(func() { k.hard.trees-- }) }

func now() time.Duration { return bootclock.System().Now() }

// later adds without overflow.
func later(t, by time.Duration) time.Duration { return t + min(max(by, 0), never-max(t, 0)) }
