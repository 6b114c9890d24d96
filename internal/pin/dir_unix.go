//go:build unix

package pin

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// CheckDir refuses a directory unless its path is canonical, this user owns it,
// and no other user can write to it. The error says what to change.
func CheckDir(path string) error {
	_, err := statTrusted(path)
	return err
}

// MakePrivate closes a directory of this user's to all others again, as after `chmod -R g+w` or
// Kubernetes' fsGroup. It is for directories that were made private. It leaves anything else
// alone, for CheckDir to refuse.
func MakePrivate(path string) {
	info, err := Lstat(path)
	if err == nil && info.mode&unix.S_IFMT == unix.S_IFDIR && info.ours() && info.mode&0o722 != 0o700 {
		_ = unix.Chmod(path, 0o700)
	}
}

// OpenDir opens a directory that passes CheckDir, for use with the *at calls.
func OpenDir(path string) (*os.File, error) {
	checked, err := statTrusted(path)
	if err != nil {
		return nil, err
	}
	return openSame(path, checked.ID)
}

func openSame(path string, checked ID) (*os.File, error) {
	fd, err := Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), path)
	opened, err := Fstat(fd)
	if err == nil && opened.ID != checked {
		err = refuse("directory %q was replaced while it was being opened", path)
	}
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}

func statTrusted(path string) (Info, error) {
	if !filepath.IsAbs(path) || filepath.Clean(path) != path {
		return Info{}, refuse("directory %q must be given as an absolute, clean path", path)
	}
	info, err := walk(path)
	if err != nil {
		return Info{}, err
	}
	if !info.ours() {
		return Info{}, refuse("directory %q belongs to user %d, not to user %d; run as its owner or use a directory of your own", path, info.uid, os.Geteuid())
	}
	if info.mode&0o022 != 0 {
		return Info{}, refuse("other users can write to directory %q (mode %04o); use a private directory, or chmod go-w this one", path, info.mode&0o7777)
	}
	return info, nil
}

// walk describes a directory, unless some part of its path is not one.
func walk(path string) (Info, error) {
	var info Info
	for end := 1; end <= len(path); end++ {
		if end < len(path) && path[end] != '/' {
			continue
		}
		var err error
		if info, err = Lstat(path[:end]); err != nil {
			return Info{}, err
		}
		switch info.mode & unix.S_IFMT {
		case unix.S_IFDIR:
		case unix.S_IFLNK:
			return Info{}, refuse("%q is a symbolic link; use the path that realpath prints", path[:end])
		default:
			return Info{}, refuse("%q is not a directory", path[:end])
		}
	}
	return info, nil
}

// SameMount reports whether a file can be renamed from one directory to the other. Both
// the mount and the device must agree: a btrfs subvolume has its parent's mount.
func SameMount(dirA, dirB string) (bool, error) {
	var fds [2]int
	var devices [2]uint64
	for i, dir := range []string{dirA, dirB} {
		fd, err := Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
		if err != nil {
			return false, err
		}
		defer func() { _ = unix.Close(fd) }()
		info, err := Fstat(fd)
		if err != nil {
			return false, err
		}
		fds[i], devices[i] = fd, info.Dev
	}
	err := checkSameMount(fds[0], fds[1])
	if errors.Is(err, errMount) {
		return false, nil
	}
	return err == nil && devices[0] == devices[1], err
}

// checkSameMount returns errMount unless two open files are on one mount.
func checkSameMount(parent, child int) error {
	above, aboveErr := mountOf(parent)
	below, belowErr := mountOf(child)
	if err := errors.Join(aboveErr, belowErr); err != nil || above == below {
		return err
	}
	return errMount
}
