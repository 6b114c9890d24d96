package multihost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
)

// This file is for a store that knows less than this host does, because it was restored from a snapshot.

var errForgotten = errors.New("it may have been restored from a snapshot")

// forgotten returns, in order, the local attempts that were once the run's head, and that the head e
// has not reached. An attempt with a workspace was the head, since a controller takes the head before
// it makes one. taken is the run's highest local epoch. The answer counts only if e is still the head.
func forgotten(run journal.Run, e head.Entry, taken int) (attempts []report.Report, err error) {
	epochs := []int{taken}
	if taken < max(e.Epoch, 1) {
		return nil, nil
	} else if taken > e.Epoch {
		epochs, err = run.Epochs()
	}
	for _, epoch := range epochs {
		if epoch < e.Epoch {
			continue
		}
		r := report.Read(run.Attempt(epoch))
		collectedElsewhere := e.Epoch == 0 && journal.IsGenerated(run.ID) && r.Settled()
		if r.Records.Workspace != nil && r.Setup() != nil && !isEntry(r, e) && !collectedElsewhere {
			attempts = append(attempts, r)
		}
	}
	return attempts, err
}

// recoverForgotten is for a run whose last attempt here is unknown to the store. Other hosts'
// attempts may be unknown to it too, and still running, so the run does not go on.
func (l *Ledger) recoverForgotten(ctx context.Context, last journal.Attempt, e head.Entry, how reconcile.Options) (report.Report, head.Entry, error) {
	now, err := l.heads.Read(ctx, last.RunID)
	if err != nil || !now.Same(e) { // A rival on this host has just taken the head.
		return report.Report{}, now, err
	}
	r, err := l.settleLocal(ctx, last, e, how)
	if err != nil {
		return report.Report{}, now, err
	}
	cause := fmt.Errorf("this host ran it, but %s does not know it, so %w, and may not know of attempts that other hosts still run", l, errForgotten)
	if last.Journal() != l.journal {
		cause = fmt.Errorf("%w; it is on record under another id of the store, in %s; if that store is gone for good, as after it was wiped, delete %s, since abandoning would make its once keys count here",
			cause, last.Dir, last.Run().Dir())
	}
	if r.State == verdict.Held {
		r.Reason += "; " + cause.Error()
		return r, now, nil
	}
	return r.Unresolved(cause), now, nil
}

// restoreHead abandons a run whose attempts the store has forgotten. It tells the store of those
// that this host knows, so that neither their epochs nor their once keys come again. Use its report
// only if it returns an error.
func (l *Ledger) restoreHead(ctx context.Context, run journal.Run, why string) (report.Report, error) {
	e, err := l.heads.Read(ctx, run.ID)
	runs, runsErr := l.localRuns(run, e)
	if err = cmp.Or(err, e.Damage, runsErr, l.checkBinding(ctx)); err != nil {
		return report.Report{RunID: run.ID}, err
	}
	for _, local := range runs {
		if r, err := l.restoreFrom(ctx, local, why); err != nil {
			return r, err
		}
	}
	return report.Report{}, nil
}

// restoreFrom is restoreHead for one journal.
func (l *Ledger) restoreFrom(ctx context.Context, run journal.Run, why string) (report.Report, error) {
	taken, takenErr := run.Latest()
	e, err := l.heads.Read(ctx, run.ID)
	attempts, listErr := forgotten(run, e, taken)
	foreign, foreignErr := l.isOtherClusters(ctx, run.Journal())
	if err = cmp.Or(takenErr, err, listErr, foreignErr); err == nil && !foreign {
		err = l.restoreKeys(ctx, run)
	}
	if err != nil {
		return report.Report{RunID: run.ID}, err
	}
	for _, known := range attempts {
		if e.Open() || e.Damage != nil { // Another host has gone on meanwhile.
			break
		}
		r, err := reconcile.Settle(ctx, known.Attempt, reconcile.Options{Strict: true, Shared: true}).WithErr()
		if r.State == verdict.Unresolved {
			r, err = reconcile.Abandon(r, why)
		}
		if err != nil {
			return r, err
		}
		setup := r.Setup()
		if setup == nil || setup.About == nil {
			continue
		}
		v := verdictOf(r)
		if foreign || storeOf(run.Journal(), r) == "" { // Another store's success must not count as ours.
			v = head.Verdict{State: string(verdict.Abandoned), Reason: why}
		}
		v.At = time.Now().UTC()
		// Its epoch may have been given to another host's attempt since.
		next := head.Record{Epoch: max(r.Epoch, e.Epoch+1), Nonce: setup.Fence.Nonce(), About: *setup.About, Verdict: &v}
		if e, _, err = l.heads.Swap(ctx, e, next); err != nil {
			return report.Report{RunID: run.ID}, fmt.Errorf("abandon %s: %w", r.Name(), err)
		}
	}
	return report.Report{}, nil
}

// restoreKeys has the store remember every once key that has succeeded here, since the head may
// have passed some of those attempts without knowing them.
func (l *Ledger) restoreKeys(ctx context.Context, run journal.Run) error {
	epochs, err := run.Epochs()
	if err != nil {
		return err
	}
	var successes []journal.Success
	for _, epoch := range epochs {
		if r := report.Read(run.Attempt(epoch)); r.Succeeded() && r.About.OnceKey != "" && storeOf(run.Journal(), r) != "" {
			successes = append(successes, r.Success())
		}
	}
	return l.Memory(run).KeepKeys(ctx, successes, 0)
}

// findForgottenKey looks for a once key in this host's own journals. A restore may have made the
// store forget that success, and other hosts may have taken the head past it since.
func (l *Ledger) findForgottenKey(ctx context.Context, run journal.Run, e head.Entry, key ledger.Key) (report.Report, error) {
	runs, err := l.localRuns(run, e)
	id, idErr := l.heads.ID(ctx)
	if err = cmp.Or(err, idErr); err != nil {
		return report.Report{}, err
	}
	for _, local := range slices.Backward(runs) {
		latest, err := local.Latest()
		if err != nil {
			return report.Report{}, err
		}
		done, err := ledger.FindKey(ctx, ledger.DirectoryOf(local.Journal()), local, local.Memory(), report.Read(local.Attempt(latest)), key)
		if err != nil {
			return report.Report{}, err
		} else if !done.Succeeded() {
			continue
		}
		known, err := l.heads.Earlier(ctx, run.ID, done.Epoch)
		isDone := func(e head.Entry) bool { return e.Epoch > 0 && e.About.StartedAt.Equal(done.About.StartedAt) }
		switch {
		case err != nil:
			return report.Report{}, err
		case isDone(e) || isDone(known): // It is not forgotten, and the store's verdict is the one that counts.
		case storeOf(local.Journal(), done) == id:
			return done, l.Memory(run).KeepKeys(ctx, []journal.Success{done.Success()}, 0)
		default:
			const message = "%w: the key %q has succeeded on this host, in epoch %d, perhaps for another store, and %s does not know that, so %w; use another key, or delete %s if that was another store's"
			return report.Report{}, fmt.Errorf(message, report.ErrUnresolved, key.OnceKey, done.Epoch, l, errForgotten, local.Dir())
		}
	}
	return report.Report{}, nil
}
