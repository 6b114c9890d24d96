package attempt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
)

// dropOlderResults follows a publication that has kept the result that it replaced. It deletes
// those that the run's earlier attempts kept of the same path, or each night would add one.
// Generated ids count as one run here. What a crash leaves, the next publication finds.
func (c call) dropOlderResults(a journal.Attempt, newest journal.Records) {
	root := newest.Setup().WorkspaceRoot
	// A run may have thousands of attempts, but few that still have a workspace.
	workspaces, err := os.ReadDir(root)
	for _, workspace := range workspaces {
		path := filepath.Join(root, workspace.Name())
		runID, epoch := attemptOfWorkspace(workspace.Name())
		related := runID == a.RunID && epoch < a.Epoch || runID != a.RunID && isFresh(runID) && isFresh(a.RunID)
		if related && (publish.Publication{Workspace: path}).WasStaged() {
			older := c.journal.Run(runID).Attempt(epoch)
			if dropErr := dropResult(older, path, newest, runID == a.RunID); !errors.Is(dropErr, fs.ErrNotExist) { // as after a purge
				err = errors.Join(err, dropErr)
			}
		}
	}
	if err != nil {
		c.Warn(fmt.Sprintf("an older copy of %s cannot be deleted: %v", newest.Setup().Publish.Path, err))
	}
}

// attemptOfWorkspace takes apart a name of the form RUN.EPOCH.NONCE.
func attemptOfWorkspace(name string) (runID string, epoch int) {
	name = strings.TrimSuffix(name, filepath.Ext(name))
	epoch, _ = strconv.Atoi(strings.TrimPrefix(filepath.Ext(name), "."))
	return strings.TrimSuffix(name, filepath.Ext(name)), epoch
}

// dropResult deletes the result that a keeps in that workspace, if newest has superseded it.
func dropResult(a journal.Attempt, workspace string, newest journal.Records, sameRun bool) error {
	records, r := read(a)
	if !r.publishedTo(newest.Setup().Publish.Path) || records.Workspace == nil || records.Workspace.Ref.Path() != workspace || isCopy(a, records.Setup()) {
		return nil
	}
	// Without a stamp it is an earlier release's, which promised to keep it until a purge.
	if records.Setup().Publish.Stamp == "" || !sameRun && !records.Proof.Publication.At.Before(newest.Proof.Publication.At) {
		return nil
	}
	// Nothing is deleted on a proof that a power failure could take back.
	if err := a.Sync(); err != nil {
		return err
	}
	if err := publicationOf(records).DropPrevious(); err != nil {
		return err
	}
	disposal, err := attemptworkspace.Dispose(records.Workspace.Ref)
	if err != nil || disposal.State == attemptworkspace.Quarantined { // the command's other files stay
		return err
	}
	if err := a.Publish(journal.Purged{}); !errors.Is(err, journal.ErrTaken) {
		return err
	}
	return nil
}
