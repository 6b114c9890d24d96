//go:build unix

package reexec

import (
	"os"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// noFile, in the Files of a ProcAttr, closes that descriptor in the child.
const noFile = ^uintptr(0)

func survivesExec(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// extend returns the Files of a ProcAttr with at least n entries. Those that it adds give the
// child what it would have had without them.
func extend(fds []uintptr, n int) []uintptr {
	for fd := len(fds); fd < n; fd++ {
		if survivesExec(fd) {
			fds = append(fds, uintptr(fd))
		} else {
			fds = append(fds, noFile)
		}
	}
	return fds
}

// withRoom lengthens the Files of a ProcAttr, so that the child's table of descriptors
// grows past its first 64 entries while the child has one thread. Later, when the keeper
// makes the command's descriptor 100, Linux would pause it for about 10 ms to do that.
func withRoom(fds []uintptr) []uintptr {
	const firstTable = 64
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || limit.Cur < 4*firstTable {
		return fds
	}
	return extend(fds, firstTable)
}

// SpareInherited lengthens the Files of a ProcAttr where that is needed to keep an
// inherited descriptor. To arrange the files, ForkExec overwrites the descriptors just
// above the highest one that it is given.
func SpareInherited(fds []uintptr) []uintptr {
	highest, room := len(fds), len(fds)+3
	for _, fd := range fds {
		if fd != noFile {
			highest = max(highest, int(fd))
		}
	}
	for fd := highest + 1; fd <= highest+room; fd++ {
		if survivesExec(fd) {
			highest, fds = fd+1, extend(fds, fd+1)
		}
	}
	return fds
}

// Inherited returns the descriptors beyond the standard streams that a command gets from
// this process without being given them. It returns none where the system has no list.
func Inherited() (fds []int) {
	path := "/dev/fd"
	if runtime.GOOS == "linux" {
		path = "/proc/self/fd"
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if fd, _ := strconv.Atoi(name); fd > unix.Stderr && survivesExec(fd) {
			fds = append(fds, fd)
		}
	}
	return fds
}

// isPipe reports whether a descriptor is a pipe or a socket, whose other end notices when it is
// closed. Any other file could be a fence, and should stay open: closing one descriptor of a
// file drops all of this process's POSIX locks on it.
func isPipe(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && (stat.Mode&unix.S_IFMT == unix.S_IFIFO || stat.Mode&unix.S_IFMT == unix.S_IFSOCK)
}

// ReleasePipe lets go of a stream that a command has been given, if it is a pipe or a socket.
func ReleasePipe(f *os.File) {
	switch fd := int(f.Fd()); {
	case !isPipe(fd):
	case fd > unix.Stderr:
		_ = f.Close()
	default:
		replaceWithNull(fd)
	}
}

// ReleasePipes lets go of each inherited pipe and socket that is not in keep, so that the other
// end notices when the command closes it.
func ReleasePipes(keep ...int) {
	for _, fd := range append(Inherited(), unix.Stdin, unix.Stdout, unix.Stderr) {
		switch {
		case slices.Contains(keep, fd) || !survivesExec(fd) || !isPipe(fd):
		case fd > unix.Stderr:
			_ = unix.Close(fd)
		default:
			replaceWithNull(fd)
		}
	}
}

// replaceWithNull stands in for closing a standard stream, whose place the next file to be opened
// would take.
func replaceWithNull(fd int) {
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup2(null, fd)
		_ = unix.Close(null)
	}
}
