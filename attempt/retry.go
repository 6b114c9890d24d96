package attempt

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/childproc"
)

const maxOnceKey = 256

// checkJobOptions refuses settings for retries, keys and logs that cannot be honoured.
func (c call) checkJobOptions() error {
	switch {
	case c.Retries < 0:
		return fmt.Errorf("the number of retries is %d", c.Retries)
	case len(c.OnceKey) > maxOnceKey || !utf8.ValidString(c.OnceKey):
		return fmt.Errorf("a once key has at most %d bytes of UTF-8", maxOnceKey)
	case c.Verify != "" && c.Publish == "":
		return errors.New("there is a command to verify the output, but nothing to publish")
	case c.Verify != "" && (strings.TrimSpace(c.Verify) == "" || strings.ContainsRune(c.Verify, 0)):
		return errors.New("the command to verify the output is blank, or has a NUL byte")
	case c.LogLimit != 0 && c.LogLimit < leastLogLimit:
		return fmt.Errorf("the log's limit is %d bytes, and must be at least %d", c.LogLimit, leastLogLimit)
	}
	return nil
}

// runWithRetries is Run with Options.Retries. Each try begins with recovery, as any attempt does.
func (c call) runWithRetries(ctx context.Context, runID string, cmd *exec.Cmd) (Report, error) {
	input, err := markInput(cmd.Stdin)
	if err != nil {
		return Report{RunID: runID}, fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	input.extras = markExtraInputs(cmd.ExtraFiles)
	defer input.close()
	outputs := markOutputs(cmd)
	try := *cmd
	try.Stdin = input.reader()
	r, err := c.runOnce(ctx, runID, &try, nil, nil)

	// Whatever holds the run from now on is a rival that began after us.
	c.Kill, c.KillOlderThan = false, 0
	for retry := 1; retry <= c.Retries; retry++ {
		failure, ok := errors.AsType[*ExitError](err)
		if !ok || !mayRetry(r, failure) || ctx.Err() != nil {
			break
		}
		outputs.noteEnd()
		if lost := input.rewind(); lost != nil {
			c.Warn(fmt.Sprintf("%s is not retried: %v", r.name(), lost))
			break
		}
		pause := backoff(orDefault(c.Backoff, defaultBackoff), retry)
		c.Warn(fmt.Sprintf("%v; retry %d of %d in %v", failure, retry, c.Retries, pause.Round(time.Millisecond)))
		if ended := c.backOff(ctx, pause, failure); ended != nil {
			return r, ended
		}

		c.waitUntil, try.Stdin = time.Now().Add(c.Wait), input.reader()
		next, nextErr := c.runOnce(ctx, r.RunID, &try, &r, outputs)
		if _, began := errors.AsType[*ExitError](nextErr); nextErr != nil && !began {
			// The caller must hear of its own failure, and not that nothing was started.
			if ctx.Err() != nil {
				return r, &ExitError{Status: failure.Status, Err: whyEnded(ctx), verdict: failure.verdict}
			}
			c.Warn(fmt.Sprintf("%s is not retried: %v", r.name(), nextErr))
			break
		}
		r, err = next, nextErr
	}
	return r, err
}

// mayRetry is true of a command that was tried, failed, is proven to be over, and that
// nobody wanted stopped.
func mayRetry(r Report, failure *ExitError) bool {
	unwanted := failure.signalled || r.Cause == CauseKilled || r.Cause == CauseCancelled || r.Cause == CauseIO || r.Cause == CauseLeftovers
	return errors.Is(failure, ErrFailed) && (r.State == StateFinished || r.State == StateInterrupted) && !unwanted
}

// signalled reports whether a signal to the controller asked its attempt to end, or ended it.
// One that the command handles, such as USR1 for a progress report, does neither.
func (c *controller) signalled(r Report) bool {
	return c.wrapper != nil && (c.wrapper.AskedToEnd() || c.wrapper.Signalled() && r.State == StateInterrupted && r.Cause != CauseTimeout && r.Cause != CauseUnpublished)
}

// backoff returns the pause before a retry. The first has the number 1.
func backoff(first time.Duration, retry int) time.Duration {
	pause := first
	for ; retry > 1 && pause > 0 && pause < time.Hour; retry-- {
		pause = min(2*pause, time.Hour)
	}
	return pause + rand.N(min(pause/4, Forever-pause)+1)
}

// backOff waits out the pause after a failure. If a signal or ctx ends the retries, it
// returns the error for Run.
func (c call) backOff(ctx context.Context, pause time.Duration, failure *ExitError) error {
	waiting, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	sig, signalled := childproc.AwaitFatal(waiting, c.Signals)
	if !signalled {
		<-waiting.Done() // Signals may have been closed
		sig, signalled = c.pendingSignal()
	}
	switch {
	case signalled:
		why := fmt.Errorf("nothing more was tried, because of the signal %q", sig.Number)
		return &ExitError{Status: 128 + int(sig.Number), Err: why, verdict: failure.verdict, signalled: true}
	case ctx.Err() != nil:
		return &ExitError{Status: failure.Status, Err: whyEnded(ctx), verdict: failure.verdict}
	}
	return nil
}

// pendingSignal returns a fatal signal that has been sent to this process and not yet read.
// Ctrl-C can end the command, and a short pause too, before our own copy of it arrives.
func (c call) pendingSignal() (childproc.Signal, bool) {
	if c.Signals != nil {
		childproc.AwaitSignals()
	}
	for {
		select {
		case received, open := <-c.Signals:
			if sig := childproc.Received(received); !open || sig.Fatal() {
				return sig, open
			}
		default:
			return childproc.Signal{}, false
		}
	}
}
