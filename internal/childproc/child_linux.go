package childproc

import (
	"errors"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

const waitOptions = unix.WUNTRACED | unix.WCONTINUED | unix.WALL

const descriptorDir = "/proc/self/fd"

type child struct {
	pid   int
	pidfd int // -1 on a kernel without them
}

func forkExec(path string, args []string, attr *syscall.ProcAttr) (c child, err error) {
	attr.Sys.PidFD = &c.pidfd
	c.pid, err = syscall.ForkExec(path, args, attr)
	if errors.Is(err, unix.EINVAL) {
		// Linux ignores a flag of clone that it does not know, but gVisor refuses it.
		attr.Sys.PidFD, c.pidfd = nil, -1
		c.pid, err = syscall.ForkExec(path, args, attr)
	}
	return c, err
}

func (c child) signal(sig syscall.Signal) { _ = sendSignal(c.pidfd, c.pid, sig) }

// hasEnded is true from the child's end on, whether or not it has been reaped. Without a
// pidfd it is always false.
func (c child) hasEnded() bool {
	events := []unix.PollFd{{Fd: int32(c.pidfd), Events: unix.POLLIN}}
	_ = pin.Retry(func() error {
		_, err := unix.Poll(events, 0)
		return err
	})
	return events[0].Revents&unix.POLLIN != 0
}

// sendSignal goes by the pidfd, which cannot reach a later process with the same pid. It
// goes by the pid if the pidfd is -1, or if a seccomp filter refuses the call.
func sendSignal(pidfd, pid int, sig syscall.Signal) error {
	if pidfd >= 0 {
		if err := unix.PidfdSendSignal(pidfd, sig, nil, 0); err == nil || errors.Is(err, unix.ESRCH) {
			return err
		}
	}
	return unix.Kill(pid, sig)
}

// executable names this very program, even after an upgrade has replaced its file.
func executable() (string, error) { return "/proc/self/exe", nil }

// restoreName undoes the "exe" that the path above makes top and pgrep show.
func restoreName() { _ = os.WriteFile("/proc/self/comm", []byte("fencepost"), 0) }

// secureExec reports whether the kernel raised this program's rights when it started it.
func secureExec() bool {
	const atSecure = 23
	vector, _ := unix.Auxv()
	return slices.Contains(vector, [2]uintptr{atSecure, 1})
}
