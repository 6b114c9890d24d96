package keeper

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// A tree must end on time even if its keeper is frozen or dead, because another host may then take over
// and cannot stop it. So up to three parties know the tree's limits, and any one can enforce them. The
// keeper and the wrapper both run deadline.watch. For an isolated tree the keeper also sets a kernel
// timer that kills the keeper, and with it the init and the tree. (A timer in the init would not do:
// process 1 is immune to its own signals.) A command that has a kill time and is not isolated gets a
// tether instead: a pipe by which the kernel kills it once both its keeper and its wrapper have died.

const (
	never time.Duration = math.MaxInt64
	// stopMargin is how long a keeper gets to act on its timeout before another party does.
	stopMargin = 2 * time.Second
	// searchAhead is how long before the kill time watch lists the tree's processes. A lease that
	// is renewed in good time never gets that close.
	searchAhead = time.Second
	// catchUp is how long a wrapper waits to hear of a later kill time before it acts on the one that
	// it knows. The wrapper may have been frozen itself, and not yet have read its keeper's reports.
	catchUp = 100 * time.Millisecond
)

// limits are times on the boot clock, which runs while the machine sleeps. 0 means none.
type limits struct {
	Timeout time.Duration // the tree is stopped, with its grace
	Kill    time.Duration // the tree is killed at once
}

// A deadline is one party's copy of a tree's limits. Any goroutine may use it.
type deadline struct {
	mu     sync.Mutex
	limits limits

	// timedOut is closed by watch at the timeout.
	timedOut chan struct{}
	// killing is set before watch kills the tree, and killed after that.
	killing, killed atomic.Bool
}

func (d *deadline) update(change func(*limits)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.limits)
}

func (d *deadline) get() limits {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.limits
}

func (d *deadline) timeoutHasCome() bool { return until(d.get().Timeout) <= 0 }
func (d *deadline) overdue() bool        { return d.killing.Load() || until(d.get().Kill) <= 0 }
func (d *deadline) killIsPending() bool  { return d.get().Kill != 0 && !d.killed.Load() }

// watch enforces the limits until ctx ends. It closes timedOut at the timeout, and at the kill time it
// kills the tree and returns true. A scan is slow on a busy machine, so watch lists the processes
// shortly before the kill time. It then waits at least settle, in case the kill time is moved.
func (d *deadline) watch(ctx context.Context, marks proctree.Marks, settle time.Duration, copyFrom func([]proctree.Process)) bool {
	var known []proctree.Process
	for searched := false; ; {
		// Go's timers stand still while the machine sleeps, so none is set far ahead.
		l, pause := d.get(), time.Second
		if l.Kill != 0 {
			pause = min(beat, until(l.Kill))
		}
		if !closed(d.timedOut) {
			if pause = min(pause, until(l.Timeout)); until(l.Timeout) <= 0 {
				close(d.timedOut)
			}
		}
		switch left := until(l.Kill); {
		case left > searchAhead, left > 0 && marks.Isolated: // the kernel needs no list
			searched = false
		case !searched:
			known, _ = marks.Survivors() // if this fails, Kill relies on its own scan
			searched, pause = true, settle
		case left <= 0:
			d.killing.Store(true)
			marks.Kill(known, copyFrom)
			d.killed.Store(true)
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(pause):
		}
	}
}

// backUpTimeout wakes the keeper from the timeout on, until ctx ends. If the keeper does not say
// that it is awake, as when a debugger or a cgroup has frozen it, the wrapper stops the tree.
func (w *Wrapper[T]) backUpTimeout(ctx context.Context, marks proctree.Marks) {
	select {
	case <-ctx.Done():
	case <-w.deadline.timedOut:
	}
	for beats := 0; ctx.Err() == nil; beats++ {
		w.keeper.Resume()
		if beats == int(stopMargin/beat) && !w.keeperAwake.Load() {
			w.stoppedTree.Store(true)
			_, _ = marks.Stop(w.Command.Grace) // a survivor is still covered by the fence or the lease
		}
		select {
		case <-ctx.Done():
		case <-time.After(beat):
		}
	}
}

// The rest of this file runs in the keeper.

