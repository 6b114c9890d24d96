package childproc

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/pin"
)

// A Namespace is a keeper's handle on a PID namespace, and on its first process, the init.
//
// The init dies with the keeper. The kernel then kills every other process in there, and
// lets the init finish exiting only once they are all gone. Until that moment the init
// carries the mark in its limit, so a scan that finds nothing has seen the namespace end.
// Its files are closed earlier, so a lock that it held would prove nothing.
type Namespace struct {
	init    *reexec.Child
	socket  *os.File
	reports *gob.Decoder
	// awaitInit returns when the init has exited, and says whether it did so by itself.
	awaitInit       func() bool
	inUserNamespace bool
}

// The keeper and the init take turns on a socket:
//
//  1. The init reports that it is ready.
//  2. The keeper sends one byte, which carries the command's descriptors, and an initOrder.
//  3. The init reports the command's pid.
//  4. The keeper opens that process, and sends one byte. Only now may the init reap it.
//  5. The init reports what happens to the command, until the tree is empty.

const initRole = "init"

type initOrder struct {
	Program         Program
	Setting         reexec.Setting
	InUserNamespace bool
}

type initReport struct {
	Failure string
	Unfit   int // the Status of a StartError
	Started int // the command's pid, as the keeper sees it

	Suspended bool
	Exit      *Exit
	Aftermath *Aftermath
}

// NewNamespace starts an init, which waits for a command that is to run as user. This process
// must carry the marks, and the calling thread must live as long as the process: the kernel kills
// the init when that thread ends. The error matches [errors.ErrUnsupported].
func NewNamespace(marks proctree.Marks, user *confine.Credential) (*Namespace, error) {
	runtime.LockOSThread()
	n := new(Namespace)
	if err := n.startInit(marks, user); err != nil {
		return nil, fmt.Errorf("%w: cannot isolate the command: %s", errors.ErrUnsupported, err.Error())
	}
	return n, nil
}

func (n *Namespace) startInit(marks proctree.Marks, user *confine.Credential) error {
	switch {
	case !marks.Sticky:
		return proctree.ErrNoLimitMark
	case marks.PIDNamespace == "":
		return proctree.ErrForeignProc
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	n.socket = os.NewFile(uintptr(ends[0]), "init")
	theirs := os.NewFile(uintptr(ends[1]), "keeper")
	err = confine.InNamespace(user, func(sys syscall.SysProcAttr) error {
		n.inUserNamespace = sys.UidMappings != nil
		return marks.StartInCgroup(&sys, func() (err error) {
			// Its command line is a keeper's, so whoever stops the tree leaves it the time to report.
			n.init, err = reexec.Start(reexec.Spec{
				Role: initRole, Shown: []string{proctree.InitArg}, Env: os.Environ(), Sys: sys,
				Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}, Link: []*os.File{theirs},
			})
			return err
		})
	})
	if _ = theirs.Close(); err != nil {
		return err
	}
	n.reports, n.awaitInit = gob.NewDecoder(n.socket), sync.OnceValue(n.init.Wait)
	if _, err = n.nextReport(); err != nil {
		n.Close()
	}
	return err
}

// Close ends a namespace in which no command has started, and waits for that.
func (n *Namespace) Close() {
	n.init.Signal(syscall.SIGKILL)
	n.awaitInit()
}

func (n *Namespace) nextReport() (r initReport, err error) {
	switch {
	case n.reports.Decode(&r) != nil:
		err = errors.New("the init of its namespace has died")
	case r.Unfit != 0:
		err = &StartError{r.Unfit, errors.New(r.Failure)}
	case r.Failure != "":
		err = errors.New(r.Failure)
	}
	return r, err
}

// start has the init start the command. If that fails, the namespace has ended.
func (n *Namespace) start(c Command) (*Tree, error) {
	var fds []int
	for _, f := range append(c.Streams[:], c.Share) {
		if f != nil {
			fds = append(fds, int(f.Fd()))
		}
	}
	err := pin.Retry(func() error { return unix.Sendmsg(int(n.socket.Fd()), []byte{0}, unix.UnixRights(fds...), nil, 0) })
	if err == nil {
		err = gob.NewEncoder(n.socket).Encode(initOrder{c.Program, reexec.CurrentSetting(), n.inUserNamespace})
	}
	if err != nil {
		n.init.Signal(syscall.SIGKILL) // it may be waiting for the rest of the order
	}
	r, reportErr := n.nextReport()
	if err = cmp.Or(reportErr, err); err != nil {
		n.Close()
		return nil, err
	}
	t := newTree(c.Marks, r.Started, n.init.Pid)
	_, _ = n.socket.Write([]byte{0}) // An init that has died meanwhile is found by follow.
	go n.follow(t)
	return t, nil
}

