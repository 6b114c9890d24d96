package collect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/storedir"
)

// These are the reasons why a settled run is not forgotten.
var (
	ErrTooRecent = errors.New("it has had an attempt since the cutoff")
	ErrKept      = errors.New("not forgotten")
)

// IsOldEnough reports whether a settled attempt had ended by the cutoff, or there is none.
func (c *Collector) IsOldEnough(r report.Report) bool {
	ended := r.EndedAt
	if r.Records.Proof != nil || r.Records.Abandoned != nil {
		ended = r.Records.SettledAt()
	} else if ended.IsZero() {
		ended = r.About.StartedAt
	}
	return c.Cutoff.IsZero() || !ended.After(c.Cutoff)
}

// ClearRun deletes what a run's attempts on this host keep outside the journal: the result that it last
// replaced, outputs that were not published and, with Purge, all else in its workspaces. If that would
// not leave the run free to go, it deletes nothing, and the error matches ErrKept.
func (c *Collector) ClearRun(run journal.Run) error {
	epochs, err := run.Epochs()
	if err != nil {
		return err
	}
	var attempts []report.Report
	for _, epoch := range epochs {
		r := report.Read(run.Attempt(epoch))
		if r.State == verdict.Open && !c.DryRun { // Its controller was overtaken, and died.
			r = reconcile.Try(context.Background(), r.Attempt, reconcile.Options{Strict: true, Shared: true})
		}
		hasWorkspace := r.Workspace != nil && r.Workspace.State != report.WorkspaceRemoved && !r.IsCopy() && !storedir.IsMissing(r.Workspace.Path)
		switch {
		case r.Gone():
			continue
		case !r.Settled():
			return fmt.Errorf("run %s is %w: epoch %d is %s", run.ID, ErrKept, epoch, r.State)
		case hasWorkspace && r.State == verdict.Abandoned:
			return fmt.Errorf("run %s is %w: nothing proves that the workspace %s is unused; delete that yourself", run.ID, ErrKept, r.Workspace.Path)
		case hasWorkspace && !c.Purge && !reconcile.HasOnlyResults(r):
			return fmt.Errorf("run %s is %w: the workspace %s has files that its command left; take what you need, and add --purge", run.ID, ErrKept, r.Workspace.Path)
		}
		attempts = append(attempts, r)
	}
	purger := New(Options{Cutoff: time.Now().Add(time.Hour), Purge: true, DryRun: c.DryRun})
	defer func() { c.Purged = append(c.Purged, purger.Purged...) }()
	for _, r := range attempts {
		if _, err := purger.clear(r); err != nil {
			return err
		} else if len(purger.Kept) > 0 {
			return fmt.Errorf("run %s is %w: %s: %s", run.ID, ErrKept, purger.Kept[0].Path, purger.Kept[0].Reason)
		}
	}
	return nil
}

// Forgot lists a run as forgotten, and its attempts as removed.
func (c *Collector) Forgot(runID string, attempts []report.Report) {
	c.Forgotten = slices.Compact(append(c.Forgotten, runID))
	for _, r := range attempts {
		c.listRemoved(runID, r.Epoch)
	}
}
