//go:build unix

package outputlog

import (
	"os"

	"golang.org/x/sys/unix"
)

// duplicate returns a copy of f that is no standard stream. A write to one of those ends a Go
// program if the reader has gone.
func duplicate(f *os.File, name string) (*os.File, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return nil, os.NewSyscallError("copy a descriptor", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// readNow reads from a pipe without waiting, and returns 0 if that is empty.
func readNow(pipe *os.File, buffer []byte) (n int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) })
	}
	return max(n, 0)
}
