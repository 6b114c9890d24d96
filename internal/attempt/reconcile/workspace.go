package reconcile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/pin"
)

// reclaimWorkspace takes a workspace back from the other user that its command ran as.
func reclaimWorkspace(records journal.Records) error {
	if records.Workspace == nil || records.Setup().User == nil {
		return nil
	}
	ref := records.Workspace.Ref
	err := pin.SetOwner(ref.Path(), pin.ID{Dev: ref.Dev(), Ino: ref.Ino()}, os.Geteuid())
	if pin.Refused(err) { // It is gone or replaced, which the disposal will record.
		return nil
	}
	return err
}

// disposeOfWorkspace removes the workspace of an attempt that is over, if it is empty. It
// returns nil if there never was one.
func disposeOfWorkspace(records journal.Records) (*journal.Disposal, error) {
	if records.Workspace == nil {
		return leaveWorkspace(records, "it was never recorded")
	}
	ref := records.Workspace.Ref
	d, err := attemptworkspace.Dispose(ref)
	return &journal.Disposal{State: string(d.State), Path: ref.Path(), Reason: d.Reason}, err
}

// leaveWorkspace quarantines whatever is at the path of an attempt's workspace.
func leaveWorkspace(records journal.Records, why string) (*journal.Disposal, error) {
	setup := records.Setup()
	if setup == nil {
		return nil, nil
	}
	owner := setup.Fence.Owner()
	path := filepath.Join(setup.WorkspaceRoot, attemptid.WorkspaceName(owner.RunID, owner.Epoch, setup.Fence.Nonce()))
	_, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && records.Workspace == nil:
		return nil, nil
	case errors.Is(err, fs.ErrNotExist):
		return &journal.Disposal{State: report.WorkspaceAbsent, Path: path}, nil
	case err != nil && !pin.Refused(err):
		return nil, err
	}
	return &journal.Disposal{State: report.WorkspaceQuarantined, Path: path, Reason: why}, nil
}

// Explain gives an unresolved report of a run a reason that names the remedy, where one is known.
func Explain(run journal.Run, r report.Report) report.Report {
	if r.State != verdict.Unresolved {
		return r
	} else if foreign := run.CheckOwner(); foreign != nil {
		return r.Unresolved(foreign)
	}
	j := run.Journal()
	if !journal.IsFull(r.Failure) && !journal.VolumeIsFull(j.Store()) {
		return r
	}

	// The disk is full. Name the workspace that takes the most of it.
	var paths []string
	if r.Workspace != nil {
		paths = append(paths, r.Workspace.Path)
	}
	entries, _ := os.ReadDir(j.Workspaces())
	for _, entry := range entries {
		paths = append(paths, filepath.Join(j.Workspaces(), entry.Name()))
	}
	advice, most, deadline := "", int64(0), time.Now().Add(2*time.Second)
	for _, path := range paths {
		if size := sizeOnVolume(path, j.Store(), deadline); size > most {
			advice, most = fmt.Sprintf(", and the workspace %s holds %d KiB of it", path, size>>10), size
		}
	}
	return r.Unresolved(fmt.Errorf("%w; the disk is full%s", r.Failure, advice))
}
