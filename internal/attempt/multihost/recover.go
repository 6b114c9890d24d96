package multihost

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// headPause is the time between two looks at another host's attempt.
const headPause = 200 * time.Millisecond

// Recover implements [ledger.Ledger]. If the store fails, the report has no state: a store that
// is silent must not pass for one in which the run is held.
func (l *Ledger) Recover(ctx context.Context, run journal.Run, how reconcile.Options) (report.Report, ledger.Turn, error) {
	now, err := l.heads.Read(ctx, run.ID)
	// Each step returns the head as it last saw it. If the head has changed, the step's report is
	// stale, so go round again.
	for err == nil {
		next := &turn{ledger: l, run: run, follows: now}
		switch {
		case now.Damage != nil:
			next.last = l.reportOf(now)
		case now.Open():
			next.last, now, err = l.settleHead(ctx, run, now, how)
		default:
			now, err = next.checkJournals(ctx, how)
		}
		if err == nil && now.Same(next.follows) {
			last, err := how.Outcome(ctx, next.last)
			return last, next, err
		}
	}
	return report.Report{RunID: run.ID}, nil, fmt.Errorf("recover run %s: %w", run.ID, err)
}

// Settle implements [ledger.Ledger].
func (l *Ledger) Settle(ctx context.Context, run journal.Run, epoch int, how reconcile.Options) (report.Report, error) {
	now, err := l.heads.Read(ctx, run.ID)
	for err == nil && now.Open() && now.Epoch == epoch {
		seen := now
		var r report.Report
		if r, now, err = l.settleHead(ctx, run, seen, how); err == nil && now.Same(seen) {
			return how.Outcome(ctx, r)
		}
	}
	if err == nil && now.Epoch != epoch && now.Damage == nil {
		now, err = l.heads.Earlier(ctx, run.ID, epoch)
	}
	switch {
	case err != nil:
		return report.Report{RunID: run.ID}, fmt.Errorf("recover run %s: %w", run.ID, err)
	case now.Epoch == 0 && now.Damage == nil:
		return report.Report{RunID: run.ID, Epoch: epoch}.Unresolved(fmt.Errorf("%s no longer has it on record", l)).WithErr()
	}
	return how.Outcome(ctx, l.reportOf(now))
}

// settleHead tries to settle the open head e. If the attempt is this host's, it proves it like any
// local one, and sends the verdict. For another host's attempt it can only wait.
func (l *Ledger) settleHead(ctx context.Context, run journal.Run, e head.Entry, how reconcile.Options) (_ report.Report, now head.Entry, _ error) {
	r, ours := l.owned(e)
	if !ours {
		return l.awaitOwner(ctx, e, how)
	}
	r, err := l.settleLocal(ctx, r.Attempt, e, how)
	if err != nil || r.State == verdict.Held {
		return r, e, err
	} else if !r.Settled() {
		now, err = l.heads.Read(ctx, run.ID) // A rival may have settled it, and gc removed it.
		return reconcile.Explain(run, r), now, err
	}
	now, err = sendVerdict(ctx, l.heads, e, verdictOf(r))
	return r, now, err
}

// checkJournals fills in the turn when the head is settled or missing, and looks in this host's
// journals for an attempt that is in the way. The last one there may still be open: a rival is about to
// take the head, its controller died before taking it, or another host recorded it as abandoned or
// expired. The head overrules such an attempt, so it is in the way only if it is seen to be alive.
func (t *turn) checkJournals(ctx context.Context, how reconcile.Options) (now head.Entry, err error) {
	l, e := t.ledger, t.follows
	runs, err := l.localRuns(t.run, e)
	if err != nil {
		return e, err
	}
	var local report.Report
	for _, run := range runs { // The store's own comes last, and leaves its values in t.taken and local.
		var unknown []report.Report
		if t.taken, err = run.Latest(); err == nil {
			unknown, err = forgotten(run, e, t.taken)
		}
		if err != nil {
			t.last = reconcile.Explain(run, report.Report{RunID: run.ID}.Unresolved(err))
			return e, nil
		} else if len(unknown) > 0 {
			t.last, now, err = l.recoverForgotten(ctx, unknown[len(unknown)-1].Attempt, e, how)
			return now, err
		}
		if local = (report.Report{}); t.taken > 0 {
			local, err = l.settleLocal(ctx, run.Attempt(t.taken), e, how)
		}
		if err != nil || local.State == verdict.Held || len(local.Processes) > 0 {
			t.last = local
			return e, err
		}
	}
	t.last = l.reportOf(e)
	if t.taken > e.Epoch && local.Setup() != nil { // That attempt's swap of the head may still be on its way.
		return l.heads.Void(ctx, t.run.ID, local.Setup().Fence.Nonce())
	}
	return e, nil
}