// KillAt has the tree killed at this time on the boot clock, with no grace. Each call replaces
// the last, unless that time has come: the wrapper may have killed the tree while this process
// was frozen, and a late renewal must not hide why. The first call must come before Supervise;
// the others may come from any goroutine.
func (k *Keeper) KillAt(at time.Duration) {
	if !k.Overdue() {
		k.moveKillTime(max(at, 1))
	}
}

// graceNow returns the grace of a stop that begins now. For an isolated tree that ends a little
// before the kill time, at which the kernel would kill this keeper too, and so end its drain.
func (k *Keeper) graceNow() time.Duration {
	const margin = 300 * time.Millisecond
	if !k.Marks.Isolated {
		return k.settings.Grace
	}
	return min(k.settings.Grace, max(until(k.deadline.get().Kill)-margin, 0))
}

// Spare undoes KillAt.
func (k *Keeper) Spare() {
	if k.deadline.get().Kill != 0 {
		k.moveKillTime(0)
	}
}

// Overdue reports whether the time of KillAt has come.
func (k *Keeper) Overdue() bool { return k.deadline.overdue() }

func (k *Keeper) moveKillTime(at time.Duration) {
	k.deadline.update(func(l *limits) { l.Kill = at })
	if err := k.setKernelTimer(0); err != nil {
		k.Lose(Failure(ErrLost, "the command was stopped, because its deadline cannot be set: "+err.Error()))
	}
	offer(k.limitsMoved, struct{}{})
}

// beginLimits starts the timeout and tells the wrapper the limits. Call it just before the command
// starts, so that the wrapper knows them even if the keeper dies. Call enforce just after the start.
func (k *Keeper) beginLimits() (enforce func(), err error) {
	if k.Overdue() {
		return nil, Failure(ErrRefused, "the claim ran out before the command started, so nothing was started")
	}
	if k.settings.Timeout > 0 {
		k.deadline.update(func(l *limits) { l.Timeout = later(bootclock.System().Now(), k.settings.Timeout) })
	}
	if k.deadline.get() == (limits{}) {
		return func() {}, nil
	}
	k.link.send(report{Limits: new(k.deadline.get())})
	go func() { // a frozen wrapper must not hold up the caller of KillAt
		for timeout := k.deadline.timedOut; ; {
			select {
			case <-k.limitsMoved:
				k.link.send(report{Limits: new(k.deadline.get())})
			case <-timeout:
				timeout = nil
				k.link.send(report{Awake: true})
			}
		}
	}()
	return func() {
		go func() {
			k.deadline.watch(context.Background(), k.Marks, 0, k.copier())
			k.Lose(ErrOverdue)
			// If Supervise is waiting out the grace of a stop, this ends that wait. Supervise
			// reports any survivors.
			_ = k.tree.Load().Stop(0, k.copier())
		}()
	}, nil
}

// A kernelTimer ends an isolated tree. It is set only while there is such a tree, so that the
// keeper can finish its records at its own pace.
type kernelTimer struct {
	mu    sync.Mutex
	timer *bootclock.KillTimer // nil unless the tree is isolated
	trees int                  // each counts from just before its command's start until it is gone
}

// setKernelTimer adds trees to the count of isolated trees, and sets or clears the timer to match.
func (k *Keeper) setKernelTimer(trees int) error {
	t := &k.kernel
	if t.timer == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	l := k.deadline.get()
	at := cmp.Or(l.Kill, never)
	if l.Timeout != 0 {
		at = min(at, later(later(l.Timeout, k.settings.Grace), stopMargin))
	}
	if t.trees += trees; t.trees == 0 || at == never {
		return t.timer.Clear()
	}
	return t.timer.Set(at)
}

// tether ties the command that has just started to the lives of its keeper and its wrapper. It
// returns the descriptor that the wrapper must share, or 0 if the command has no tether.
func (k *Keeper) tether() int {
	if k.deadline.get().Kill == 0 || k.Marks.Isolated {
		return 0
	}
	fd, err := k.tree.Load().Tether()
	if err != nil {
		k.Warn("the command would outlive its keeper and its wrapper: " + err.Error())
		return 0
	}
	return fd
}

// until returns the time that is left before a limit.
func until(limit time.Duration) time.Duration {
	if limit == 0 {
		return never
	}
	return limit - bootclock.System().Now()
}

// later adds without overflow.
func later(t, by time.Duration) time.Duration { return t + min(max(by, 0), never-max(t, 0)) }
