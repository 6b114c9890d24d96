package attemptfence

import (
	"context"
	"time"

	"github.com/fencepost/fencepost/internal/sys/filewatch"
)

const (
	shortestPause = 200 * time.Microsecond
	// blindPause is the longest pause when only polling can find a free fence.
	blindPause = 4 * time.Millisecond
	// watchedPause is the longest when a holder's end also wakes the waiter.
	watchedPause = 100 * time.Millisecond
	// Short waits go without a watch, whose teardown can delay the process's exit
	// by several milliseconds. They poll often instead.
	pollsBeforeWatch = 20
)

// A waiter paces the retries of one call. Polling alone decides the outcome; the
// watch only lets the polls be rare without being late. A blocking fcntl would
// do neither job: it pins a thread and cannot be cancelled.
type waiter struct {
	path  string // the file to watch, if any
	polls int
	delay time.Duration
	// watch wakes when a holder ends. Fencers open the file for writing, so their polls wake nobody.
	watch *filewatch.Watch
}

// pause returns when it is time to try again, or with the context's error.
func (w *waiter) pause(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	w.polls++
	if w.polls == pollsBeforeWatch && w.path != "" {
		w.watch = filewatch.Readers(w.path)
	}
	longest := blindPause
	var closed <-chan struct{}
	if w.watch != nil {
		longest, closed = watchedPause, w.watch.Woken
	} else if w.polls < pollsBeforeWatch {
		longest = time.Millisecond
	}
	w.delay = min(max(2*w.delay, shortestPause), longest)

	timer := time.NewTimer(w.delay)
	defer timer.Stop()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-closed:
		// The kernel announces a close before it drops the lock, so the next try
		// may be too early. The ones after it come quickly.
		w.delay = 0
	case <-timer.C:
	}
	return nil
}

func (w *waiter) stop() { w.watch.Stop() }
