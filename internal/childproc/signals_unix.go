//go:build unix

package childproc

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var forwarded = []syscall.Signal{unix.SIGTERM, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2}

func inForeground() bool {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(tty) }()
	group, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// EchoInterrupt is for a wrapper whose command ended with this status. If that
// came from Ctrl-C and a script runs the wrapper, it dies of the same signal: a
// shell goes on with its script after a child that merely exits.
func EchoInterrupt(status int) {
	if status == 128+int(unix.SIGINT) && syscall.Getpgrp() != os.Getpid() && inForeground() && !signal.Ignored(unix.SIGINT) {
		signal.Reset(unix.SIGINT)
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second) // another thread may be the one to take it
	}
}
