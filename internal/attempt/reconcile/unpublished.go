package reconcile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/storedir"
)

// DropUnpublished deletes the outputs for a path that a run's attempts have left under a workspace root. All
// generated ids count as one run here.
func DropUnpublished(run journal.Run, root, path string) error {
	// A run may have thousands of attempts, but few that still have a workspace.
	workspaces, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, workspace := range workspaces {
		runID, epoch := attemptid.SplitWorkspaceName(workspace.Name())
		p := publish.Publication{Workspace: filepath.Join(root, workspace.Name()), Path: path}
		if runID != run.ID && (!journal.IsGenerated(runID) || !journal.IsGenerated(run.ID)) || storedir.IsMissing(p.Output()) && !p.WasStaged() {
			continue
		}
		r := report.Read(run.Journal().Run(runID).Attempt(epoch))
		if r.Publication != nil && r.Publication.Path == path && r.Workspace != nil && r.Workspace.Path == p.Workspace {
			err = errors.Join(err, DropOutput(r))
		}
	}
	return err
}

// DropOutput deletes the output of an attempt that is proven to be over, and has not published it. The
// command's other files stay. So does all that a release made which promised to keep it until a purge.
func DropOutput(r report.Report) error {
	if !r.Settled() || r.State == verdict.Abandoned || r.Publication == nil || r.Publication.Published || r.About.Keep == 0 || r.IsCopy() ||
		r.Records.Workspace == nil || r.Workspace == nil || r.Workspace.State != report.WorkspaceQuarantined {
		return nil
	}
	// Nothing is deleted on a proof that a power failure could take back.
	err := r.Attempt.Sync()
	if err == nil {
		err = publicationOf(r).DropOutput(*r.WorkspacePin(), r.Refusal)
	}
	if err == nil {
		err = disposeLate(r)
	}
	if errors.Is(err, fs.ErrNotExist) { // A rival or a purge was quicker.
		return nil
	}
	return err
}

// disposeLate removes a settled attempt's workspace if that has become empty, and records it.
func disposeLate(r report.Report) error {
	disposal, err := attemptworkspace.Dispose(r.Records.Workspace.Ref)
	if err != nil || disposal.State == attemptworkspace.Quarantined { // The command's other files stay.
		return err
	}
	// The record only tells reports that the workspace is gone.
	if err := r.Attempt.Publish(journal.Purged{}); !errors.Is(err, journal.ErrTaken) && !journal.IsFull(err) {
		return err
	}
	return nil
}

// HasOnlyResults reports whether an attempt's workspace has nothing but its output, or the result that this replaced.
func HasOnlyResults(r report.Report) bool {
	return r.Publication != nil && r.Records.Workspace != nil && publicationOf(r).HasOnlyResults()
}
