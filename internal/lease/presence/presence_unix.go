//go:build unix

package presence

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/storedir"
)

// A handle is a bare descriptor. The garbage collector could close an os.File, which would drop its
// lock and make this process look dead.
type handle = int

func openFlags(path string, flags int) (handle, error) {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

func create(path string) (handle, error) {
	return openFlags(path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
}

func open(path string) (handle, error) { return openFlags(path, unix.O_RDONLY) }

func closeHandle(fd handle) { _ = unix.Close(fd) }

func tryLock(fd handle, exclusive bool) (bool, error) {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	err := unix.Flock(fd, how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, err
}

// deviceOf returns the number of a file's device as text, or "".
func deviceOf(fd handle) string {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil {
		return ""
	}
	return fmt.Sprintln(st.Dev)
}

func recordDevice(fd handle) error {
	_, err := unix.Write(fd, []byte(deviceOf(fd)))
	return err
}

// onOtherDevice reports whether the file was locked on another device than the one it is seen on
// here. The first release recorded no device, so an empty file counts as on this one.
func onOtherDevice(fd handle) bool {
	var recorded [32]byte
	n, err := unix.Read(fd, recorded[:])
	return err != nil || n > 0 && string(recorded[:n]) != deviceOf(fd)
}

// A Waker wakes one waiter sooner than its next look at the log. Nothing but
// speed depends on it. Here it is a named pipe.
type Waker struct {
	ID   uint64
	path string
	fd   int
}

// NewWaker creates a Waker.
func (d Dir) NewWaker() (*Waker, error) {
	if err := storedir.EnsureSubdir(string(d)); err != nil {
		return nil, err
	}
	w := &Waker{ID: NewID()}
	w.path = d.path(w.ID) + wakerSuffix
	if err := unix.Mkfifo(w.path, 0o600); err != nil {
		return nil, &fs.PathError{Op: "mkfifo", Path: w.path, Err: err}
	}
	storedir.Share(w.path)
	// Open for writing too, so that the pipe never reads as closed.
	var err error
	if w.fd, err = openFlags(w.path, unix.O_RDWR); err != nil {
		_ = os.Remove(w.path)
		return nil, err
	}
	return w, nil
}

// Abandoned reports whether a waker is there and nobody listens to it any more.
func (d Dir) Abandoned(id uint64) bool {
	fd, err := openFlags(d.path(id)+wakerSuffix, unix.O_WRONLY)
	if err == nil {
		closeHandle(fd)
	}
	return errors.Is(err, unix.ENXIO)
}

// Wake wakes the waiter on a waker of any process. It never blocks.
func (d Dir) Wake(id uint64) error {
	fd, err := openFlags(d.path(id)+wakerSuffix, unix.O_WRONLY|unix.O_APPEND)
	if err != nil {
		return err
	}
	defer closeHandle(fd)
	_, err = unix.Write(fd, []byte{0})
	return err
}

// Wake wakes the waker's own waiter, even if the waker's file is gone.
func (w *Waker) Wake() { _, _ = unix.Write(w.fd, []byte{0}) }

// Wait blocks for at most d, and reports whether the waiter was woken.
func (w *Waker) Wait(d time.Duration) bool {
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(w.fd), Events: unix.POLLIN}}, max(int((d+time.Millisecond-1)/time.Millisecond), 0))
	var wakeUps [512]byte
	n, _ := unix.Read(w.fd, wakeUps[:])
	return n > 0
}

// Close removes the waker.
func (w *Waker) Close() {
	_ = os.Remove(w.path)
	closeHandle(w.fd)
}