// awaitOwner watches another host's attempt for as long as the call may wait. If the attempt can
// expire, and this host's own clock sees it go unrenewed for its whole time, then it has expired.
func (l *Ledger) awaitOwner(ctx context.Context, e head.Entry, how reconcile.Options) (report.Report, head.Entry, error) {
	held, clock, host := l.reportOf(e).Held(nil, l.whyHeldElsewhere(e, how)), bootclock.System(), e.About.Host
	// RenewedAt is by the other host's clock, so it proves nothing. It only makes this call watch
	// for the expiry even if the caller did not ask to wait.
	overdue := e.Expire > 0 && time.Since(e.RenewedAt) >= e.Expire
	if overdue {
		how.Listener.Waiting(fmt.Sprintf("%s on host %s looks overdue; it expires unless it is renewed within %v", held.Name(), host, e.Expire))
	} else if time.Until(how.Until) > 0 {
		how.Listener.Waiting(held.Err().Error())
	}

	for last, since := e, clock.Now(); ; {
		expired := last.Expire > 0 && clock.Now()-since >= last.Expire
		switch {
		case expired && how.Strict:
			return held.Unresolved(fmt.Errorf("host %s has let it expire, and a strict recovery wants more than that", host)), e, nil
		case expired:
			if err := reconcile.SweepElsewhere(ctx, last.Nonce, last.About, how); err != nil {
				return held.Unresolved(fmt.Errorf("host %s has let it expire, but %w", host, err)), e, nil
			}
			v, settled := verdict.Decide(verdict.Observation{Expired: true}), last.Record
			settled.Verdict = new(verdictOf(report.Report{Verdict: v}))
			settled.Verdict.At = time.Now().UTC()
			now, swapped, err := l.heads.Swap(ctx, last, settled)
			if swapped {
				how.Listener.Warn(fmt.Sprintf("%s has expired; that rests on host %s having stopped it in time, and a strict recovery would refuse it", held.Name(), host))
			}
			return held, now, err
		case !overdue && time.Until(how.Until) <= 0:
			return held, e, nil
		case overdue:
			reconcile.Sleep(ctx, headPause)
		default:
			reconcile.Sleep(ctx, min(headPause, time.Until(how.Until)))
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return held, e, nil
		}
		now, err := l.readEvenIfLate(ctx, e.RunID)
		switch {
		case err != nil || !now.Open() || now.Nonce != e.Nonce:
			return held, now, err
		case ctx.Err() != nil:
			return held, e, nil
		case !now.Same(last):
			last, since, overdue = now, clock.Now(), false
		}
	}
}

// readEvenIfLate reads a head even after ctx's deadline, so that the caller still learns whether
// the run is held or the store is silent.
func (l *Ledger) readEvenIfLate(ctx context.Context, runID string) (head.Entry, error) {
	now, err := l.heads.Read(ctx, runID)
	if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return now, err
	}
	late, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingWait)
	defer cancel()
	return l.heads.Read(late, runID)
}

func (l *Ledger) whyHeldElsewhere(e head.Entry, how reconcile.Options) string {
	why := fmt.Sprintf("host %s started it, and has not proven it to be over", e.About.Host)
	if _, found := l.local(e); found {
		why += "; its records are here, but nothing shows that they are not a copy, or shared with another machine"
	} else if name, _ := os.Hostname(); name == e.About.Host {
		why += "; this host has that name, but no record of it in " + l.journal.Store()
	}
	if how.Kills() {
		why += "; it can be stopped only from there"
	}
	if e.Expire > 0 {
		why += fmt.Sprintf("; it expires %v after its last renewal", e.Expire)
	}
	return why
}

// Abandon implements [ledger.Ledger].
func (l *Ledger) Abandon(ctx context.Context, run journal.Run, last report.Report, why string) (report.Report, error) {
	var err error
	switch {
	case last.Epoch == 0:
		return last.WithErr()
	case errors.Is(last.Failure, errForgotten):
		last, err = l.restoreHead(ctx, run, why)
	default:
		last, err = l.abandonHead(ctx, run, last, why)
	}
	if err == nil {
		last, _, err = l.Recover(ctx, run, reconcile.Options{Strict: true})
	}
	return last, err
}

// abandonHead records in the head that the attempt is abandoned. Use its report only if it returns an error.
func (l *Ledger) abandonHead(ctx context.Context, run journal.Run, last report.Report, why string) (report.Report, error) {
	e, err := l.heads.Read(ctx, run.ID)
	decision := head.Verdict{State: string(verdict.Abandoned), Reason: why}
	switch local, ours := l.owned(e); {
	case err != nil:
		return report.Report{RunID: run.ID}, err
	case e.Epoch == last.Epoch && !e.Open() && len(last.GivenUp) > 0: // A strict recovery refuses its verdict.
		if decision.GivenUp, decision.At = last.GivenUp, time.Now().UTC(); l.reportOf(e).Succeeded() {
			decision = *e.Verdict
			decision.Accepted = true
		}
		overruled := e.Record
		overruled.Verdict = &decision
		_, _, err = l.heads.Swap(ctx, e, overruled)
		return last, err
	case e.Epoch != last.Epoch || !e.Open(): // The decision was not about this attempt.
		return last, nil
	case last.State == verdict.Held && (ours || last.Setup() != nil || e.Expire > 0):
		return last.WithErr()
	case ours:
		last.Attempt = local.Attempt
		if last, err = reconcile.Abandon(last, why); err != nil {
			return last, err
		}
		decision = verdictOf(last)
	}
	if _, err := sendVerdict(ctx, l.heads, e, decision); err != nil {
		return report.Report{RunID: run.ID}, fmt.Errorf("abandon %s: %w", last.Name(), err)
	}
	return last, nil
}
