//go:build unix

package publish

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/internal/pin"
)

// WasStaged reports whether the workspace has a staging directory, and so may keep a result.
func (p Publication) WasStaged() bool {
	_, err := os.Lstat(p.staging())
	return err == nil
}

// DropPrevious deletes the result that the publication replaced, and nothing else of the
// workspace. Call it only once the output is on record as published. It is safe to repeat.
func (p Publication) DropPrevious() error {
	workspace, err := pin.OpenDir(p.Workspace)
	if err != nil {
		return err
	}
	defer func() { _ = workspace.Close() }()
	// A directory loses its name first, so that half of one never passes for the old result.
	if kept, err := describe(p.kept()); err == nil && kept.kind == directory {
		if err = rename(p.kept(), filepath.Join(p.staging(), droppedName)); err == nil {
			err = syncOne(p.staging())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return pin.RemoveTree(int(workspace.Fd()), filepath.Base(p.staging()), nil)
}
