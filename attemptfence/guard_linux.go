package attemptfence

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// SQLite's locks belong to the process, and closing any descriptor of the file
// drops them all. The guard is a second lock, which belongs to our own open file
// description and so survives that:
//
//	          pending  reserved  shared (510 bytes)  gate
//	SQLite    x        x         x
//	holder                       read                read
//	fencer                                           write
//
// A holder's guard covers the shared range to keep outside writers out as well.
// A fencer's must not, or it would block its own connection.
const (
	pendingByte = 0x40000000
	sharedFirst = pendingByte + 2
	gateByte    = sharedFirst + 510
)

const haveGuard = true

func span(kind int16, first, last int64) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Whence: io.SeekStart, Start: first, Len: last - first + 1}
}

func fcntlLock(fd, cmd int, lock *unix.Flock_t) error {
	return os.NewSyscallError("fcntl", pin.Retry(func() error { return unix.FcntlFlock(uintptr(fd), cmd, lock) }))
}

// lockGuard returns errContended if somebody else's lock is in the way.
func lockGuard(fd int, r role) error {
	lock := span(unix.F_RDLCK, sharedFirst, gateByte)
	if r == fencer {
		lock = span(unix.F_WRLCK, gateByte, gateByte)
	}
	err := fcntlLock(fd, unix.F_OFD_SETLK, lock)
	if errors.Is(err, unix.EAGAIN) {
		return errContended
	}
	return err
}

// unlockGuard must precede the close. A child that another goroutine has forked
// shares the description until it calls exec, and would keep the lock till then.
func unlockGuard(fd int) error {
	return fcntlLock(fd, unix.F_OFD_SETLK, span(unix.F_UNLCK, sharedFirst, gateByte))
}

// rivalVisible reports whether somebody has a lock that would make SQLite refuse r.
func rivalVisible(fd int, r role) (bool, error) {
	lock := span(unix.F_RDLCK, pendingByte, gateByte)
	if r == fencer {
		lock.Type = unix.F_WRLCK
	}
	err := fcntlLock(fd, unix.F_OFD_GETLK, lock)
	return lock.Type != unix.F_UNLCK, err
}
