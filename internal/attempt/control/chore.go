package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A chore changes a run in a way that no try may overlap. So it takes the run's next epoch and holds a fence
// like any attempt, but runs no command. Rivals find the run held, and if it dies, its attempt is aborted.
type chore struct {
	name string
	use  *journal.Use
	// check is called before an epoch is taken, with the report of the last attempt, which is settled.
	check func(last report.Report) error
	// do is called while the run is held. If removesRun, its success leaves no attempt to settle.
	do         func(own journal.Attempt) error
	removesRun bool
}

func (job chore) run(ctx context.Context, l ledger.Ledger, run journal.Run, how reconcile.Options) error {
	const mostTries = 100
	for range mostTries {
		if err := job.try(ctx, l, run, how); !errors.Is(err, ledger.ErrOvertaken) {
			return err
		}
	}
	return fmt.Errorf("run %s is %w: other attempts keep starting", run.ID, report.ErrHeld)
}

func (job chore) try(ctx context.Context, l ledger.Ledger, run journal.Run, how reconcile.Options) error {
	last, turn, err := l.Recover(ctx, run, how)
	if err == nil {
		err = job.check(last)
	}
	if err != nil {
		return err
	}
	spec := Spec{Recovery: how, WorkspaceRoot: l.Journal().Workspaces(), use: job.use}
	spec.inherit(ctx, l, run, last)
	spec.Command.Args = []string{"fencepost", "attempt", job.name, run.ID}
	c := &controller{spec: spec, ledger: l, turn: turn}
	prepared, err := c.takeEpoch(run)
	if err != nil {
		return err
	}
	c.describe()
	c.setup.About.Chore, c.setup.About.LastTry = job.name, cmp.Or(last.About.LastTry, last.Epoch)
	err = c.holdNewFence()
	prepared()
	if err == nil {
		err = turn.Begin(ctx, c.setup, 0)
	}
	if err != nil {
		_, err = c.conclude(ctx, 1, err)
		return err
	}
	if err = job.do(c.attempt); err == nil && job.removesRun {
		c.release(false)
	} else if r, _ := c.conclude(ctx, 1, context.Canceled); err == nil && r.Err() != nil {
		return fmt.Errorf("the %s is done, but %w", job.name, r.Err())
	}
	return err
}

// Revert swaps a run's result with the one that it last replaced, and returns the report of the attempt that keeps the other.
func Revert(ctx context.Context, l ledger.Ledger, run journal.Run, how reconcile.Options) (publisher report.Report, _ error) {
	if err := l.Supports(0, true); err != nil {
		return publisher, err
	}
	var use journal.Use
	defer use.End()
	if err := ledger.Using(use.Begin, run); err != nil {
		return publisher, err
	}
	find := func() error {
		attempts, err := ledger.List(ctx, l, run.ID)
		newest, _ := ledger.LastSuccess(ctx, l, run) // Its attempt may be gone, if it replaced nothing.
		for _, r := range slices.Backward(attempts) {
			if r.Publication == nil || !r.Publication.Published {
				continue
			} else if r.Publication.Previous == "" || r.IsCopy() || newest.Epoch > r.Epoch && newest.Publication != nil {
				break // What an earlier attempt keeps was at another path.
			}
			publisher = r
			return nil
		}
		return cmp.Or[error](err, report.NotFound(fmt.Sprintf("run %s keeps no result that its last publication replaced in %s, so there is nothing to go back to", run.ID, l)))
	}
	// The caller wants to undo the result that is in place now. So the recovery must not publish a newer
	// one, which would also delete the result to go back to.
	last, _ := l.At(ctx, run, 0) // The recovery reports a run that cannot be read.
	if err := find(); err == nil && last.State == verdict.Open && last.Records.Exit != nil && last.Records.Exit.ToPublish {
		const message = "%s is %w: its output is yet to be published, so nothing was reverted; `fencepost attempt recover %s` publishes it, " +
			"and deletes the result to go back to, so first copy that from %s"
		return report.Report{}, fmt.Errorf(message, last.Name(), report.ErrUnresolved, run.ID, publisher.Publication.Previous)
	}
	meant := publisher.Epoch
	check := func(report.Report) error {
		if err := find(); err != nil || publisher.Epoch == meant {
			return err
		}
		return fmt.Errorf("%s has just published to %s, so nothing was reverted; look at that result first", publisher.Name(), publisher.Publication.Path)
	}
	err := chore{name: journal.ChoreRevert, use: &use, check: check, do: func(journal.Attempt) error {
		return publish.Publication{Workspace: publisher.Workspace.Path, Path: publisher.Publication.Path}.Revert()
	}}.run(ctx, l, run, how)
	return publisher, err
}

