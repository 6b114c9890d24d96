package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// This file is for a journal and a shared store that disagree: the store was restored from a
// snapshot, or the journal is another store's.

var errForgotten = errors.New("it may have been restored from a snapshot")

// checkBinding fails if the journal is another store's.
func (s *Store) checkBinding(ctx context.Context) error {
	bound, err := s.journal.Binding()
	if err != nil || bound == nil {
		return err
	}
	id, err := s.heads.ID(ctx)
	if err == nil && id != bound.Store {
		const message = "%w: the local directory %s serves another store than %s; give each its own, or, if that store is gone for good or was restored without its id, delete %s"
		err = fmt.Errorf(message, ErrInvalidInput, s.dir, s.where(), s.journal.BindingPath())
	}
	return err
}

// bind comes before an attempt takes the head, so that no other store takes it for its own.
func (s *Store) bind(ctx context.Context, since time.Time) error {
	id, err := s.heads.ID(ctx)
	unnoted := s.journal.Unnoted(s.heads.Endpoints())
	if bound, _ := s.journal.Binding(); err == nil && (bound == nil || len(unnoted) > 0) {
		err = s.journal.Bind(journal.Binding{Store: id, Since: since}, unnoted)
	}
	return cmp.Or(err, s.checkBinding(ctx))
}

// storeOf returns the id of the store for which an attempt in a journal was started. It is ""
// for one from before the journal was bound, when two stores could share it.
func storeOf(j journal.Journal, r Report) string {
	if bound, _ := j.Binding(); bound != nil && !r.StartedAt.Before(bound.Since) {
		return bound.Store
	}
	return ""
}

// reconcileIfOurs is reconcileByAge, but stops only an attempt that was started under this
// store's id, or under none and is the head e.
func (c call) reconcileIfOurs(ctx context.Context, a journal.Attempt, e head.Entry) (Report, error) {
	id, err := c.heads.ID(ctx)
	_, r := read(a)
	isHead := r.Fence != nil && r.Fence.Nonce() == e.Nonce
	if err == nil && !isHead {
		err = c.checkBinding(ctx)
	}
	if err != nil {
		return Report{}, err
	}
	store := storeOf(a.Journal(), r)
	if store == id || store == "" && isHead || r.Fence == nil && a.Journal() == c.journal {
		return c.reconcileByAge(ctx, a), nil
	}
	asked := c.Kill || c.KillOlderThan > 0
	c.Kill = false
	if r = c.reconcile(ctx, a); asked && r.State == StateHeld {
		r.Reason += "; it was not stopped, since it may be another store's"
	}
	return r, nil
}

// forgotten returns, in order, the local attempts that were the run's head and that e has not
// reached. A workspace shows that an attempt was the head, since none is made before. The
// answer counts only if e is still the head afterwards.
func forgotten(run journal.Run, e head.Entry, taken int) (attempts []Report, err error) {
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
		records, r := read(run.Attempt(epoch))
		collected := e.Epoch == 0 && isFresh(run.ID) && r.Settled() // by gc on another host
		if records.Workspace != nil && records.Setup() != nil && r.Fence.Nonce() != e.Nonce && !collected {
			attempts = append(attempts, r)
		}
	}
	return attempts, err
}

// recoverForgotten is recoverLeftOver for a run whose last attempt here is unknown to the shared
// store. Other hosts' attempts may be unknown to it too, and running, so the run does not go on.
func (c call) recoverForgotten(ctx context.Context, last journal.Attempt, e head.Entry) (Report, head.Entry, error) {
	now, err := c.heads.Read(ctx, last.RunID)
	if err != nil || !now.Same(e) { // A local rival has just taken the head.
		return Report{}, now, err
	}
	r, err := c.reconcileIfOurs(ctx, last, e)
	if err != nil {
		return Report{}, now, err
	}
	cause := fmt.Errorf("this host ran it, but %s does not know it, so %w, and may not know of attempts that other hosts still run", c.where(), errForgotten)
	if last.Journal() != c.journal {
		cause = fmt.Errorf("%w; it is on record under another id of the store, in %s; if that store is gone for good, as after it was wiped, delete %s, since abandoning would make its once keys count here",
			cause, last.Dir, filepath.Dir(last.Dir))
	}
	if r.State == StateHeld {
		r.Reason += "; " + cause.Error()
		return r, now, nil
	}
	return r.unresolved(cause), now, nil
}

