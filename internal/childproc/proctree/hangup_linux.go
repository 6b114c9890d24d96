package proctree

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// SignalAtHangUp has the kernel signal pid when the other end of a pipe is closed. The kernel
// remembers the process and not its number, so a later process with that pid is safe.
func SignalAtHangUp(end, pid int, sig syscall.Signal) error {
	for _, step := range [][2]int{{unix.F_SETSIG, int(sig)}, {unix.F_SETOWN, pid}, {unix.F_SETFL, unix.O_ASYNC}} {
		if _, err := unix.FcntlInt(uintptr(end), step[0], step[1]); errors.Is(err, unix.ESRCH) {
			return nil
		} else if err != nil {
			return os.NewSyscallError("fcntl", err)
		}
	}
	return nil
}

// A thaw has the kernel continue the processes that we freeze, if we die before we have done so. They
// would otherwise hold their fence for ever. It is a pipe for each, of which we have both ends.
type thaw struct{ ends []int }

// add must be called before p is frozen. If it fails, p is frozen all the same.
func (t *thaw) add(p Process) {
	const mostEnds = 256 // The rest of our descriptors are for connections.
	var ends [2]int
	if t == nil || len(t.ends) >= mostEnds || unix.Pipe2(ends[:], unix.O_CLOEXEC) != nil {
		return
	}
	for _, end := range ends { // Whichever is closed first, the other sends the signal.
		_ = SignalAtHangUp(end, p.Pid, syscall.SIGCONT)
		t.ends = append(t.ends, end)
	}
}

// cancel is for when the processes have been continued or killed.
func (t *thaw) cancel() {
	if t == nil {
		return
	}
	for _, end := range t.ends {
		_, _ = unix.FcntlInt(uintptr(end), unix.F_SETFL, 0)
	}
	for _, end := range t.ends {
		_ = unix.Close(end)
	}
	t.ends = nil
}
