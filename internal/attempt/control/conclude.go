package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/keeper"
)

// A Failure is the error of an attempt that began and did not succeed. Its exported fields are
// those of attempt.ExitError.
type Failure struct {
	Status int
	Err    error
	// Verdict matches ErrFailed, ErrHeld or ErrUnresolved. It is nil if the verdict is not known to stand.
	Verdict error

	mayRetry bool
}

func (f *Failure) Error() string {
	switch {
	case f.Verdict == nil && f.Err == nil:
		return fmt.Sprintf("exit status %d", f.Status)
	case f.Verdict == nil || f.Err == nil:
		return cmp.Or(f.Verdict, f.Err).Error()
	}
	return fmt.Sprintf("%v: %v", f.Verdict, f.Err)
}

// failureOf returns the error of an attempt that did not succeed. status and err are how its command ended.
func failureOf(r report.Report, status int, err error) *Failure {
	f := &Failure{Status: status, Err: err, Verdict: r.Err()}
	if r.State == verdict.Finished && !r.Succeeded() {
		f.Verdict = fmt.Errorf("%s %w with exit status %d", r.Name(), report.ErrFailed, *r.ExitCode)
	} else if r.Settled() && !r.Succeeded() {
		f.Verdict = keeper.Failure(report.ErrFailed, fmt.Sprintf("%s was %s", r.Name(), r.State))
	}
	if r.Publication != nil && status == 0 && err == nil {
		f.Status, f.Err = 1, notPublished(r)
	}
	switch r.Cause {
	case verdict.CauseLeftovers:
		f.Status, f.Err = 1, keeper.Failure(f.Err, r.Reason)
	case verdict.CauseKilled: // The caller did not ask for this stop, so it must not see status 0.
		f.Status = max(f.Status, 1)
	}
	return f
}

// notPublished is the error for a command that exited with 0, and has not published.
func notPublished(r report.Report) error {
	path := r.Publication.Path
	message := fmt.Sprintf("the output is not known to be published to %s, because the attempt is %s", path, r.State)
	if r.Cause == verdict.CauseUnpublished {
		message = fmt.Sprintf("the output for %s was %s", path, r.Reason)
	} else if r.State == verdict.Interrupted && r.Cause != "" { // No cause: gc removed the real verdict.
		message = fmt.Sprintf("the output for %s was not published: the command exited with 0, but was interrupted", path)
	}
	return keeper.Failure(report.ErrNotPublished, message)
}

// conclude releases the hold, settles the attempt and tells the ledger. status and err are how
// the command ended, or why it was never started.
func (c *controller) conclude(running context.Context, status int, err error) (report.Report, error) {
	ctx := context.WithoutCancel(running)
	if c.keeper != nil && !c.ordered {
		c.keeper.Dismiss()
		c.keeper = nil
	}
	if c.awaitTrim != nil {
		c.awaitTrim()
	}
	r := report.Read(c.attempt) // Read before the release, after which gc may remove the records.
	if c.ordered && c.spec.Publish != "" {
		defer c.attempt.AnnounceController()()
	}
	c.release(err == nil)
	if !c.ordered {
		return c.concludeUnstarted(ctx, r, err)
	}

	if settle := func() { r = c.settle(running, r, err) }; len(c.spec.servers) > 0 {
		c.turn.KeepOpen(settle) // Covers can take long.
	} else {
		settle()
	}
	r, untold := c.turn.Record(ctx, r)
	r, _ = c.spec.Recovery.Outcome(ctx, r)
	if untold == nil && r.Succeeded() && !c.streams.Failed() {
		return r, nil
	}
	if r.Publication == nil && c.spec.Publish != "" { // Its records are gone.
		r.Publication = &report.Publication{Path: c.spec.Publish}
	}
	failure := failureOf(r, status, err)
	if untold != nil {
		failure = notShared(r, status, err, untold)
	}
	failure.mayRetry = r.MayRetry(c.signals())
	if errors.Is(r.Failure, cover.ErrCannot) { // The server may be back after the pause. The retry begins with recovery.
		failure.mayRetry = verdict.Prospect(verdict.Observation{Records: r.Records, Interruption: c.interruption(err)}).MayRetry(c.signals())
	}
	return r, failure
}

func (c *controller) signals() verdict.Signals {
	return verdict.Signals{AskedToEnd: c.keeper.AskedToEnd() || c.signalledInDrain || c.draining && c.attempt.WasKilled(), MayHaveKilled: c.keeper.Signalled()}
}

