//go:build unix

package signals

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/reexec"
)

var (
	// common are the signals of Catch. Go tells a fault that kill sent from a real one,
	// which still crashes this process.
	common = append([]syscall.Signal{
		unix.SIGTERM, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGABRT, unix.SIGILL, unix.SIGTRAP, unix.SIGBUS, unix.SIGFPE, unix.SIGSEGV, unix.SIGSYS,
	}, systemFault)
	// harmless are the signals that end no program by default.
	harmless = append([]syscall.Signal{
		unix.SIGCHLD, unix.SIGURG, unix.SIGWINCH, unix.SIGCONT, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU,
	}, systemHarmless...)
)

// probablyFromTerminal is the guess for when it cannot be known who sent a signal.
func probablyFromTerminal(sig syscall.Signal) bool {
	return slices.Contains([]syscall.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP, unix.SIGWINCH}, sig) && inForeground()
}

// OwnGroup returns the process group of this process.
func OwnGroup() int { return syscall.Getpgrp() }

// IsTerminal is false for a nil file.
func IsTerminal(f *os.File) bool {
	_, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ)
	return err == nil
}

func openTerminal() (fd int, err error) {
	return unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

func inForeground() bool {
	tty, err := openTerminal()
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(tty) }()
	group, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// EchoInterrupt is for a wrapper whose command ended with this status. If that
// came from Ctrl-C and a script runs the wrapper, it dies of the same signal: a
// shell goes on with its script after a child that merely exits. Process 1 cannot
// die of its own signal.
func EchoInterrupt(status int) {
	if status == 128+int(unix.SIGINT) && os.Getpid() != 1 && syscall.Getpgrp() != os.Getpid() && inForeground() && !signal.Ignored(unix.SIGINT) {
		signal.Reset(unix.SIGINT)
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second) // another thread may be the one to take it
	}
}

// StepBack is for a process that has called [StandIn], once its command runs. It lets go
// of the pipes and sockets that it inherited, but for stderr. As process 1 it also begins
// to reap the orphans that it is given.
func StepBack() {
	reexec.ReleasePipes(unix.Stderr)
	if os.Getpid() == 1 {
		go reapOrphans()
	}
}

// reapOrphans may reap the keeper too, whose exit status nobody reads.
func reapOrphans() {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			<-ended
		}
	}
}

// A service manager that hands over sockets names the process that they are for in
// listenVariable. A wrapper that is so named sets it to "command" instead.
const listenVariable = "LISTEN_PID"

// ListenerIsCommand, in a command's environment, means that the command should find its own pid
// in that variable.
const ListenerIsCommand = listenVariable + "=command"

func passOnSockets() {
	if os.Getenv(listenVariable) == strconv.Itoa(os.Getpid()) {
		_ = os.Setenv(listenVariable, "command")
	}
}

// Parse reads a signal's name, with or without SIG and in any case, or its number.
func Parse(text string) (syscall.Signal, bool) {
	if number, err := strconv.ParseUint(text, 10, 8); err == nil {
		return syscall.Signal(number), number > 0
	}
	sig := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG"))
	return sig, sig != 0
}

// CheckStop refuses a signal that cannot ask a process to end. 0 stands for TERM.
func CheckStop(sig syscall.Signal) error {
	if sig < 0 || sig > Highest || slices.Contains([]syscall.Signal{unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU, unix.SIGCONT}, sig) {
		return fmt.Errorf("signal %d (%v) cannot ask a process to end", sig, sig)
	}
	return nil
}
