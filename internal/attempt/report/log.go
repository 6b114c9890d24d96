package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/filewatch"
)

const (
	// followPause is the least time between two looks at a log that is followed, and the only one without a watch.
	followPause = 50 * time.Millisecond
	// idlePause is how long after the last change a follower looks whether the attempt's processes have died. It
	// doubles up to longestPause. A keeper that dies closes the log, which is a change.
	idlePause, longestPause = time.Second, 4 * time.Second
)

// NotFound is the error for an attempt or a log that is not there.
type NotFound string

func (e NotFound) Error() string { return string(e) }
func (NotFound) Unwrap() []error { return []error{ErrInvalidInput, fs.ErrNotExist} }

// HasLog reports whether the records say that the command's output is copied to a log.
func (r Report) HasLog() bool { return r.About.Log && r.Setup() != nil && r.State != verdict.Aborted }

// CopyLog copies an attempt's log to w, from an offset on. With follow it goes on for as long as
// the log may grow.
func CopyLog(ctx context.Context, w io.Writer, r Report, offset int64, follow bool) (err error) {
	none := NotFound(r.Name() + " kept no log")
	switch {
	case r.Attempt.Dir != "":
	case r.Failure != nil:
		return r.Failure
	case r.About.Log:
		return NotFound(fmt.Sprintf("the log of %s is on host %s, and not in this host's directory for the store", r.Name(), r.About.Host))
	default:
		return none
	}
	var log *os.File
	defer func() { _ = log.Close() }()
	f := follower{attempt: r.Attempt}
	defer func() { f.watch.Stop() }()
	for {
		// This is asked first, so that the copy below has all that was written before the end.
		last := !follow || !f.mayLogMore()
		if log == nil {
			if log, err = r.Attempt.OpenLog(os.O_RDONLY); err == nil {
				_, err = log.Seek(offset, io.SeekStart)
			}
		}
		switch {
		case err == nil:
			if _, err := io.Copy(w, readerUntil{ctx, log}); err != nil || last {
				return err
			}
		case !errors.Is(err, fs.ErrNotExist):
			return err
		case last:
			return none
		}
		if err := f.pause(ctx); err != nil {
			return err
		}
	}
}

// A follower waits for more of an attempt's log.
type follower struct {
	attempt journal.Attempt
	watch   *filewatch.Watch
	paused  bool
	// witness is a process of the attempt that was seen alive. While it lives, no scan is needed.
	witness  proctree.Process
	marks    proctree.Marks
	nextScan time.Time
}

// pause returns when the log or the records may have changed, or the attempt may have died.
func (f *follower) pause(ctx context.Context) error {
	if !f.paused { // The caller looks again, for what came before the watch.
		f.watch, f.paused = filewatch.Writes(f.attempt.Dir), true
		return nil
	}
	select {
	case <-ctx.Done():
	case <-time.After(followPause):
	}
	for pause := idlePause; f.watch != nil && ctx.Err() == nil; pause = min(2*pause, longestPause) {
		select {
		case <-ctx.Done():
		case <-f.watch.Woken:
			return nil
		case <-time.After(pause):
			if !f.hasWitness() {
				return nil
			}
		}
	}
	return ctx.Err()
}

func (f *follower) hasWitness() bool {
	_, lives := f.marks.Find(f.witness)
	return lives
}

// mayLogMore reports whether the attempt's log may still grow. It goes by the records and, now and then,
// by the attempt's processes.
func (f *follower) mayLogMore() bool {
	r := Read(f.attempt)
	switch {
	case r.State != verdict.Open || r.Records.TreeDrained():
		return false
	case r.Records.Identity == nil: // Its controller is preparing it, or died doing so.
		f.attempt.AwaitController()
		return Read(f.attempt).Records.Identity != nil
	case !r.HasLog():
		return false
	case time.Now().Before(f.nextScan) || f.hasWitness():
		return true
	}
	f.marks, f.nextScan = r.Setup().Marks, time.Now().Add(idlePause)
	if alive, _ := f.marks.Survivors(); len(alive) > 0 && !r.IsCopy() {
		f.witness = slices.MinFunc(alive, func(a, b proctree.Process) int { return a.Pid - b.Pid }) // mostly the keeper
		return true
	}
	alive := r.WithAlive().Alive
	return alive == nil || *alive
}

// A readerUntil fails once its context has ended.
type readerUntil struct {
	ctx  context.Context
	from io.Reader
}

func (r readerUntil) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.from.Read(p)
}