// Forget removes a settled run whole, and adds its attempts to what c lists as removed. It fails unless
// c can clear all of the run's workspaces.
func Forget(ctx context.Context, l ledger.Ledger, run journal.Run, how reconcile.Options, c *collect.Collector) error {
	var use journal.Use
	defer use.End()
	if err := ledger.Using(use.BeginAlone, run); err != nil {
		return err
	}
	last, err := l.At(ctx, run, 0)
	onlyHere := err == nil && last.State == "" && !storedir.IsMissing(run.Dir())
	if onlyHere { // It was only ever refused, or another host has forgotten it and this one still has its own records.
		err = forget(ctx, ledger.DirectoryOf(l.Journal()), run, &use, how, c)
	}
	if starts, _ := l.Memory(run).Starts(ctx); err == nil && (last.State != "" || starts.Refused > 0) {
		err = forget(ctx, l, run, &use, how, c)
	} else if err == nil && !onlyHere {
		err = report.NotFound(fmt.Sprintf("run %s has no attempt in %s", run.ID, l))
	}
	use.End() // Deleting the files can take long, and need not keep the id from being used again.
	if c.DryRun {
		return err
	}
	return cmp.Or(l.Journal().EmptyTrash(), err)
}

func forget(ctx context.Context, l ledger.Ledger, run journal.Run, use *journal.Use, how reconcile.Options, c *collect.Collector) error {
	var attempts []report.Report
	err := chore{name: journal.ChoreForget, use: use, removesRun: true, check: func(last report.Report) (err error) {
		if !c.IsOldEnough(last) {
			return collect.ErrTooRecent
		}
		if attempts, err = ledger.List(ctx, l, run.ID); err == nil {
			err = c.ClearRun(run)
		}
		if err == nil && c.DryRun {
			return errDryRun
		}
		return err
	}, do: func(own journal.Attempt) error { return l.Forget(ctx, own) }}.run(ctx, l, run, how)
	if err != nil && !errors.Is(err, errDryRun) {
		return err
	}
	c.Forgot(run.ID, attempts)
	return nil
}

var errDryRun = errors.New("nothing is to be changed")

// ForgetOld is Forget for each of c's runs whose last attempt is settled and old enough. It lists as kept
// those that cannot go.
func ForgetOld(ctx context.Context, l ledger.Ledger, how reconcile.Options, c *collect.Collector) error {
	attempts, err := ledger.List(ctx, l, c.RunIDs...)
	for i, last := range attempts {
		if i+1 < len(attempts) && attempts[i+1].RunID == last.RunID || !last.Settled() || !c.IsOldEnough(last) {
			continue
		}
		run, runErr := ledger.RunIn(l.Journal(), last.RunID)
		if runErr == nil {
			runErr = Forget(ctx, l, run, how, c)
		}
		switch {
		case errors.Is(runErr, collect.ErrTooRecent), errors.Is(runErr, report.ErrHeld):
		case errors.Is(runErr, collect.ErrKept), errors.Is(runErr, report.ErrUnresolved):
			c.Kept = append(c.Kept, collect.Entry{RunID: last.RunID, Epoch: last.Epoch, Reason: runErr.Error()})
		default:
			err = errors.Join(err, runErr)
		}
	}
	return err
}
