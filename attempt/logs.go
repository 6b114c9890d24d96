package attempt

import (
	"context"
	"fmt"
	"io"

	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
)

// LogOptions adjust [Store.Logs].
type LogOptions struct {
	// Epoch chooses the attempt. Zero means the run's last try, and so not a revert.
	Epoch int
	// Offset is how many bytes of the log to skip. A log only grows, so a reader that has had
	// this many goes on where it left off.
	Offset int64
	// Follow goes on copying until that attempt is settled, or no process of it is left.
	Follow bool

	_ [0]func() // keeps == away, so that any field can be added
}

// Logs copies to w the output that Options.Log kept of an attempt: stdout and stderr
// together, byte for byte. If there is no such attempt, or it has no log, the error matches
// [fs.ErrNotExist] and [ErrInvalidInput]. Logs touches no fence.
func (s *Store) Logs(ctx context.Context, runID string, w io.Writer, opts LogOptions) error {
	l, run, err := s.useRun(ctx, runID)
	switch {
	case err != nil:
		return err
	case w == nil:
		return fmt.Errorf("%w: there is no writer for the log", ErrInvalidInput)
	case opts.Offset < 0:
		return fmt.Errorf("%w: the log's offset is %d", ErrInvalidInput, opts.Offset)
	}
	r, err := ledger.Find(ctx, l, run, opts.Epoch)
	if err == nil && opts.Epoch == 0 && r.About.LastTry > 0 {
		r, err = ledger.Find(ctx, l, run, r.About.LastTry)
	}
	if err != nil {
		return err
	}
	return report.CopyLog(ctx, w, r, opts.Offset, opts.Follow)
}
