//go:build unix

package staged

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/dirsync"
	"github.com/fencepost/fencepost/internal/sys/fileaccess"
)

var errMountPoint = errors.New("it is a mount point, as a bind-mounted file is, and so cannot be replaced; mount its directory instead")

// A dir is a directory pinned by a descriptor.
type dir struct {
	fd   int
	path string
}

func (d dir) fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: filepath.Join(d.path, name), Err: err}
}

func (d dir) open(name string, flags int, mode uint32) (int, error) {
	for {
		fd, err := unix.Openat(d.fd, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, mode)
		if !errors.Is(err, unix.EINTR) {
			return fd, d.fail("open", name, err)
		}
	}
}

func openVolume(path string) (dir, error) { return dir{fd: unix.AT_FDCWD}.child(path) }

func (d dir) child(name string) (dir, error) {
	fd, err := d.open(name, searchOnly|unix.O_DIRECTORY, 0)
	return dir{fd, filepath.Join(d.path, name)}, err
}

// replaces reports whether there is a file of that name, and refuses anything else.
func (d dir) replaces(name string, old *unix.Stat_t) (bool, error) {
	if name == "" {
		return false, nil
	}
	switch err := unix.Fstatat(d.fd, name, old, unix.AT_SYMLINK_NOFOLLOW); {
	case errors.Is(err, unix.ENOENT):
		return false, nil
	case err != nil:
		return false, d.fail("stat", name, err)
	case old.Mode&unix.S_IFMT != unix.S_IFREG:
		return false, ErrNotRegular
	}
	return true, nil
}

// createTemp creates a file. If it is to replace the one named like, it is private
// until copyAccess.
func (d dir) createTemp(name, like string) (*os.File, error) {
	replaces, err := d.replaces(like, new(unix.Stat_t))
	if err != nil {
		return nil, err
	}
	mode := uint32(0o666)
	if replaces {
		if d.isMountPoint(like) {
			return nil, errMountPoint
		}
		mode = 0o600
	}
	fd, err := d.openTemp(name, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), filepath.Join(d.path, name)), nil
}

func (d dir) openNamed(name string, mode uint32) (int, error) {
	return d.open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
}

func (d dir) openToRead(name string) (*os.File, error) {
	fd, err := d.open(name, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), filepath.Join(d.path, name)), nil
}

func (d dir) mkdir(name string) error { return d.fail("mkdir", name, unix.Mkdirat(d.fd, name, 0o777)) }
func (d dir) rmdir(name string)       { _ = unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR) }
func (d dir) unlink(name string)      { _ = unix.Unlinkat(d.fd, name, 0) }
func (d dir) close()                  { _ = unix.Close(d.fd) }

func (d dir) renameHere(through *permit, from, name string) error {
	start, from := through.source(from)
	err := unix.Renameat(start, from, d.fd, name)
	if isMissing(err) {
		return ErrRevoked
	}
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%w (%w)", errMountPoint, err)
	}
	return d.fail("rename onto", name, err)
}

func (d dir) sync() error { return dirsync.SyncAt(d.fd, ".", d.path) }

func isMissing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

func remove(path string) error {
	err := unix.Unlink(path)
	if err == nil || isMissing(err) {
		return nil
	}
	// A read-only volume refuses before it looks.
	if _, statErr := os.Lstat(path); isMissing(statErr) {
		return nil
	}
	return err
}

func inodeOf(path string) (uint64, error) {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return st.Ino, dir{}.fail("stat", path, err)
}

// IsReadOnly reports whether the file at path is marked read-only, or is not this
// user's to write in place.
func IsReadOnly(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.Mode()&0o222 == 0 || errors.Is(unix.Access(path, unix.W_OK), unix.EACCES))
}

// copyAccess gives f the access of the file that it replaces, if there is one.
func (d dir) copyAccess(name string, f *os.File) (ownerChanged bool, _ error) {
	var old, own unix.Stat_t
	if replaces, err := d.replaces(name, &old); !replaces {
		return false, err
	}
	access, err := fileaccess.Read(d.fd, filepath.Join(d.path, name), &old)
	if err == nil {
		err = access.Apply(f)
	}
	if err == nil {
		err = d.fail("stat", name, unix.Fstat(int(f.Fd()), &own))
	}
	return own.Uid != old.Uid, err
}
