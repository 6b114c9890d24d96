package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// This file is for a journal and a shared store that disagree: the store was restored from a
// snapshot, or the journal is another store's.

var errForgotten = errors.New("it may have been restored from a snapshot")

// binding returns nil if the journal is not bound yet, and fails if it is another store's.
func (s *Store) binding(ctx context.Context) (*journal.Binding, error) {
	bound, err := s.journal.Binding()
	if err != nil || bound == nil {
		return nil, err
	}
	id, err := s.heads.ID(ctx)
	if err == nil && id != bound.Store {
		const message = "%w: the local directory %s serves another store than %s; give each its own, or, if that other store is gone for good, delete %s"
		err = fmt.Errorf(message, ErrInvalidInput, s.dir, s.where(), s.journal.BindingPath())
	}
	return bound, err
}

// bind comes before an attempt takes the head, so that no other store takes it for its own.
func (s *Store) bind(ctx context.Context, since time.Time) error {
	if bound, err := s.binding(ctx); err != nil || bound != nil {
		return err
	}
	id, err := s.heads.ID(ctx)
	if err == nil {
		err = s.journal.Bind(journal.Binding{Store: id, Since: since})
	}
	if err == nil {
		_, err = s.binding(ctx) // A rival may have been first.
	}
	return err
}

// isSurelyOurs reports whether an attempt was started for this store and no other.
func isSurelyOurs(r Report, bound *journal.Binding) bool {
	return bound != nil && !r.StartedAt.Before(bound.Since)
}

// reconcileIfOurs is reconcileByAge for a local attempt that is not the open head. It stops only
// an attempt that is known to be this store's.
func (c call) reconcileIfOurs(ctx context.Context, run journal.Run, e head.Entry, epoch int) (Report, error) {
	_, r := read(run.Attempt(epoch))
	spared := false
	if r.Fence != nil && r.Fence.Nonce() != e.Nonce {
		bound, err := c.binding(ctx)
		if err != nil {
			return Report{}, err
		}
		spared = (c.Kill || c.KillOlderThan > 0) && !isSurelyOurs(r, bound)
	}
	if spared {
		c.Kill, c.KillOlderThan = false, 0
	}
	if r = c.reconcileByAge(ctx, run.Attempt(epoch)); spared && r.State == StateHeld {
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
func (c call) recoverForgotten(ctx context.Context, run journal.Run, e head.Entry, last Report) (Report, head.Entry, error) {
	now, err := c.heads.Read(ctx, run.ID)
	if err != nil || !now.Same(e) { // A local rival has just taken the head.
		return Report{}, now, err
	}
	r, err := c.reconcileIfOurs(ctx, run, e, last.Epoch)
	if err != nil {
		return Report{}, now, err
	}
	cause := fmt.Errorf("this host ran it, but %s does not know it, so %w, and may not know of attempts that other hosts still run", c.where(), errForgotten)
	if r.State == StateHeld {
		r.Reason += "; " + cause.Error()
		return r, now, nil
	}
	return r.unresolved(cause), now, nil
}

// restoreHead is Abandon for such a run. It tells the shared store of the attempts that this host
// knows, so that their epochs do not come again, nor the once keys with which they succeeded.
func (c call) restoreHead(ctx context.Context, run journal.Run, why string) (Report, error) {
	taken, takenErr := run.Latest()
	bound, boundErr := c.binding(ctx)
	e, err := c.heads.Read(ctx, run.ID)
	if err = cmp.Or(takenErr, boundErr, err, e.Damage); err != nil {
		return Report{RunID: run.ID}, err
	}
	attempts, err := forgotten(run, e, taken)
	if err == nil {
		err = c.restoreKeys(ctx, run, bound)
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
		if !isSurelyOurs(r, bound) { // Another store's success must not count as ours.
			verdict = head.Verdict{State: string(StateAbandoned), Reason: why}
		}
		verdict.At = time.Now().UTC()
		// Its epoch may have been given to another host's attempt since.
		next := head.Record{Epoch: max(r.Epoch, e.Epoch+1), Nonce: setup.Fence.Nonce(), About: *setup.About, Verdict: &verdict}
		if e, _, err = c.heads.Swap(ctx, e, next); err != nil {
			return Report{RunID: run.ID}, fmt.Errorf("abandon %s: %w", r.name(), err)
		}
	}
	return c.recoverHead(ctx, run)
}

// restoreKeys has the shared store remember every once key that has succeeded here, since the
// head may have passed some of those attempts without knowing them.
func (c call) restoreKeys(ctx context.Context, run journal.Run, bound *journal.Binding) error {
	epochs, err := run.Epochs()
	if err != nil {
		return err
	}
	var successes []journal.Success
	for _, epoch := range epochs {
		if _, r := read(run.Attempt(epoch)); r.Succeeded() && r.OnceKey != "" && isSurelyOurs(r, bound) {
			successes = append(successes, successOf(r))
		}
	}
	return c.memory(run).KeepKeys(ctx, successes, 0)
}
