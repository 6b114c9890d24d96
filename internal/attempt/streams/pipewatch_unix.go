//go:build unix

package streams

import "golang.org/x/sys/unix"

// A pipeWatch tells whether anything has been read from a pipe or a socket. It reads nothing
// itself. Many jobs have one as their input and never use it, as under cron and ssh.
type pipeWatch struct {
	fd int
	// waiting is how many bytes it held at the start, or -1 if that is not known.
	waiting int
	// complete says that its writer had gone by then.
	complete bool
	// reads becomes readable at the first read. It is -1 where the system cannot do that.
	reads int
}

func watchPipe(fd int) *pipeWatch {
	w := &pipeWatch{fd: fd, reads: -1}
	w.complete = pollNow(w.fd, pollWriterGone)&(pollWriterGone|unix.POLLHUP) != 0
	w.waiting = bytesWaiting(w.fd)
	if !w.complete {
		w.reads = watchReads(w.fd)
	}
	return w
}

// untouched is false if it cannot tell.
func (w *pipeWatch) untouched() bool {
	if w.waiting < 0 || bytesWaiting(w.fd) < w.waiting {
		return false
	}
	return w.complete || w.reads >= 0 && bytesWaiting(w.reads) == 0
}

func (w *pipeWatch) close() {
	if w != nil && w.reads >= 0 {
		_ = unix.Close(w.reads)
	}
}

func pollNow(fd int, events int16) int16 {
	fds := []unix.PollFd{{Fd: int32(fd), Events: events}}
	_, _ = unix.Poll(fds, 0) // a failure reports no event
	return fds[0].Revents
}

// bytesWaiting returns -1 if it cannot tell.
func bytesWaiting(fd int) int {
	n, err := unix.IoctlGetInt(fd, ioctlBytesWaiting)
	if err != nil {
		return -1
	}
	return n
}
