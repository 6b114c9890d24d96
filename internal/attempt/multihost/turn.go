package multihost

import (
	"context"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/renewloop"
)

// A turn implements [ledger.Turn].
type turn struct {
	ledger *Ledger
	run    journal.Run
	// follows is the head that the new attempt is to replace, and last its report.
	follows head.Entry
	last    report.Report
	// taken is the highest epoch in this host's journal. The new epoch is above it, even if the head is lower.
	taken int

	// These are set by Begin.
	fence attemptfence.Identity
	// own is the head once that is the new attempt.
	own head.Entry
	// unanswered says that the swap got no answer, and so may yet take effect.
	unanswered bool
}

func (t *turn) FindKey(ctx context.Context, key ledger.Key) (report.Report, error) {
	done, err := ledger.FindKey(ctx, t.ledger, t.run, t.ledger.heads.MemoryOf(t.follows), t.last, key)
	if err != nil || done.Succeeded() {
		return done, err
	}
	return t.ledger.findForgottenKey(ctx, t.run, t.follows, key)
}

func (t *turn) Epoch() (int, error) {
	epoch := max(t.last.Epoch, t.taken) + 1
	if epoch > 1 && t.taken == 0 { // The run is new to this host.
		return epoch, t.run.Create()
	}
	return epoch, nil
}

func (t *turn) Keeper() (keeper.Role[keep.Task], keep.Shared) {
	return keeperRole, keep.Shared{Address: t.ledger.heads.Address()}
}

// Begin takes the head. The fence is on record and held by now, so whatever becomes of the swap,
// this host can prove what became of the attempt.
func (t *turn) Begin(ctx context.Context, setup journal.Setup, expire time.Duration) error {
	if err := t.ledger.bind(ctx, setup.About.StartedAt); err != nil {
		return err
	}
	t.fence = setup.Fence
	next := head.Record{Epoch: t.fence.Owner().Epoch, Nonce: t.fence.Nonce(), Machine: head.Machine(), About: *setup.About, Expire: expire}
	if expire > 0 {
		next.RenewedAt = time.Now().UTC()
	}
	now, _, err := t.ledger.heads.Swap(ctx, t.follows, next)
	switch {
	case err != nil:
		t.unanswered = true
		return err
	case now.Nonce != next.Nonce || !now.Open():
		return ledger.ErrOvertaken
	}
	t.own = now
	return nil
}

func (t *turn) KeepOpen(wait func()) {
	if t.own.Expire == 0 {
		wait()
		return
	}
	waiting, done := context.WithCancel(context.Background())
	go func() {
		wait()
		done()
	}()
	reconcile.Sleep(waiting, t.own.Expire/10) // Most waits are too short to need a renewal.
	if waiting.Err() != nil {
		return
	}
	// After a failure the attempt may expire, as Record will find.
	if stop, err := startRenewing(waiting, t.ledger.heads, t.fence, t.own.Expire, renewloop.Holder{}); err == nil {
		defer stop()
	}
	<-waiting.Done()
}

func (t *turn) Record(ctx context.Context, r report.Report) (report.Report, error) {
	l := t.ledger
	if t.unanswered && r.Settled() {
		// If this fails too, the next recovery on this host does it.
		ctx, cancel := context.WithTimeout(ctx, partingWait)
		defer cancel()
		if now, err := l.heads.Void(ctx, r.RunID, t.fence.Nonce()); err == nil && now.Nonce == t.fence.Nonce() {
			_, _ = sendVerdict(ctx, l.heads, now, verdictOf(r))
		}
	}
	if !t.own.Open() || !r.Settled() {
		return r, nil
	}
	final, err := sendVerdict(ctx, l.heads, t.own, verdictOf(r))
	if err == nil && final.Nonce != t.own.Nonce { // A later attempt has taken the head.
		if final, err = l.heads.Earlier(ctx, r.RunID, r.Epoch); err == nil && (final.Nonce != t.own.Nonce || final.Verdict == nil) {
			err = fmt.Errorf("%s no longer has it on record", l)
		}
	}
	switch {
	case err != nil:
		return unsent(r), fmt.Errorf("%s is %s, but other hosts may not know that until this one recovers it: %w", r.Name(), outcomeOf(r), err)
	case final.Verdict.State != string(r.State) || final.Verdict.Proof != string(r.Proof):
		theirs := withVerdict(r, final.Verdict)
		return theirs, keeper.Failure(keeper.ErrLost, fmt.Sprintf("%s is %s here, but another host has recorded it as %s; check what it wrote", r.Name(), outcomeOf(r), outcomeOf(theirs)))
	}
	return r, nil
}

func outcomeOf(r report.Report) string {
	switch {
	case r.Proof == verdict.ProofExpired:
		return string(r.Proof)
	case r.State == verdict.Finished:
		return fmt.Sprintf("finished with %d", *r.ExitCode)
	}
	return string(r.State)
}
