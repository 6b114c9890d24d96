package keeper

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
)

// When another host may take over, nobody else can stop the tree. So three parties end it
// at one time on the boot clock, and any one is enough: the keeper, its wrapper and, for an
// isolated tree, the kernel. Any other command dies when both of the first two have.

// ErrOverdue is for a tree that was killed because its time had come.
var ErrOverdue = Failure(ErrLost, "the command was killed, because its claim was not renewed in time; check what it wrote")

const (
	// alarmStep bounds how late an alarm rings after the machine has slept, which stops Go's timers.
	alarmStep = 100 * time.Millisecond
	// searchAhead is how long before its end a tree is listed. A healthy lease has more left.
	searchAhead = time.Second
	// catchUp is how long a wrapper waits for a later time before it acts on the last one that it
	// has heard. It may have been frozen itself, and not yet have read its keeper's reports.
	catchUp = 100 * time.Millisecond
)

// An alarm rings once the boot clock has passed a time that can be moved. Its zero value is not set.
type alarm struct {
	at atomic.Int64
	// rang is set before the tree is killed, and killed after that.
	rang, killed atomic.Bool
}

func (a *alarm) set(at time.Duration) { a.at.Store(int64(at)) }

// isPending reports whether the alarm is set, and has yet to kill the tree.
func (a *alarm) isPending() bool {
	at := time.Duration(a.at.Load())
	return at != 0 && at != never && !a.killed.Load()
}

// left returns the time until the alarm is due.
func (a *alarm) left() time.Duration {
	at := time.Duration(a.at.Load())
	if at == 0 {
		return never
	}
	return at - now()
}

// killWhenDue reports whether the alarm came due before ctx ended, and if so has killed the
// tree. A search takes too long on a busy machine, so it makes one ahead of time. After
// that search it waits at least settle for the alarm to be moved.
func (a *alarm) killWhenDue(ctx context.Context, marks childproc.Marks, settle time.Duration) bool {
	var known []childproc.Process
	for searched := false; ; {
		left := a.left()
		pause := min(left, alarmStep)
		switch {
		case left > searchAhead:
			searched = false
		case !searched:
			known, _ = marks.Survivors() // without them, Kill has only its own search
			searched, pause = true, settle
		case left <= 0:
			a.rang.Store(true)
			marks.Kill(known)
			a.killed.Store(true)
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
}

// A killSwitch is a keeper's side of KillAt.
type killSwitch struct {
	alarm
	begin sync.Once
	moved chan struct{}
}

// KillAt has the tree killed at this time on the boot clock, with no grace. Each call replaces
// the last, unless that time has come: the wrapper may have killed the tree while this process
// was frozen, and a late renewal must not hide why. The first call must come before Start; the
// others may come from any goroutine.
func (k *Keeper) KillAt(at time.Duration) {
	if !k.Overdue() {
		k.moveKillTime(at)
	}
}

func (k *Keeper) moveKillTime(at time.Duration) {
	k.kill.set(max(at, 1))
	k.EndBy(at)
	k.kill.begin.Do(func() {
		k.kill.moved = make(chan struct{}, 1)
		go func() { // a frozen wrapper must not hold up the caller
			for range k.kill.moved {
				k.tell(report{KillAt: time.Duration(k.kill.at.Load())})
			}
		}()
	})
	offer(k.kill.moved, struct{}{})
}

// HasKillTime reports whether KillAt has been called.
func (k *Keeper) HasKillTime() bool { return k.kill.moved != nil }

// Spare undoes KillAt.
func (k *Keeper) Spare() {
	if k.HasKillTime() {
		k.moveKillTime(never)
	}
}

// Overdue reports whether the time of KillAt has come.
func (k *Keeper) Overdue() bool { return k.kill.rang.Load() || k.kill.left() <= 0 }

// tellKillTime is for just before the start. Whatever happens to the keeper afterwards, the wrapper knows a time.
func (k *Keeper) tellKillTime() error {
	if k.HasKillTime() {
		k.tell(report{KillAt: time.Duration(k.kill.at.Load())})
	}
	if k.Overdue() {
		return Failure(ErrRefused, "the claim ran out before the command started, so nothing was started")
	}
	return nil
}

// killWhenDue is for just after the start. It also cuts short a stop that is in its grace.
func (k *Keeper) killWhenDue() {
	if !k.HasKillTime() {
		return
	}
	go func() {
		k.kill.killWhenDue(context.Background(), k.Marks, 0)
		k.Lose(ErrOverdue)
		_ = k.Tree.Stop(0) // the keeper's own stop reports what is left
	}()
}

// tether is for just after the start. It returns 0 if the command has no tether.
func (k *Keeper) tether() int {
	if !k.HasKillTime() || k.Marks.Isolated {
		return 0
	}
	fd, err := k.Tree.Tether()
	if err != nil {
		k.Warn("the command would outlive its keeper and its wrapper: " + err.Error())
		return 0
	}
	return fd
}

// backUp takes a keeper's report of its time.
func (w *Wrapper[T]) backUp(at time.Duration) {
	w.kill.set(at)
	if w.standDown != nil {
		return
	}
	var watching context.Context
	watching, w.standDown = context.WithCancel(context.Background())
	go func() {
		if w.kill.killWhenDue(watching, w.marks, catchUp) {
			_, _ = w.marks.Stop(0) // which also wakes the keeper, or ends it
		}
	}()
}

// StandDown ends the wrapper's watch over the time of KillAt. After ErrKilled, call it once
// the tree is gone; otherwise the keeper's result has done so.
func (w *Wrapper[T]) StandDown() {
	if w.standDown != nil {
		w.standDown()
	}
	if w.untether != nil {
		w.untether()
		w.untether = nil
	}
}

// Overdue reports whether the time that the keeper gave to KillAt has come.
func (w *Wrapper[T]) Overdue() bool { return w.kill.rang.Load() || w.kill.left() <= 0 }
