package streams

import (
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	pollWriterGone    = unix.POLLRDHUP
	ioctlBytesWaiting = unix.TIOCINQ // also called FIONREAD
)

// watchReads returns a descriptor that has an event once anybody reads from the pipe fd, or
// -1. A socket will not do, since recv makes no event.
func watchReads(fd int) int {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFIFO {
		return -1
	}
	events, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return -1
	}
	if _, err := unix.InotifyAddWatch(events, "/proc/self/fd/"+strconv.Itoa(fd), unix.IN_ACCESS|unix.IN_ONESHOT); err != nil {
		_ = unix.Close(events)
		return -1
	}
	return events
}
