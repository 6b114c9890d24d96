//go:build unix

package leaselog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// An identity tells files apart. It is not reused while the file is open.
type identity struct{ dev, ino uint64 }

type osFile struct {
	*os.File
	fd       int
	id       identity
	readOnly error // why the file could not be opened for writing
}

// open bypasses os.OpenFile, which would start the poller for nothing.
func open(path string, flags int) (int, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0)
		if err == nil {
			return fd, nil
		}
		if !errors.Is(err, unix.EINTR) {
			return 0, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func openDir(path string) (*os.File, error) {
	fd, err := open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func openSegment(path string) (File, error) {
	var f osFile
	var err error
	f.fd, err = open(path, unix.O_RDWR|unix.O_APPEND|unix.O_NOFOLLOW)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) {
		f.readOnly = err
		f.fd, err = open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK)
	}
	if err != nil {
		return nil, err
	}
	f.File = os.NewFile(uintptr(f.fd), path)
	var st unix.Stat_t
	if err = unix.Fstat(f.fd, &st); err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		err = errors.New("not a regular file")
	}
	if err != nil {
		_ = f.Close()
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	f.id = identityOf(&st)
	return &f, nil
}

func identityOf(st *unix.Stat_t) identity {
	return identity{uint64(st.Dev), st.Ino} //nolint:unconvert,nolintlint // Dev is narrower on macOS.
}

// Append avoids os.File.Write, which would finish a short write with a second
// one, possibly after another process's record.
func (f *osFile) Append(frame []byte) error {
	if f.readOnly != nil {
		return f.readOnly
	}
	unlock := orderAppend(f.fd)
	defer unlock()
	n, err := unix.Write(f.fd, frame)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Write(f.fd, frame)
	}
	if err == nil && n < len(frame) {
		err = fmt.Errorf("%w; the disk may be full", io.ErrShortWrite)
	}
	if err != nil {
		return &fs.PathError{Op: "append to", Path: f.Name(), Err: err}
	}
	return nil
}

// Stat usually takes one system call. It needs a second only if the path no longer leads to the
// file.
func (f *osFile) Stat() (int64, bool, error) {
	id, size, err := statPath(f.Name())
	if err == nil && id == f.id {
		return size, true, nil
	}
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		return 0, false, &fs.PathError{Op: "stat", Path: f.Name(), Err: err}
	}
	info, err := f.File.Stat()
	if err != nil {
		return 0, false, err
	}
	return info.Size(), false, nil
}

func plainStat(path string) (identity, int64, error) {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	return identityOf(&st), st.Size, err
}