// concludeUnstarted is conclude for an attempt whose keeper has had no order.
func (c *controller) concludeUnstarted(ctx context.Context, r report.Report, err error) (report.Report, error) {
	overtaken := r.Gone() || r.Records.Identity != nil && r.Setup() == nil
	if overtaken {
		// Whoever aborted the attempt may have cleaned up before we made these.
		_ = c.attempt.DiscardFence()
		c.attempt.GiveRoomBack()
	} else {
		r = c.settle(ctx, r, err)
	}
	r, untold := c.turn.Record(ctx, r)
	if c.attempt.WasStopped() {
		r, err = report.Read(c.attempt), keep.ErrStoppedEarly
	} else if overtaken || errors.Is(err, ledger.ErrOvertaken) || c.superseded() {
		// superseded covers two controllers that were frozen, woke in one epoch's directory, and
		// made each other fail.
		return report.Report{}, ledger.ErrOvertaken
	}
	err = fmt.Errorf("start %s: %w", r.Name(), err)
	if untold != nil {
		return r, notShared(r, 1, err, untold)
	}
	return r, failureOf(r, 1, err)
}

// notShared returns the error for a verdict that did not reach the other hosts, or that they have
// overruled. untold is the error of Turn.Record, and own is the attempt's own error, if it has one.
func notShared(r report.Report, status int, own, untold error) *Failure {
	f := &Failure{Status: max(status, 1), Err: untold}
	if own != nil {
		f.Err = fmt.Errorf("%w; %w", own, untold)
	}
	if r.Settled() {
		f.Verdict = failureOf(r, status, own).Verdict
	}
	return f
}

// release ends the controller's hold.
func (c *controller) release(warn bool) {
	hold := c.hold
	c.hold = nil
	// When a controller that is process 1 lets go, recovery concludes that its container, and so the
	// tree, has ended. So unless it has seen the tree end, it must keep the hold until it exits.
	if hold == nil || c.unseen && c.setup.Controller.Pid == 1 {
		return
	}
	if err := hold.Release(); err != nil && warn {
		c.spec.Recovery.Listener.Warn(err.Error())
	}
}

// settle proves the controller's own attempt. before was read under the hold, and commandErr is
// how the command ended. The end of running cuts only a wait for servers short.
func (c *controller) settle(running context.Context, before report.Report, commandErr error) report.Report {
	if c.isAnothers(before) {
		return c.replaced()
	}
	how := c.spec.Recovery.WithoutKill()
	how.Until = time.Now().Add(reconcile.LastStepsWait)
	how.Interruption = func() verdict.Cause { return c.interruption(commandErr) }
	ctx := context.WithoutCancel(running)
	var r report.Report
	if c.draining {
		r = c.awaitServers(running, before, how)
	} else if r = reconcile.TryFrom(ctx, before, how); r.State == verdict.Held {
		r = reconcile.Settle(ctx, c.attempt, how)
	}
	switch {
	case c.isAnothers(r):
		return c.replaced()
	case r.State == verdict.Unresolved && before.State == verdict.Open && (c.superseded() || r.Gone() && journal.IsGenerated(r.RunID)):
		// Another process has settled it, and gc has removed the proof.
		before.Verdict = verdict.Decide(verdict.Observation{Records: before.Records, Fence: verdict.FenceCollected, Interruption: how.Interruption()})
		before.Workspace = nil
		return before
	}
	return r
}

// interruption returns the controller's own reason why its attempt must not count as finished, or "".
func (c *controller) interruption(commandErr error) verdict.Cause {
	switch {
	case !c.ordered:
	case c.streams.Failed():
		return verdict.CauseIO
	case c.keeper.AskedToEnd():
		return verdict.CauseSignal
	case errors.Is(commandErr, keeper.ErrTimedOut):
		return verdict.CauseTimeout
	case errors.Is(commandErr, keeper.ErrLost):
		return verdict.CauseExpired
	}
	return ""
}

// isAnothers reports whether our command has run, but r describes a different attempt with the same
// epoch. That can happen only if the store was deleted or replaced meanwhile.
func (c *controller) isAnothers(r report.Report) bool {
	return c.ordered && r.Setup() != nil && r.Setup().Fence != c.setup.Fence
}

func (c *controller) replaced() report.Report {
	r := report.Report{RunID: c.attempt.RunID, Epoch: c.attempt.Epoch, Records: journal.Records{Identity: &journal.Identity{Setup: &c.setup}}}
	return r.Unresolved(errReplaced)
}

// superseded reports whether the run has gone on to a later epoch.
func (c *controller) superseded() bool {
	latest, err := c.attempt.Run().Latest()
	return err == nil && latest > c.attempt.Epoch
}
