package keeper

import (
	"context"
	"time"
)

// The keeper enforces the timeout, since it outlives its wrapper. The wrapper stands by in
// case the keeper is frozen.

// beginTimeout is for just before the command starts.
func (k *Keeper) beginTimeout() {
	if k.Timeout <= 0 {
		return
	}
	k.timesOut = later(now(), k.Timeout)
	k.tell(report{TimesOut: k.timesOut})
	k.deadline = time.After(k.Timeout)
	time.AfterFunc(k.Timeout, func() { k.tell(report{Awake: true}) })
}

// backUpTimeout wakes the keeper from the timeout on, until ctx ends. If the keeper does not say
// that it is awake, as when a debugger or a cgroup has frozen it, the wrapper stops the tree.
func (w *Wrapper[T]) backUpTimeout(ctx context.Context) {
	// Counting the pauses, unlike a deadline, allows for a wrapper that was frozen too.
	const pause = 100 * time.Millisecond
	for pauses, next := 0, w.Command.Timeout; ; pauses, next = pauses+1, pause {
		select {
		case <-ctx.Done():
			return
		case <-time.After(next):
		}
		w.keeper.Resume()
		if pauses == int(stopMargin/pause) && !w.keeperAwake.Load() {
			w.stoppedTree.Store(true)
			_, _ = w.marks.Stop(w.Command.Grace) // what is left keeps its protection
		}
	}
}

// TimedOut is for after ErrKilled. It returns the error to report if the keeper was killed
// because it was frozen at its timeout: by the wrapper or, if it was isolated, by the kernel.
func (w *Wrapper[T]) TimedOut() error {
	if w.stoppedTree.Load() || w.marks.Isolated && w.timesOut != 0 && now() >= w.timesOut {
		return timedOut(w.Command.Timeout)
	}
	return nil
}
