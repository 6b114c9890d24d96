package control

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/streams"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// Retries are as in attempt.Options.
type Retries struct {
	Count   int
	Backoff time.Duration
}

// A retry is a try that follows a failed one of the same call.
type retry struct {
	failedEpoch int
	// outputs are the files that the failed try may have written to.
	outputs streams.Outputs
}

// Run starts an attempt and waits for it, and does so again after a failure that may be retried.
// Each try begins with recovery, as any attempt does.
func Run(ctx context.Context, l ledger.Ledger, runID string, spec Spec, retries Retries) (report.Report, error) {
	spec.use = new(journal.Use)
	defer spec.use.End()
	if retries.Count == 0 {
		return runOnce(ctx, l, runID, spec)
	}
	input, err := streams.MarkInput(spec.Streams)
	if err != nil {
		return report.Report{RunID: runID}, fmt.Errorf("%w: %w", report.ErrInvalidInput, err)
	}
	defer input.Close()
	outputs, listener := streams.MarkOutputs(spec.Streams), spec.Recovery.Listener
	spec.Streams.Stdin, spec.triesLeft = input.Reader(), retries.Count
	r, err := runOnce(ctx, l, runID, spec)

	// Whatever holds the run from now on is a rival that began after us.
	spec.Recovery = spec.Recovery.WithoutKill()
	why := err
	for n := 1; ; n++ {
		failure, began := errors.AsType[*Failure](err)
		if !began || !failure.mayRetry || ctx.Err() != nil {
			break
		}
		if n > retries.Count {
			listener.Warn(fmt.Sprintf("gave up on run %s after %d tries", r.RunID, n))
			break
		}
		outputs.NoteEnd()
		if lost := input.Rewind(); lost != nil {
			listener.Warn(fmt.Sprintf("%s is not retried: %v", r.Name(), lost))
			break
		}
		pause := backoff(retries.Backoff, n)
		listener.Warn(fmt.Sprintf("%v; retry %d of %d in %v", why, n, retries.Count, pause.Round(time.Millisecond)))
		if sig, signalled := pauseUnlessSignalled(ctx, pause, spec.Command.Signals); signalled {
			return r, &Failure{Status: 128 + int(sig.Number), Err: fmt.Errorf("nothing more was tried, because of the signal %q", sig.Number), Verdict: failure.Verdict}
		}

		next, nextErr := r, ctx.Err()
		if nextErr == nil {
			spec.Streams.Stdin, spec.retry, spec.triesLeft = input.Reader(), &retry{r.Epoch, outputs}, retries.Count-n
			next, nextErr = runOnce(ctx, l, r.RunID, spec)
		}
		if _, began := errors.AsType[*Failure](nextErr); nextErr != nil && !began {
			// The retry never began. Report the last try's failure, rather than that nothing was started.
			if ctx.Err() != nil {
				return r, &Failure{Status: failure.Status, Err: whyEnded(ctx), Verdict: failure.Verdict}
			}
			if n < retries.Count && (errors.Is(nextErr, cover.ErrCannot) || errors.Is(next.Failure, cover.ErrCannot)) {
				why = nextErr // That uses up a retry, as a job that found its server down would have.
				continue
			}
			listener.Warn(fmt.Sprintf("%s is not retried: %v", r.Name(), nextErr))
			break
		}
		r, err, why = next, nextErr, nextErr
	}
	return r, err
}

func runOnce(ctx context.Context, l ledger.Ledger, runID string, spec Spec) (report.Report, error) {
	job, r, err := startAndNote(ctx, ctx, l, runID, spec)
	if err != nil {
		return r, err
	}
	return job.Wait(context.WithoutCancel(ctx)) // The end of ctx stops the job, and so ends the wait.
}

// check returns an error if the retry would do harm. last is the run's last attempt.
func (t *retry) check(ctx context.Context, h ledger.History, run journal.Run, last report.Report, onceKey string) (err error) {
	// A retry of yesterday's job must not write over today's. Aborted attempts ran nothing, so
	// the one before them counts.
	for epoch := last.Epoch - 1; last.State == verdict.Aborted && epoch > t.failedEpoch; epoch-- {
		if last, err = h.At(ctx, run, epoch); err != nil {
			return err
		}
	}
	if last.State != verdict.Aborted && last.About.OnceKey != onceKey {
		return fmt.Errorf("an attempt of run %s with another key has run meanwhile", run.ID)
	}
	return t.outputs.Check()
}

// backoff returns the pause before the nth retry.
func backoff(first time.Duration, n int) time.Duration {
	pause := first
	for ; n > 1 && pause > 0 && pause < time.Hour; n-- {
		pause = min(2*pause, time.Hour)
	}
	return pause + rand.N(min(pause/4, math.MaxInt64-pause)+1)
}

// pauseUnlessSignalled returns after the pause, at the end of ctx, or with a signal that would
// have ended the command.
func pauseUnlessSignalled(ctx context.Context, pause time.Duration, caught <-chan os.Signal) (_ signals.Signal, signalled bool) {
	waiting, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	if sig, ok := signals.AwaitFatal(waiting, caught); ok {
		return sig, true
	}
	<-waiting.Done() // AwaitFatal returns early if caught is closed.
	// Ctrl-C may have ended the command, and a short pause may be over before the same signal
	// reaches this process.
	if caught != nil {
		signals.Await()
	}
	for {
		select {
		case received, open := <-caught:
			if sig := signals.Received(received); !open || sig.Fatal() {
				return sig, open
			}
		default:
			return signals.Signal{}, false
		}
	}
}
