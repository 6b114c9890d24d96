package streams

import "golang.org/x/sys/unix"

const (
	pollWriterGone    = unix.POLLHUP
	ioctlBytesWaiting = 0x4004667f // FIONREAD
)

// watchReads returns -1: macOS has no event for a read from a pipe.
func watchReads(int) int { return -1 }
