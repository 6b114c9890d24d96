package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
)

// Each start keeps its store small, in steps that are bounded and safe to kill. A step that fails
// only warns, and a later start takes it again.

// tidy deletes the outputs that the run's earlier tries did not publish, since the next needs their room.
func (s Spec) tidy(run journal.Run, last report.Report) {
	var err error
	if s.Publish != "" {
		err = reconcile.DropUnpublished(run, s.WorkspaceRoot, s.Publish)
	}
	if setup := last.Setup(); setup != nil && setup.Publish != nil && (setup.WorkspaceRoot != s.WorkspaceRoot || setup.Publish.Path != s.Publish) {
		err = errors.Join(err, reconcile.DropUnpublished(run, setup.WorkspaceRoot, setup.Publish.Path))
	}
	if err != nil {
		s.Recovery.Listener.Warn(fmt.Sprintf("an output of run %s that was not published cannot be deleted: %v", run.ID, err))
	}
}

// trimGrace is how long the removal of old attempts may go on after the command has ended.
const trimGrace = 5 * time.Second

// startTrimming removes old attempts beside the controller's own work. The controller calls awaitTrim
// before it lets go of its attempt, so the run cannot be forgotten and begun again under the removal.
func (c *controller) startTrimming(ctx context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan error, 1)
	go func() { done <- trim(ctx, c.ledger, c.attempt, c.spec.Keep, time.Now()) }()
	c.awaitTrim = func() {
		defer cancel()
		defer time.AfterFunc(trimGrace, cancel).Stop()
		c.awaitTrim = nil
		var err error
		c.turn.KeepOpen(func() { err = <-done })
		if err != nil && ctx.Err() == nil {
			c.spec.Recovery.Listener.Warn(fmt.Sprintf("old attempts were not removed: %v", err))
		}
	}
}

// generatedLife is how long a run with a generated id is kept.
const generatedLife = 7 * 24 * time.Hour

// trim leaves a run its newest attempts, of which own is the last, and removes a few generated runs that are old.
func trim(ctx context.Context, l ledger.Ledger, own journal.Attempt, keep int, now time.Time) (err error) {
	if own.Epoch > keep {
		err = l.Collect(ctx, collect.New(collect.Options{RunIDs: []string{own.RunID}, Unasked: true, Through: own.Epoch - keep}))
	}
	j := own.Journal()
	if journal.IsGenerated(own.RunID) && own.Epoch == 1 {
		err = errors.Join(err, j.Schedule(own.RunID, now))
	}
	const mostRuns = 8
	cutoff := now.Add(-generatedLife)
	return errors.Join(err, j.EachScheduled(cutoff, mostRuns, now, func(run journal.Run) error {
		if last, _ := l.At(ctx, run, 0); last.Settled() && last.Records.Proof != nil && last.Publication != nil && last.Records.SettledAt().Before(cutoff) {
			if err := reconcile.DropOutput(last); err != nil {
				return err
			}
		}
		return l.Collect(ctx, collect.New(collect.Options{RunIDs: []string{run.ID}, Unasked: true, Cutoff: cutoff}))
	}))
}
