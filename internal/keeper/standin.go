package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// standInForKeeper watches the tree in place of a keeper that has died, or stops it if NeedsKeeper is set. It
// finds the tree by its marks, and returns when that is gone, or cannot be seen or stopped. why is never nil.
func (w *Wrapper[T]) standInForKeeper(ctx context.Context) (unseen bool, why error) {
	// The timeout may be why the keeper died. If a keeper is frozen then, the wrapper kills it, and
	// for an isolated tree so does the kernel's timer.
	if w.stoppedTree.Load() || w.marks.Isolated && w.deadline.timeoutHasCome() {
		why = timedOut(w.Command.Timeout)
	}
	if w.Command.NeedsKeeper {
		why = cmp.Or(why, w.whyKilled())
		left, err := w.marks.Stop(w.Command.Grace)
		return len(left) > 0 || isBlind(err), why
	}

	cancelled, timeout := ctx.Done(), (<-chan struct{})(w.deadline.timedOut)
	forward := func(sig signals.Signal) { w.marks.Signal(sig.Number, sig.Reached(signals.OwnGroup())) }
	for pause, first := time.Millisecond, true; ; pause, first = min(2*pause, beat), false {
		alive, err := w.marks.Survivors()
		switch {
		case isBlind(err) && w.deadline.killIsPending(): // another host relies on the kill, so scan again
		case isBlind(err):
			w.listener.Warn(fmt.Sprintf("the command may still run: %v", err))
			return true, cmp.Or(why, w.whyKilled())
		case len(alive) == 0:
			return false, cmp.Or(why, w.whyKilled())
		case first && !w.marks.Isolated: // an isolated tree is about to end
			w.listener.Warn(fmt.Sprintf("%v; waiting for %s", ErrKilled, proctree.Describe(alive)))
		}
		select {
		case <-time.After(pause):
		case <-w.detached:
			return true, ErrDetached
		case sig, open := <-w.Command.Signals:
			w.receive(sig, open, forward)
		case sig := <-w.sent:
			w.receive(sig, true, forward)
			w.passedOn <- struct{}{}
		case <-cancelled:
			cancelled, why = nil, context.Canceled
			_, _ = w.marks.Stop(w.Command.Grace) // the next scan finds what is left
		case <-timeout:
			timeout, why = nil, timedOut(w.Command.Timeout)
			_, _ = w.marks.Stop(w.Command.Grace)
		}
	}
}

func (w *Wrapper[T]) whyKilled() error {
	if w.deadline.overdue() {
		return ErrOverdue
	}
	return fmt.Errorf("%w, so the command's exit status is unknown; check what it wrote", ErrKilled)
}

// isBlind reports whether a scan has failed, so that the tree may live on unseen. ErrNoneFound is no failure,
// since it is the best answer that some systems have. Nor is any error where trees end with their keepers.
func isBlind(scanErr error) bool {
	return scanErr != nil && !errors.Is(scanErr, proctree.ErrNoneFound) && !proctree.EndsWithKeeper
}
