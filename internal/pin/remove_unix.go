//go:build unix

package pin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	errNotPinned refusal = "it is not the directory that was recorded"
	errMount     refusal = "it is a mount point"
)

// Delete durably removes the directory at path, whose parent must pass CheckDir. If it is the
// pinned one, all in it goes too. With no pin it goes only if it is empty.
func Delete(path string, pinned *ID) error {
	parent, err := OpenDir(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()
	if pinned == nil {
		err = removeEmpty(int(parent.Fd()), filepath.Base(path))
	} else {
		err = RemoveTree(int(parent.Fd()), filepath.Base(path), pinned)
	}
	if err != nil {
		return err
	}
	return parent.Sync()
}

// SetOwner gives the pinned directory at path to a user, and closes it to all others.
func SetOwner(path string, pinned ID, uid int) error {
	dir, err := openSame(path, pinned)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if err := dir.Chown(uid, -1); err != nil {
		return err
	}
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	return dir.Chmod(info.Mode()&fs.ModeSetgid | 0o700)
}

// RemoveTree deletes the directory name in parent, and all in it: the only recursive
// deletion in Fencepost. Every step is relative to a descriptor that descends from that
// directory, through no link and no mount. Unless pinned is nil, it must be that inode.
func RemoveTree(parent int, name string, pinned *ID) error {
	fd, err := openToRemove(parent, name, pinned)
	if errors.Is(err, fs.ErrNotExist) { // a rival was quicker
		return nil
	} else if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer func() { _ = dir.Close() }()
	entries, err := dir.ReadDir(0)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = RemoveTree(fd, entry.Name(), nil)
		} else if err = unix.Unlinkat(fd, entry.Name(), 0); errors.Is(err, unix.EBUSY) {
			err = errMount
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return removeEmpty(parent, name)
}

func openToRemove(parent int, name string, pinned *ID) (int, error) {
	fd, err := OpenAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	info, err := Fstat(fd)
	if err == nil && pinned != nil && info.ID != *pinned {
		err = errNotPinned
	}
	if err == nil {
		err = checkSameMount(parent, fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	// Build tools leave read-only directories, as Go's module cache does.
	if unix.Faccessat(fd, ".", unix.W_OK|unix.X_OK, 0) != nil {
		_ = unix.Fchmod(fd, 0o700)
	}
	return fd, nil
}

// removeEmpty deletes the directory name in parent, if it is there and empty.
func removeEmpty(parent int, name string) error {
	if err := unix.Unlinkat(parent, name, unix.AT_REMOVEDIR); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
