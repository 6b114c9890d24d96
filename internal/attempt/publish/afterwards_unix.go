//go:build unix

package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// This file has what may be done once a publication is over, and that is on record.

// DropOutput deletes an output that was not published, and nothing else of the workspace, which must be
// the pinned one. refusal is the text of the Outcome's, if there was one. It is safe to repeat.
func (p Publication) DropOutput(pinned pin.ID, refusal string) error {
	workspace, err := pin.OpenDir(p.Workspace)
	if err != nil {
		return err
	}
	defer func() { _ = workspace.Close() }()
	fd := int(workspace.Fd())
	if info, err := pin.Fstat(fd); err != nil || info.ID != pinned {
		return errors.Join(err, fmt.Errorf("%s is no longer the attempt's workspace", p.Workspace))
	}
	names := []string{filepath.Base(p.Path)}
	// After that refusal the output may have been swapped in, and the staging directory have the old result.
	if refusal != errElsewhere.Error() {
		names = append(names, filepath.Base(p.staging()))
	}
	for _, name := range names {
		if err := unix.Unlinkat(fd, name, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			if err := pin.RemoveTree(fd, name, nil); err != nil {
				return err
			}
		}
	}
	return p.removeDrafts()
}

// HasOnlyResults reports whether the workspace has nothing but the output, or the result that it replaced.
func (p Publication) HasOnlyResults() bool {
	entries, err := os.ReadDir(p.Workspace)
	return err == nil && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() != filepath.Base(p.Path) && e.Name() != filepath.Base(p.staging())
	})
}

// Revert swaps the result that was replaced with what is at the path now, durably. No other
// publication to the path may be under way.
func (p Publication) Revert() error {
	if err := pin.CheckDir(p.staging()); err != nil {
		return err
	}
	now, err := inspect(p.Path)
	switch {
	case err != nil:
		return fmt.Errorf("cannot put a result at %s: %w", p.Path, err)
	case now == nil:
		err = explain("rename the old result", renameNew(p.kept(), p.Path))
	default:
		err = explain("swap the old result with the new", swap(p.kept(), p.Path))
	}
	if err != nil {
		return err
	}
	return errors.Join(dirsync.Sync(filepath.Dir(p.Path)), dirsync.Sync(p.staging()))
}
