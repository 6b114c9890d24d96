package attemptfence

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

const setGuardLock, getGuardLock = unix.F_OFD_SETLK, unix.F_OFD_GETLK

// hasGuard is false only on a kernel that does not know the guard's kind of lock, such as an
// older gVisor. SQLite's lock is then the only one. A file system that has no such locks
// fails each call.
func hasGuard(int) bool { return kernelHasGuard() }

var kernelHasGuard = sync.OnceValue(func() bool {
	root, err := unix.Open("/", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer func() { _ = unix.Close(root) }()
	return !errors.Is(fcntlLock(root, getGuardLock, span(unix.F_RDLCK, gateByte, gateByte)), unix.EINVAL)
})
