package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
)

const (
	// followPause is the time between two looks at a log that is followed.
	followPause = 50 * time.Millisecond
	// pausesPerScan spaces out the costlier look for its attempt's processes.
	pausesPerScan = 20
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
	for pauses := 0; ; pauses++ {
		// This is asked first, so that the copy below has all that was written before the end.
		last := !follow || !mayLogMore(r.Attempt, pauses%pausesPerScan == 0)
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
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(followPause):
		}
	}
}

// mayLogMore reports whether the attempt's log may still grow. It goes by the records and, if scan
// is set, also looks for the attempt's processes.
func mayLogMore(a journal.Attempt, scan bool) bool {
	switch r := Read(a); {
	case r.State != verdict.Open || r.Records.TreeDrained():
		return false
	case r.Records.Identity == nil: // Its controller is preparing it, or died doing so.
		a.AwaitController()
		return Read(a).Records.Identity != nil
	case !r.HasLog():
		return false
	case !scan:
		return true
	default:
		alive := r.WithAlive().Alive
		return alive == nil || *alive
	}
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
