//go:build unix

package publish

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// staging returns the path of the staging directory. Its name ends like the workspace's, in a
// random string, so that it cannot clash with a file of the command's.
func (p Publication) staging() string {
	return filepath.Join(p.Workspace, "publish"+filepath.Ext(p.Workspace))
}

// These are the names in the staging directory, and a stored format. Only the first two can be reserved.
const (
	stagedName     = "output"
	reservedPrefix = "seized-"
	keptName       = "kept"    // the result that was replaced, or an output that was not published
	droppedName    = "dropped" // a result that is being deleted
)

// Stage moves the output to the staging directory, and makes all of it durable there. Call
// it once nothing can write to the output. It is safe to repeat, but fails once Complete
// has begun.
func (p Publication) Stage() (ID, error) {
	if err := pin.CheckDir(p.Workspace); err != nil {
		return ID{}, err
	}
	// A command that ran as another user could have put a link under that name, to aim our renames.
	if err := pin.CheckDir(p.staging()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return ID{}, err
	}
	staged := filepath.Join(p.staging(), stagedName)
	if err := p.moveOutput(staged); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return ID{}, err
	}
	output, err := describe(staged)
	if errors.Is(err, fs.ErrNotExist) {
		return ID{}, ErrNoOutput
	} else if err != nil {
		return ID{}, err
	}
	if err := dirsync.SyncTree(staged); err != nil {
		return ID{}, fmt.Errorf("the output cannot be synced: %w", err)
	}
	return output.ID, errors.Join(dirsync.Sync(p.staging()), dirsync.Sync(p.Workspace))
}

func (p Publication) moveOutput(staged string) error {
	output, err := describe(p.Output())
	if err != nil {
		return err
	} else if output.kind != regularFile && output.kind != directory {
		return fmt.Errorf("the output is %s, and must be a file or a directory", output.kind)
	}
	if err := p.unshare(); err != nil {
		return err
	}
	if err := os.Mkdir(p.staging(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A default access list that is meant for files leaves a directory closed even to its owner.
	if unix.Access(p.staging(), unix.R_OK|unix.W_OK|unix.X_OK) != nil {
		if err := os.Chmod(p.staging(), 0o700); err != nil {
			return err
		}
	}
	return explain("move the output", rename(p.Output(), staged))
}

func open(path string) (*os.File, error) {
	fd, err := pin.Open(path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// rename is not os.Rename, which looks at its target first and refuses a directory.
func rename(from, to string) error { return pin.Retry(func() error { return unix.Rename(from, to) }) }

// explain adds to the error of a rename or a swap what it usually means.
func explain(op string, err error) error {
	var hint string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EBUSY):
		hint = "; a mount point cannot be moved"
	case errors.Is(err, unix.EXDEV):
		hint = "; the workspace must be on the same mount, and an overlay cannot move a directory of its image"
	case isUnsupported(err):
		hint = "; this file system may be unable to swap directories"
	case errors.Is(err, unix.EACCES):
		hint = "; a directory can be moved only if it is writable itself"
	}
	return fmt.Errorf("%s: %w%s", op, err, hint)
}

// isUnsupported is true of what a file system answers to a kind of rename that it lacks.
func isUnsupported(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported)
}