// follow takes the place of Tree.reap. The tree is empty only once the init has exited,
// whatever that has reported.
func (n *Namespace) follow(t *Tree) {
	t.exit = Exit{Status: 128 + int(syscall.SIGKILL), Signaled: true} // if the init dies first
	var aftermath Aftermath
	for r, err := n.nextReport(); err == nil; r, err = n.nextReport() {
		switch {
		case r.Aftermath != nil:
			aftermath = *r.Aftermath
		case r.Exit == nil:
			t.suspended.Store(r.Suspended)
		default:
			if t.exit = *r.Exit; t.exit.LeftSome {
				t.announceExit()
			}
		}
	}
	aftermath.InitWasKilled = !n.awaitInit()
	t.mu.Lock()
	t.aftermath = aftermath
	t.mu.Unlock()
	t.follower.NoteChildless()
	if !closed(t.exited) {
		t.announceExit()
	}
}

// The rest of this file runs in the init: this program once more, as process 1 of the namespace.

func init() {
	if os.Getpid() == 1 {
		reexec.Serve(initRole, serveInit)
	}
}

func serveInit(link []*os.File) (status int) {
	// Signals are for the keeper to forward. The kernel would spare an init, but Go would not.
	signals.Catch()
	signals.AwaitCaught()
	keeper := link[0]
	reports := gob.NewEncoder(keeper)
	var sending sync.Mutex
	tell := func(r initReport) {
		sending.Lock()
		defer sending.Unlock()
		_ = reports.Encode(r) // Without the keeper, this process is about to be killed.
	}
	t, err := startAsOrdered(keeper, tell)
	if err != nil {
		report := initReport{Failure: err.Error()}
		if unfit, ok := errors.AsType[*StartError](err); ok {
			report.Unfit = unfit.Status
		}
		tell(report)
		return 1
	}
	go t.reap(func(suspended bool) { tell(initReport{Suspended: suspended}) })
	<-t.exited
	tell(initReport{Exit: &t.exit})
	<-t.Empty()
	tell(initReport{Aftermath: new(t.Aftermath())})
	return 0
}

func startAsOrdered(keeper *os.File, tell func(initReport)) (*Tree, error) {
	// This directory goes on showing pids as the keeper sees them.
	outerInfo, err := os.OpenRoot("/proc/self/fdinfo")
	if err != nil {
		return nil, err
	}
	defer func() { _ = outerInfo.Close() }()
	if err := confine.PrepareNamespace(); err != nil {
		return nil, err
	}
	// The keeper gives its order only after this report. So if an order comes, the keeper
	// was still alive when we asked to die with it.
	tell(initReport{})
	var order initOrder
	c, err := receiveFiles(keeper)
	if err == nil {
		err = gob.NewDecoder(keeper).Decode(&order)
	}
	if err == nil {
		err = order.Setting.Restore()
	}
	if err != nil {
		return nil, err
	}
	var beforeFork func() error
	if order.InUserNamespace {
		beforeFork = confine.KeepCapabilitiesFromChildren
	}
	c.Program = order.Program
	t, err := c.start(beforeFork)
	if err != nil {
		return nil, err
	}
	pid, err := pidOf(t.Pid(), outerInfo)
	if err != nil {
		return nil, err
	}
	leaveJob()
	for _, f := range c.Streams {
		reexec.ReleasePipe(f)
	}
	tell(initReport{Started: pid})
	_, err = keeper.Read([]byte{0})
	return t, err
}

// receiveFiles returns a Command that has only its Streams and its Share.
func receiveFiles(keeper *os.File) (c Command, err error) {
	const mostFiles = len(c.Streams) + 1
	rights := make([]byte, unix.CmsgSpace(4*mostFiles))
	var size, flags int
	err = pin.Retry(func() (err error) {
		_, size, flags, _, err = unix.Recvmsg(int(keeper.Fd()), []byte{0}, rights, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return c, os.NewSyscallError("recvmsg", err)
	}
	controls, _ := unix.ParseSocketControlMessage(rights[:size])
	if flags&unix.MSG_CTRUNC != 0 || len(controls) == 0 {
		return c, errors.New("there is no room for another descriptor")
	}
	fds, err := unix.ParseUnixRights(&controls[0])
	for i, fd := range fds {
		if f := os.NewFile(uintptr(fd), "given by the keeper"); i < len(c.Streams) {
			c.Streams[i] = f
		} else {
			c.Share = f
		}
	}
	return c, err
}

// pidOf returns the pid of a child that has not been reaped, as a /proc/self/fdinfo shows it.
func pidOf(child int, fdinfo *os.Root) (int, error) {
	pidfd, err := unix.PidfdOpen(child, 0)
	if err != nil {
		return 0, os.NewSyscallError("pidfd_open", err)
	}
	defer func() { _ = unix.Close(pidfd) }()
	info, err := fdinfo.ReadFile(strconv.Itoa(pidfd))
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(info, []byte("\nPid:\t"))
	pid, _, _ := bytes.Cut(rest, []byte("\n"))
	return strconv.Atoi(string(pid))
}
