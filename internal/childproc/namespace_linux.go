package childproc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// CheckIsolation returns nil, since this system has PID namespaces. Only NewNamespace
// can find out whether this process may make one.
func CheckIsolation() error { return nil }

// A Namespace is a keeper's handle on a PID namespace, and on its first process, the init.
//
// The init dies with the keeper. The kernel then kills every other process in there, and
// lets the init finish exiting only once they are all gone. Until that moment the init
// carries the mark in its limit, so a scan that finds nothing has seen the namespace end.
// Its files are closed earlier, so a lock that it held would prove nothing.
type Namespace struct {
	init child
	link initLink
	// awaitInit returns when the init has exited, and says whether it did so by itself.
	awaitInit func() bool
}

// NewNamespace starts an init, which waits for a command. This process must carry the
// marks, and the calling thread must live as long as the process: the kernel kills the init
// when that thread ends. The error matches [errors.ErrUnsupported].
func (m Marks) NewNamespace() (*Namespace, error) {
	runtime.LockOSThread()
	n, err := m.newNamespace()
	if err != nil {
		return nil, fmt.Errorf("%w: cannot isolate the command: %s", errors.ErrUnsupported, err.Error())
	}
	return n, nil
}

func (m Marks) newNamespace() (*Namespace, error) {
	switch {
	case !m.Sticky:
		return nil, errNoLimitMark
	case m.PIDNamespace == "":
		return nil, errForeignProc
	}
	const own = syscall.CLONE_NEWPID | syscall.CLONE_NEWNS
	n, err := startInit(initDuty, &syscall.SysProcAttr{Cloneflags: own})
	if errors.Is(err, syscall.EPERM) {
		uid, gid := os.Geteuid(), os.Getegid()
		n, err = startInit(userInitDuty, &syscall.SysProcAttr{
			Cloneflags:  own | syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN}, // to mount /proc
		})
	}
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return nil, errors.New("no further namespace is allowed here; see the limits in /proc/sys/user")
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("that needs CAP_SYS_ADMIN or a user namespace, and neither is allowed here (%w)", err)
	case err != nil:
		return nil, fmt.Errorf("start an init: %w", err)
	}
	if _, _, err := n.answer(); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func startInit(duty string, sys *syscall.SysProcAttr) (*Namespace, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "init"), os.NewFile(uintptr(ends[1]), "keeper")
	defer func() { _ = theirs.Close() }()
	path, _ := executable()
	args, fds := keeperCall(Link{theirs, theirs}, []string{initArg}, []*os.File{os.Stdin, os.Stdout, os.Stderr})
	process, err := forkExec(path, args, &syscall.ProcAttr{Env: append(os.Environ(), dutyVariable+"="+duty), Files: fds, Sys: sys})
	if err != nil {
		_ = ours.Close()
		return nil, err
	}
	return &Namespace{process, initLink{ours}, sync.OnceValue(func() bool { return exitsWithZero(process.pid) })}, nil
}

// exitsWithZero waits for a child to end. No error but that there is no such child may pass for that.
func exitsWithZero(pid int) bool {
	for {
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(pid, &status, unix.WALL, nil); err == nil || errors.Is(err, syscall.ECHILD) {
			return err == nil && status.Exited() && status.ExitStatus() == 0
		}
	}
}

// Close ends a namespace in which no command has started, and waits for that.
func (n *Namespace) Close() {
	n.init.signal(syscall.SIGKILL)
	n.awaitInit()
}

// answer returns the init's next report, and the descriptors that came with it.
func (n *Namespace) answer() (r initReport, fds []int, err error) {
	fds, err = n.link.receive(&r)
	switch {
	case err != nil:
		err = errors.New("the init of its namespace has died")
	case r.Unfit != 0:
		err = &StartError{r.Unfit, errors.New(string(r.Failure))}
	case len(r.Failure) > 0:
		err = errors.New(string(r.Failure))
	}
	return r, fds, err
}

// start has the init start the command of t. If that fails, the namespace has ended.
func (n *Namespace) start(t *Tree, l launch) error {
	fds := []int{0, 1, 2} // a duty may have replaced these since the init inherited them
	if l.share != nil {
		fds = append(fds, int(l.share.Fd()))
	}
	err := n.link.send(orderOf(l), fds...)
	if err != nil {
		n.init.signal(syscall.SIGKILL) // it may be waiting for the rest of the order
	}
	r, fds, answerErr := n.answer()
	if err = cmp.Or(answerErr, err); err != nil {
		n.Close()
		return err
	}
	t.child, t.initPid = child{r.Started, fds[0]}, n.init.pid
	go n.follow(t)
	return nil
}

// follow takes the place of Tree.reap. The tree is empty only once the init has exited,
// whatever that has reported.
func (n *Namespace) follow(t *Tree) {
	t.exit = Exit{Status: 128 + int(syscall.SIGKILL), Signaled: true} // if the init dies first
	for {
		r, _, err := n.answer()
		if err != nil {
			break
		}
		t.lateFailure.CompareAndSwap(0, int64(r.LeftoverFailure))
		t.dismissed.CompareAndSwap(false, r.LeftoverDismissed)
		if r.Exit == nil {
			t.suspended.Store(r.Suspended)
			continue
		}
		t.exit = *r.Exit
		if r.Exit.LeftSome {
			t.announceExit()
		}
	}
	t.killed.Store(!n.awaitInit())
	close(t.empty)
	if !closed(t.exited) {
		t.announceExit()
	}
}
