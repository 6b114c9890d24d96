package attempt

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/pin"
)

// dispose deals with the workspace of a fenced attempt. It returns nil if there
// never was one.
func dispose(records journal.Records, renumbered bool) (*journal.Disposal, error) {
	switch {
	case records.Workspace == nil:
		return leaveAlone(records, "it was never recorded")
	case renumbered:
		return leaveAlone(records, "device numbers changed in a reboot")
	}
	ref := records.Workspace.Ref
	d, err := attemptworkspace.Dispose(ref)
	return &journal.Disposal{State: string(d.State), Path: ref.Path(), Reason: d.Reason}, err
}

// leaveAlone quarantines whatever is at the path of an attempt's workspace.
func leaveAlone(records journal.Records, why string) (*journal.Disposal, error) {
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
		return &journal.Disposal{State: string(WorkspaceAbsent), Path: path}, nil
	case err != nil && !pin.Refused(err):
		return nil, err
	}
	return &journal.Disposal{State: string(WorkspaceQuarantined), Path: path, Reason: why}, nil
}
