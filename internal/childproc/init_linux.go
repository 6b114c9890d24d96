package childproc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// The code in this file runs in the init: this program once more, as process 1 of a new
// PID namespace. Its command line is a keeper's, so that whoever stops a tree, with any
// version, leaves it the time to report the command's exit.
const (
	initArg      = "__init" // in place of the command
	initDuty     = "init"
	userInitDuty = "init in a user namespace"
)

func isInit(args []string) bool { return IsKeeper(args) && len(args) == 5 && args[4] == initArg }

func init() {
	duty := os.Getenv(dutyVariable)
	if duty != initDuty && duty != userInitDuty || os.Getpid() != 1 {
		return
	}
	link, _, ok := JoinWrapper(duty)
	if !ok {
		return
	}
	_ = link.Out.Close() // a copy of link.In
	// Signals are for the keeper to forward. The kernel would spare an init, but Go would not.
	Catch()
	keeper := initLink{link.In}
	if err := serveInit(keeper, duty == userInitDuty); err != nil {
		report := initReport{Failure: []byte(err.Error())}
		if unfit, ok := errors.AsType[*StartError](err); ok {
			report.Unfit = unfit.Status
		}
		_ = keeper.send(report)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// serveInit returns nil once the command and all that it started have ended.
func serveInit(keeper initLink, inUserNamespace bool) error {
	// This directory goes on showing pids as the keeper sees them.
	outerInfo, err := os.OpenRoot("/proc/self/fdinfo")
	if err != nil {
		return err
	}
	if err := prepareNamespace(); err != nil {
		return err
	}
	// The keeper gives its order only after this report. So if an order comes, the keeper
	// was still alive when we asked to die with it.
	if err := keeper.send(initReport{}); err != nil {
		return err
	}
	l, err := awaitOrder(keeper)
	if err != nil {
		return err
	}
	if inUserNamespace {
		l.beforeFork = keepCapabilitiesFromChildren
	}
	t := newTree(Marks{})
	if t.child, err = l.start(); err != nil {
		return err
	}
	pid, err := pidOf(t.child.pidfd, outerInfo)
	_ = outerInfo.Close()
	if err != nil {
		return err
	}
	leaveJob()
	if err := keeper.send(initReport{Started: pid}, t.child.pidfd); err != nil {
		return err
	}
	reportUntilEmpty(keeper, t)
	return nil
}

// awaitOrder returns what to start, once the command's streams are this process's own.
func awaitOrder(keeper initLink) (launch, error) {
	var order initOrder
	fds, err := keeper.receive(&order)
	if err != nil {
		return launch{}, err
	}
	l := order.launch()
	for i, fd := range fds {
		if i > unix.Stderr {
			l.share = os.NewFile(uintptr(fd), "share")
		} else if err := errors.Join(unix.Dup2(fd, i), unix.Close(fd)); err != nil {
			return l, err
		}
	}
	return l, nil
}

func prepareNamespace() error {
	// The keeper signals the command, and learns its pid, through a pidfd.
	pidfd, err := unix.PidfdOpen(1, 0)
	if err != nil {
		return fmt.Errorf("that needs the pidfds of Linux 5.3 or later (%w)", err)
	}
	_ = unix.Close(pidfd)
	if err := mountProc(); err != nil {
		return fmt.Errorf("it cannot be given a /proc of its own (%w); a container, a sandbox or AppArmor may forbid that", err)
	}
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0))
}

// mountProc covers /proc with one that shows this namespace.
func mountProc() error {
	var old unix.Statfs_t
	if err := unix.Statfs("/proc", &old); err != nil {
		return err
	}
	// A user namespace may not change how access times are kept.
	flags := uintptr(old.Flags)&(unix.MS_NOATIME|unix.MS_NODIRATIME) | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if old.Flags&(unix.ST_RELATIME|unix.ST_NOATIME) == 0 {
		flags |= unix.MS_STRICTATIME
	}
	// If mounts are shared, as under systemd, the new one would cover everybody's /proc.
	if err := unix.Mount("", "/proc", "", unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return unix.Mount("proc", "/proc", "proc", flags, "")
}

// keepCapabilitiesFromChildren empties this thread's inheritable set, and with it the
// ambient one, by which the init got its right to mount.
func keepCapabilitiesFromChildren() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}

// pidOf returns the pid of a child that has not been reaped, as a /proc/self/fdinfo shows it.
func pidOf(pidfd int, fdinfo *os.Root) (int, error) {
	f, err := fdinfo.Open(strconv.Itoa(pidfd))
	if err != nil {
		return 0, err
	}
	defer func() { _ = f.Close() }()
	info, err := io.ReadAll(f)
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(info, []byte("\nPid:\t"))
	pid, _, _ := bytes.Cut(rest, []byte("\n"))
	return strconv.Atoi(string(pid))
}

// reportUntilEmpty ignores errors: without the keeper, this process is about to be killed.
func reportUntilEmpty(keeper initLink, t *Tree) {
	var sending sync.Mutex
	tell := func(r initReport) {
		sending.Lock()
		defer sending.Unlock()
		_ = keeper.send(r)
	}
	go t.reap(func(suspended bool) { tell(initReport{Suspended: suspended}) })
	<-t.exited
	tell(initReport{Exit: &t.exit})
	<-t.empty
	if t.LeftoverFailure() != 0 || t.LeftoverDismissed() {
		tell(initReport{LeftoverFailure: t.LeftoverFailure(), LeftoverDismissed: t.LeftoverDismissed()})
	}
}
