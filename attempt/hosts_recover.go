package attempt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// headPause is the time between two looks at another host's attempt.
const headPause = 200 * time.Millisecond

// recoverHead is Recover in a shared store. If that store fails, the report has no state:
// a store that is silent must not pass for one in which the run is held.
func (c call) recoverHead(ctx context.Context, run journal.Run) (Report, error) {
	now, err := c.heads.Read(ctx, run.ID)
	for err == nil {
		var r Report
		seen := now
		switch {
		case seen.Damage != nil:
			return withErr(c.rowOf(seen))
		case !seen.Open():
			r, now, err = c.recoverLeftOver(ctx, run, seen)
		case c.owns(seen):
			r, now, err = c.recoverOwn(ctx, run, seen)
		default:
			r, now, err = c.awaitOwner(ctx, seen)
		}
		if err == nil && now.Same(seen) {
			return r, errOfRecovery(ctx, r)
		}
	}
	return Report{RunID: run.ID}, fmt.Errorf("recover run %s: %w", run.ID, err)
}

// Each of the next three returns the head as it knows it to be. Their report counts only if
// that is the head that they were given.

// recoverOwn proves this host's attempt as any local one, and sends the verdict.
func (c call) recoverOwn(ctx context.Context, run journal.Run, e head.Entry) (Report, head.Entry, error) {
	a, _ := c.setupOf(e)
	r, err := c.reconcileIfOurs(ctx, a, e)
	if err != nil || r.State == StateHeld {
		return r, e, err
	} else if !r.Settled() {
		now, err := c.heads.Read(ctx, run.ID) // a rival may have settled it, and gc removed it
		return c.explainUnresolved(run, r), now, err
	}
	now, err := c.sendVerdict(ctx, e, verdictOf(r))
	return r, now, err
}

// recoverLeftOver is for a head that is settled or missing. The journal's last attempt may be
// open all the same: a local rival is about to take the head, its controller died before or
// while it did so, or it was abandoned or expired from afar. Only one that is seen to be alive
// is in the way, since the head has decided about the others.
func (c call) recoverLeftOver(ctx context.Context, run journal.Run, e head.Entry) (Report, head.Entry, error) {
	runs, err := c.localRuns(run, e)
	if err != nil {
		return Report{}, e, err
	}
	var taken int
	var local Report
	for _, run := range runs { // The store's own comes last, and leaves its taken and local.
		var unknown []Report
		if taken, err = run.Latest(); err == nil {
			unknown, err = forgotten(run, e, taken)
		}
		if err != nil {
			return c.explainUnresolved(run, Report{RunID: run.ID}.unresolved(err)), e, nil
		} else if len(unknown) > 0 {
			return c.recoverForgotten(ctx, run.Attempt(unknown[len(unknown)-1].Epoch), e)
		}
		if local = (Report{}); taken > 0 {
			local, err = c.reconcileIfOurs(ctx, run.Attempt(taken), e)
		}
		if err != nil || local.State == StateHeld || len(local.Processes) > 0 {
			return local, e, err
		}
	}
	now := e
	if taken > e.Epoch && local.Fence != nil {
		now, err = c.heads.Void(ctx, run.ID, local.Fence.Nonce())
	}
	r := c.rowOf(e)
	r.succession = &succession{head: e, taken: taken}
	return r, now, err
}

// awaitOwner watches another host's attempt for as long as the call may wait. If that can
// expire, and this host's own clock sees it go unrenewed for its whole time, it has.
func (c call) awaitOwner(ctx context.Context, e head.Entry) (Report, head.Entry, error) {
	held, clock := c.rowOf(e).held(nil, c.whyHeldElsewhere(e)), bootclock.System()
	// The date only decides whether a call that would not wait does so.
	overdue := e.Expire > 0 && time.Since(e.RenewedAt) >= e.Expire
	if overdue {
		c.Waiting(fmt.Sprintf("%s on host %s looks overdue; it expires unless it is renewed within %v", held.name(), held.Host, e.Expire))
	} else if time.Until(c.waitUntil) > 0 {
		c.Waiting(held.Err().Error())
	}

	for last, since := e, clock.Now(); ; {
		ripe := last.Expire > 0 && clock.Now()-since >= last.Expire
		switch {
		case ripe && c.Strict:
			return held.unresolved(fmt.Errorf("host %s has let it expire, and a strict recovery wants more than that", held.Host)), e, nil
		case ripe:
			expired := last.Record
			expired.Verdict = &head.Verdict{State: string(StateInterrupted), Proof: string(ProofExpired), Cause: string(CauseExpired), At: time.Now().UTC()}
			now, swapped, err := c.heads.Swap(ctx, last, expired)
			if swapped {
				c.Warn(fmt.Sprintf("%s has expired; that rests on host %s having stopped it in time, and a strict recovery would refuse it", held.name(), held.Host))
			}
			return held, now, err
		case !overdue && time.Until(c.waitUntil) <= 0:
			return held, e, nil
		case overdue:
			sleep(ctx, headPause)
		default:
			sleep(ctx, min(headPause, time.Until(c.waitUntil)))
		}
		if errors.Is(ctx.Err(), context.Canceled) {
			return held, e, nil
		}
		now, err := c.lookAgain(ctx, e.RunID)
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

// lookAgain reads a head even after ctx's deadline. To be late is no reason to be unsure
// whether the run is held or the store is silent.
func (c call) lookAgain(ctx context.Context, runID string) (head.Entry, error) {
	now, err := c.heads.Read(ctx, runID)
	if err == nil || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return now, err
	}
	late, cancel := context.WithTimeout(context.WithoutCancel(ctx), partingWait)
	defer cancel()
	return c.heads.Read(late, runID)
}

func (c call) whyHeldElsewhere(e head.Entry) string {
	why := fmt.Sprintf("host %s started it, and has not proven it to be over", e.About.Host)
	if _, setup := c.setupOf(e); setup != nil {
		why += "; its records are here, but nothing shows that they are not a copy, or shared with another machine"
	} else if name, _ := os.Hostname(); name == e.About.Host {
		why += "; this host has that name, but no record of it in " + c.dir
	}
	if c.Kill || c.KillOlderThan > 0 {
		why += "; it can be stopped only from there"
	}
	if e.Expire > 0 {
		why += fmt.Sprintf("; it expires %v after its last renewal", e.Expire)
	}
	return why
}

// abandonHead is Abandon in a shared store, after a strict recovery that gave r and err.
func (c call) abandonHead(ctx context.Context, run journal.Run, r Report, err error, why string) (Report, error) {
	if r.Settled() || r.Epoch == 0 {
		return r, err
	} else if errors.Is(r.cause, errForgotten) {
		return c.restoreHead(ctx, run, why)
	}
	e, readErr := c.heads.Read(ctx, run.ID)
	verdict := head.Verdict{State: string(StateAbandoned), Reason: why}
	switch owned := c.owns(e); {
	case readErr != nil:
		return Report{RunID: run.ID}, readErr
	case e.Epoch != r.Epoch || !e.Open(): // the decision was not about this one
		return c.recoverHead(ctx, run)
	case r.State == StateHeld && (owned || r.Fence != nil || e.Expire > 0):
		return r, err
	case owned:
		a, _ := c.setupOf(e)
		if r, err = c.abandonLast(a.Journal().Run(run.ID), r, why); err != nil {
			return r, err
		}
		verdict = verdictOf(r)
	}
	if _, err := c.sendVerdict(ctx, e, verdict); err != nil {
		return Report{RunID: run.ID}, fmt.Errorf("abandon %s: %w", r.name(), err)
	}
	return c.recoverHead(ctx, run)
}
