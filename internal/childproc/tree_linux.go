package childproc

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/procfs"
)

const waitOptions = unix.WUNTRACED | unix.WCONTINUED | unix.WALL

func (t *Tree) isStopped() bool { return t.suspended.Load() }

// hasEnded is true from the command's end on, whether or not it has been reaped. Without a
// pidfd it is always false.
func (t *Tree) hasEnded() (ended bool) {
	_ = t.command.WithHandle(func(pidfd uintptr) {
		events := []unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}
		_ = pin.Retry(func() error {
			_, err := unix.Poll(events, 0)
			return err
		})
		ended = events[0].Revents&unix.POLLIN != 0
	})
	return ended
}

// A tether has the kernel kill a command once its keeper and its wrapper have both died. It is
// a pipe that each of them has open at both ends, and that nobody uses. When the last reader
// or writer of a pipe goes, Linux signals the owner of the other end. A parent-death signal
// would not do: it would deny the command its grace when only the keeper is killed.

// Tether is the keeper's half. It returns the descriptor for [ShareTether].
func (t *Tree) Tether() (fd int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, os.NewSyscallError("pipe", err)
	}
	return ends[0], errors.Join(killAtHangUp(ends[0], t.Pid()), killAtHangUp(ends[1], t.Pid()))
}

// ShareTether is the wrapper's half. If it fails, the command dies with its keeper.
func ShareTether(keeperPid, fd, commandPid int) (letGo func()) {
	var ends []int
	for _, mode := range []int{unix.O_RDONLY, unix.O_WRONLY} {
		if end, err := unix.Open(procfs.Path(keeperPid, "fd/"+strconv.Itoa(fd)), mode|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			ends = append(ends, end)
			_ = killAtHangUp(end, commandPid)
		}
	}
	return func() {
		for _, end := range ends {
			_ = unix.Close(end)
		}
	}
}

func killAtHangUp(end, pid int) error { return proctree.SignalAtHangUp(end, pid, unix.SIGKILL) }
