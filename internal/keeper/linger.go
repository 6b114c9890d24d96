package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
)

// ByKind, as Command.Linger, treats each process that the command leaves running by its
// kind. See [childproc.Remains].
const ByKind time.Duration = -1

const (
	// patience is how long the command's own work goes on before the user hears of it, and how
	// long a detached process gets after that work has ended.
	patience = 5 * time.Second
	// longestPause is the most time between two looks at the leftovers. No event tells that
	// one has left its session, or has ended beside others that go on.
	longestPause = 200 * time.Millisecond

	lingering = "the command has exited, and left processes that are still at work"
)

// errWorkCutShort keeps the command's own exit with 0 from passing for a success.
var errWorkCutShort = errors.New("a signal ended what the command had left at work; check what that wrote")

// Linger is for after the command's exit. It attends until what the command left behind has
// ended by itself, for at most Command.Linger. With ByKind it waits for the command's own work,
// and then gives detached processes a little longer. It does not wait if the command died of
// a signal, or once somebody has asked it to end.
//
// It stops nothing for outlasting that time, but returns those processes. With ByKind, known
// helpers are not among them.
func (k *Keeper) Linger() []childproc.Process {
	if k.LingerFor != ByKind {
		if k.LingerFor > 0 && k.mayLinger() {
			k.Waiting(lingering)
			linger, cancel := context.WithTimeout(k.askedToEnd, k.LingerFor)
			defer cancel()
			k.attend(k.Tree.Empty(), linger.Done())
		}
		if k.Tree.WasOutlived() {
			k.passOnLateSignals()
		}
		return k.Tree.Leftovers()
	}
	until, onlyHelpers := time.Now().Add(patience), false
	k.attendWhile(func(left childproc.Remains) bool {
		if len(left.Work) > 0 {
			until = time.Now().Add(patience)
		}
		onlyHelpers = len(left.Work)+len(left.Detached) == 0
		return !onlyHelpers && time.Now().Before(until) && k.askedToEnd.Err() == nil
	})
	if onlyHelpers {
		return nil
	}
	left := k.Tree.Remains()
	return slices.Concat(left.Work, left.Detached)
}

// AwaitWork is for after the command's exit. It attends until the command's own work has
// ended, unless the caller is about to stop that. A signal that came too late for the command,
// and asks its work to end, is passed on and leaves that the grace. That work is then stopped.
func (k *Keeper) AwaitWork(aboutToStop bool) {
	k.Tree.SpareDaemons()
	var askedAt time.Time
	k.attendWhile(func(left childproc.Remains) bool {
		if !k.leftoversAsked {
			return len(left.Work) > 0 && !aboutToStop
		} else if askedAt.IsZero() {
			askedAt = time.Now()
		}
		return len(left.Work) > 0 && time.Since(askedAt) < k.Grace
	})
	if k.leftoversAsked && (aboutToStop || k.Marks.Isolated || !k.Tree.StopWork(k.Grace)) {
		k.StopTree(nil)
	}
}

// passOnLateSignals is for the end of a wait for leftovers. A terminal or a service manager
// signals them directly, so they may have died of a signal that has yet to reach us.
func (k *Keeper) passOnLateSignals() {
	k.flushSignals()
	for len(k.signals) > 0 {
		k.forward(<-k.signals)
	}
}

// attendWhile looks at the leftovers again and again, and attends for as long as more says.
// It tells the user of work that takes long. If a signal may have ended that work, Stopped says so.
func (k *Keeper) attendWhile(more func(childproc.Remains) bool) {
	if !k.Tree.WasOutlived() || k.Tree.Exit().Signaled {
		return
	}
	defer func() {
		// A stop by another process has a cause of its own.
		if k.passOnLateSignals(); k.leftoversSignalled && k.Stopped == nil && !childproc.UnderNotice() {
			k.Stopped = errWorkCutShort
		}
	}()
	began, announced, named := time.Now(), false, false
	for pause := time.Millisecond; k.mayLinger(); pause = min(2*pause, longestPause) {
		left := k.Tree.Remains()
		switch {
		case !more(left):
			return
		case !announced && pause == longestPause:
			announced = true
			k.Waiting(lingering)
		case !named && len(left.Work) > 0 && time.Since(began) > patience:
			named = true
			k.Warn(fmt.Sprintf("the command has exited; waiting for what it left at work: %s; --linger limits this wait", childproc.Describe(left.Work)))
		}
		paused, cancel := context.WithTimeout(context.Background(), pause)
		k.attend(k.Tree.Empty(), paused.Done())
		cancel()
	}
}

func (k *Keeper) mayLinger() bool {
	return !k.Tree.IsEmpty() && k.Stopped == nil && !k.Tree.Exit().Signaled
}
