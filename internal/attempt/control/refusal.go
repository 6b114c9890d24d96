package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/redact"
)

// This file keeps a run's [journal.Starts]. A failure to do so changes no start's outcome.

// noteWait bounds a note, since the store's silence may be why the start was refused.
const noteWait = time.Second

// noteStart remembers a run's first start. In a journal, that also makes the file in which a refusal can be
// noted once the volume is full.
func (c *controller) noteStart(ctx context.Context) {
	if _, local := c.ledger.(ledger.Directory); journal.IsGenerated(c.attempt.RunID) || !local && c.spec.followsSuccess {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, noteWait)
	defer cancel()
	_ = c.ledger.Memory(c.attempt.Run()).ChangeStarts(ctx, func(s journal.Starts) journal.Starts { return begunBy(s, c.setup.About.StartedAt) })
}

func begunBy(s journal.Starts, at time.Time) journal.Starts {
	if s.First.IsZero() {
		s.First = at
	}
	return s
}

// noteSkip ends the effect of an earlier refusal, since this start has found nothing wrong.
func noteSkip(ctx context.Context, l ledger.Ledger, runID string) {
	ctx, cancel := context.WithTimeout(ctx, noteWait)
	defer cancel()
	_ = l.Memory(l.Journal().Run(runID)).ChangeStarts(ctx, func(s journal.Starts) journal.Starts {
		s.Last = journal.Refusal{}
		return s
	})
}

// noteRefusal counts a start that began no attempt. obstacle is the attempt that was in its way, if one was.
func noteRefusal(ctx context.Context, l ledger.Ledger, runID string, obstacle report.Report, why error) {
	run, err := ledger.RunIn(l.Journal(), runID)
	if err != nil || journal.IsGenerated(runID) || errors.Is(why, journal.ErrInUse) { // The note would bring back a run that is being forgotten.
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), noteWait)
	defer cancel()
	last, err := l.At(ctx, run, 0)
	if err != nil || last.State == "" && errors.Is(why, report.ErrInvalidInput) { // A mistake creates no run.
		return
	}
	refusal := journal.Refusal{Kind: kindOf(why), At: time.Now().UTC(), After: last.Epoch, Reason: fmt.Sprintf("%.1000s", redact.Text(why.Error()))}
	if obstacle.Err() != nil {
		refusal.By = obstacle.Epoch
	}
	// A damaged memory is no reason to lose the count.
	success, _ := ledger.LastSuccess(ctx, l, run)
	if refusal.Kind == journal.RefusedHeld && refusal.By > 0 && success.Epoch >= refusal.By { // It has succeeded meanwhile.
		return
	}
	if _, local := l.(ledger.Directory); local {
		if _, err := os.Lstat(run.Dir()); err != nil && run.Create() != nil {
			return
		}
	}
	_ = l.Memory(run).ChangeStarts(ctx, func(s journal.Starts) journal.Starts {
		if s.Success < success.Epoch {
			s.Refused, s.Success = 0, success.Epoch
		}
		s.Refused, s.Last = s.Refused+1, refusal
		return begunBy(s, refusal.At)
	})
}

func kindOf(why error) journal.RefusalKind {
	switch {
	case errors.Is(why, report.ErrHeld):
		return journal.RefusedHeld
	case errors.Is(why, report.ErrUnresolved):
		return journal.RefusedUnresolved
	case journal.IsFull(why):
		return journal.RefusedFull
	}
	return journal.RefusedSetup
}
