//go:build unix

package streams

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/reexec"
)

// An extraInput is a descriptor beyond Stdin from which the command can read, such as
// the shell's <(...) or 3<file. It is not rewound, since this process may use it too.
type extraInput struct {
	fd int
	// pipe is nil for a file, and then start is its offset before the first try.
	pipe  *pipeWatch
	start int64
}

// markExtraInputs looks at the command's ExtraFiles, and at what it inherits from this process.
func markExtraInputs(files []*os.File) (inputs []extraInput) {
	for _, fd := range extraDescriptors(files) {
		stat, flags, err := inspect(fd)
		if err != nil {
			continue
		}
		switch kind, mode := stat.Mode&unix.S_IFMT, flags&unix.O_ACCMODE; {
		case kind == unix.S_IFIFO && mode == unix.O_RDONLY && !isJobServer(fd):
			inputs = append(inputs, extraInput{fd: fd, pipe: watchPipe(fd)})
		case kind == unix.S_IFREG && mode != unix.O_WRONLY && stat.Size > 0: // an empty one is for output
			inputs = append(inputs, extraInput{fd: fd, start: offsetOf(fd)})
		}
	}
	return inputs
}

// extraDescriptors returns those that the command gets beyond its standard streams.
func extraDescriptors(extraFiles []*os.File) []int {
	fds := reexec.Inherited()
	for _, f := range extraFiles {
		if f != nil {
			fds = append(fds, int(f.Fd()))
		}
	}
	return fds
}

// inspect returns what a descriptor leads to, and how it was opened.
func inspect(fd int) (stat unix.Stat_t, flags int, err error) {
	if err = unix.Fstat(fd, &stat); err == nil {
		flags, err = unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	}
	return stat, flags, err
}

// isJobServer reports whether make hands out its -j slots through this pipe. A process that reads a
// slot from it writes the slot back, so reading it uses up no input.
func isJobServer(fd int) bool {
	flags := os.Getenv("MAKEFLAGS")
	return strings.Contains(flags, fmt.Sprintf("--jobserver-auth=%d,", fd)) || strings.Contains(flags, fmt.Sprintf("--jobserver-fds=%d,", fd))
}

func (in extraInput) untouched() bool {
	if in.pipe != nil {
		return in.pipe.untouched()
	}
	return offsetOf(in.fd) == in.start
}

// offsetOf returns -1 for a descriptor that has none.
func offsetOf(fd int) int64 {
	offset, _ := unix.Seek(fd, 0, io.SeekCurrent)
	return offset
}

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

// untouched reports whether nothing has been read since the watch began. It is false if that cannot be told.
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