// restoreHead is Abandon for such a run. It tells the shared store of the attempts that this host
// knows, so that their epochs do not come again, nor the once keys with which they succeeded.
func (c call) restoreHead(ctx context.Context, run journal.Run, why string) (Report, error) {
	e, err := c.heads.Read(ctx, run.ID)
	runs, runsErr := c.localRuns(run, e)
	if err = cmp.Or(err, e.Damage, runsErr, c.checkBinding(ctx)); err != nil {
		return Report{RunID: run.ID}, err
	}
	for _, local := range runs {
		if r, err := c.restoreFrom(ctx, local, why); err != nil {
			return r, err
		}
	}
	return c.recoverHead(ctx, run)
}

// restoreFrom is restoreHead for one journal. Its report counts only with an error.
func (c call) restoreFrom(ctx context.Context, run journal.Run, why string) (Report, error) {
	taken, takenErr := run.Latest()
	e, err := c.heads.Read(ctx, run.ID)
	attempts, listErr := forgotten(run, e, taken)
	twins, twinErr := c.isTwins(ctx, run)
	if err = cmp.Or(takenErr, err, listErr, twinErr); err == nil && !twins {
		err = c.restoreKeys(ctx, run)
	}
	if err != nil {
		return Report{RunID: run.ID}, err
	}
	for _, known := range attempts {
		if e.Open() || e.Damage != nil { // Another host has gone on meanwhile.
			break
		}
		a := run.Attempt(known.Epoch)
		r := c.reconcile(ctx, a)
		if r.State == StateUnresolved {
			r, err = c.abandonLast(run, r, why)
		}
		records, _ := read(a)
		setup := records.Setup()
		if err = cmp.Or(err, r.Err()); err != nil {
			return r, err
		} else if setup == nil || setup.About == nil {
			continue
		}
		verdict := verdictOf(r)
		if twins || storeOf(a.Journal(), r) == "" { // Another store's success must not count as ours.
			verdict = head.Verdict{State: string(StateAbandoned), Reason: why}
		}
		verdict.At = time.Now().UTC()
		// Its epoch may have been given to another host's attempt since.
		next := head.Record{Epoch: max(r.Epoch, e.Epoch+1), Nonce: setup.Fence.Nonce(), About: *setup.About, Verdict: &verdict}
		if e, _, err = c.heads.Swap(ctx, e, next); err != nil {
			return Report{RunID: run.ID}, fmt.Errorf("abandon %s: %w", r.name(), err)
		}
	}
	return Report{}, nil
}

// restoreKeys has the shared store remember every once key that has succeeded here, since the
// head may have passed some of those attempts without knowing them.
func (c call) restoreKeys(ctx context.Context, run journal.Run) error {
	epochs, err := run.Epochs()
	if err != nil {
		return err
	}
	var successes []journal.Success
	for _, epoch := range epochs {
		a := run.Attempt(epoch)
		if _, r := read(a); r.Succeeded() && r.OnceKey != "" && storeOf(a.Journal(), r) != "" {
			successes = append(successes, successOf(r))
		}
	}
	return c.memory(run).KeepKeys(ctx, successes, 0)
}

// findForgottenKey is findKey in this host's own journals, since a restore may have made the
// shared store forget a success, and other hosts may have taken the head past it since.
func (j job) findForgottenKey(ctx context.Context, run journal.Run, e head.Entry) (Report, error) {
	runs, err := j.localRuns(run, e)
	if err != nil {
		return Report{}, err
	}
	id, err := j.heads.ID(ctx)
	if err != nil {
		return Report{}, err
	}
	alone := j
	alone.Store = j.withoutHeads()
	for _, local := range slices.Backward(runs) {
		latest, err := local.Latest()
		if err != nil {
			return Report{}, err
		} else if latest == 0 {
			continue
		}
		_, last := read(local.Attempt(latest))
		done, err := alone.findKey(ctx, local, last)
		if err != nil {
			return Report{}, err
		} else if !done.Succeeded() {
			continue
		}
		known, err := j.heads.Earlier(ctx, run.ID, done.Epoch)
		isDone := func(e head.Entry) bool { return e.Epoch > 0 && e.About.StartedAt.Equal(done.StartedAt) }
		switch {
		case err != nil:
			return Report{}, err
		case isDone(e) || isDone(known): // It is not forgotten, and the shared verdict is the one that counts.
		case storeOf(local.Attempt(done.Epoch).Journal(), done) == id:
			return done, j.memory(run).KeepKeys(ctx, []journal.Success{successOf(done)}, 0)
		default:
			const message = "%w: the key %q has succeeded on this host, in epoch %d, perhaps for another store, and %s does not know that, so %w; use another key, or delete %s if that was another store's"
			return Report{}, fmt.Errorf(message, ErrUnresolved, j.OnceKey, done.Epoch, j.where(), errForgotten, local.Dir())
		}
	}
	return Report{}, nil
}
