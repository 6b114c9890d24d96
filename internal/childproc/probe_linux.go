package childproc

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// CheckSubreaper returns nil if a keeper can adopt the orphans of its tree. This process
// must have no descendants.
func CheckSubreaper() error {
	if err := (Marks{}).Apply(); err != nil {
		return err
	}
	return os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0))
}

// CheckLimitMark returns nil if a new tree would carry its mark in a limit.
func CheckLimitMark() error {
	if !NewMarks().Sticky {
		return errNoLimitMark
	}
	return nil
}

// CheckPidfd returns nil if signals go by pidfd, and need not fall back on the pid.
func CheckPidfd() error {
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer func() { _ = unix.Close(pidfd) }()
	return os.NewSyscallError("pidfd_send_signal", unix.PidfdSendSignal(pidfd, 0, nil, 0))
}

// CheckProc returns nil if /proc shows every process of this PID namespace.
func CheckProc() error {
	if pidNamespace() == "" {
		return errForeignProc
	}
	return Marks{Sticky: true}.conclusive()
}

var errForeignProc = errors.New("/proc is missing, or shows another PID namespace")
