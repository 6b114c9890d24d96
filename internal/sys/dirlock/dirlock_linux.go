// Package dirlock locks single bytes of directories, by which a process shows others that it is at work.
//
// Such a lock needs no room, can be seen from another container, and ends with its descriptor. Nobody
// else has a reason to take one, and flock(2) does not see it. A directory takes only shared locks, so
// they keep nobody out. Only Linux has them.
package dirlock

import (
	"sync"

	"golang.org/x/sys/unix"
)

// Supported says that this system has such locks.
const Supported = true

// Hold locks a byte, if it can, until release is called or this process ends. release may be called again.
func Hold(dir string, at int64) (release func()) {
	fd, err := unix.Open(dir, openFlags, 0)
	if err != nil {
		return func() {}
	}
	_ = Lock(uintptr(fd), at, 1)
	return sync.OnceFunc(func() { _ = unix.Close(fd) })
}

// IsHeld reports whether a lock on a byte is seen. It takes none.
func IsHeld(dir string, at int64) bool {
	fd, err := unix.Open(dir, openFlags, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	held, _ := OthersHold(uintptr(fd), at)
	return held
}

const openFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// Lock locks some bytes of an open directory, until that is closed.
func Lock(fd uintptr, first, count int64) error {
	return unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: first, Len: count})
}

// OthersHold reports whether a byte of an open directory is locked through any other descriptor.
func OthersHold(fd uintptr, at int64) (bool, error) {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1}
	err := unix.FcntlFlock(fd, unix.F_OFD_GETLK, &lock)
	return err == nil && lock.Type != unix.F_UNLCK, err
}
