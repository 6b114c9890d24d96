//go:build linux && (amd64 || arm64)

package crash

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// The tracer is a seccomp filter that hands each file system call to the test
// before the kernel acts on it. Every thread and child inherits the filter, so
// calls arrive in one sequence, whichever thread the Go runtime makes them on.

func TestMain(m *testing.M) {
	// Many cases wait out a reconciler's patience, and need no processor meanwhile.
	// A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", strconv.Itoa(3*runtime.GOMAXPROCS(0)))
	debug.SetGCPercent(400)
	testhelpers.Main(m, map[string]testhelpers.Role{"traced": execTraced})
}

const launcherSocket = 3

// filterFor leaves out most calls that only look, unless asked: they are the
// bulk of the cost. Every open of a fence stays in. The plain opens of a scan of
// /proc never do: slowed down, it would not keep up with a busy machine.
func filterFor(looks bool) []unix.SockFilter {
	const load, jumpIf, flagsOfOpenat = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_K, 32
	notify := unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF}
	program := []unix.SockFilter{{Code: load}}
	for number, s := range shapes {
		if number != unix.SYS_OPENAT && (looks || !s.op.looks() || s.op == opOpen) {
			program = append(program, unix.SockFilter{Code: jumpIf | unix.BPF_JEQ, K: uint32(number), Jf: 1}, notify)
		}
	}
	flags := uint32(unix.O_CREAT | unix.O_NOFOLLOW)
	if looks {
		flags |= unix.O_DIRECTORY | unix.O_NONBLOCK
	}
	return append(program,
		unix.SockFilter{Code: jumpIf | unix.BPF_JEQ, K: unix.SYS_OPENAT, Jf: 3},
		unix.SockFilter{Code: load, K: flagsOfOpenat},
		unix.SockFilter{Code: jumpIf | unix.BPF_JSET, K: flags, Jf: 1},
		notify,
		unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
}

// execTraced installs the filter, sends its listener to the test, and becomes the command.
func execTraced(args []string) error {
	runtime.LockOSThread()
	program, args := filterFor(args[0] == "true"), args[1:]
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	// Without the second flag, a signal would make one call arrive twice.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	filter := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	listener, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&filter)))
	if errno != 0 {
		os.Exit(1)
	}
	if err := unix.Sendmsg(launcherSocket, []byte{0}, unix.UnixRights(int(listener)), nil, 0); err != nil {
		return err
	}
	// With a listener of our own, we would wait for ever if the test died.
	_ = unix.Close(int(listener))
	unix.CloseOnExec(launcherSocket)
	return syscall.Exec(args[0], args, os.Environ())
}

// These are struct seccomp_notif and struct seccomp_notif_resp.
type (
	notification struct {
		id         uint64
		tid, flags uint32
		number     int32
		arch       uint32
		ip         uint64
		args       [6]uint64
	}
	response struct {
		id    uint64
		value int64
		errno int32
		flags uint32
	}
)

// A verdict is what becomes of a call. The zero verdict lets it happen.
type verdict struct {
	errno unix.Errno
	skip  bool // it returns 0 and does nothing
	// kill ends the caller before the call happens, and killFirst the process that the test started.
	kill, killFirst bool
}

type result struct {
	status         int // as a shell reports it
	stdout, stderr string
}

func (r result) String() string {
	return fmt.Sprintf("status %d\nstdout: %s\nstderr: %s", r.status, r.stdout, r.stderr)
}

// trace runs a command until it and all that it started are gone. Each call
// waits while judge runs, so judge can freeze its caller. delay, unless it is nil, says
// how long a call waits before it is judged. Other threads' calls go on meanwhile.
func trace(t *testing.T, looks bool, args []string, delay func(call) time.Duration, judge func(call) verdict) result {
	t.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	ours, theirs := pair[0], os.NewFile(uintptr(pair[1]), "launcher")
	defer func() { _ = unix.Close(ours) }()

	var stdout, stderr bytes.Buffer
	argv := testhelpers.RoleArgs("traced", append([]string{strconv.FormatBool(looks)}, args...)...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &stdout, &stderr, []*os.File{theirs}
	require.NoError(t, errors.Join(cmd.Start(), theirs.Close()))
	defer func() { _ = cmd.Process.Kill() }()
	over, announce, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _ = over.Close() }()
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // It also waits for every process that has the two streams.
		_ = announce.Close()
		close(exited)
	}()
	listener := receiveListener(t, ours)
	defer func() { _ = unix.Close(listener) }()

	// This only makes the hand-over quicker, where the kernel knows it.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)

	var started processes
	defer started.close()
	noting := func(c call) verdict {
		if c.op == opExec {
			started.add(c.tid)
		}
		return judge(c)
	}

	fds := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}, {Fd: int32(over.Fd()), Events: unix.POLLIN}}
	var waiting []request // the earliest first
	// A keeper lets go of the streams before its last calls, so those must still be served.
	for deadline := time.Now().Add(2 * testhelpers.Patience); len(fds) > 1 || !started.haveEnded(); {
		require.True(t, time.Now().Before(deadline), "%v hangs", args)
		for len(waiting) > 0 && !time.Now().Before(waiting[0].due) {
			waiting[0].serve(listener, cmd.Process, noting)
			waiting = waiting[1:]
		}
		timeout := time.Second
		if len(fds) == 1 || fds[1].Revents != 0 {
			fds, timeout = fds[:1], time.Millisecond
		}
		if len(waiting) > 0 {
			timeout = time.Until(waiting[0].due)
		}
		if _, err := unix.Poll(fds, max(0, int(timeout.Milliseconds()))+1); err != nil {
			require.ErrorIs(t, err, unix.EINTR)
		} else if fds[0].Revents&unix.POLLIN != 0 {
			waiting = receive(listener, delay, waiting)
		} else if fds[0].Revents != 0 {
			break
		}
	}
	<-exited
	// A process closes its streams some time before a scan stops finding it.
	testhelpers.Until(t, "all that the command started has ended", started.haveEnded)
	return result{shellStatus(cmd.ProcessState), stdout.String(), stderr.String()}
}

// processes are watched through pidfds, which cannot come to stand for a stranger.
type processes []unix.PollFd

func (p *processes) add(pid int) {
	if pidfd, err := unix.PidfdOpen(pid, 0); err == nil {
		*p = append(*p, unix.PollFd{Fd: int32(pidfd), Events: unix.POLLIN})
	}
}

func (p *processes) haveEnded() bool {
	ended, _ := unix.Poll(*p, 0)
	return ended == len(*p)
}

func (p *processes) close() {
	for _, watched := range *p {
		_ = unix.Close(int(watched.Fd))
	}
}

func shellStatus(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

func receiveListener(t *testing.T, socket int) int {
	t.Helper()
	control := make([]byte, unix.CmsgSpace(4))
	n, err := 0, error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		_, n, _, _, err = unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	}
	require.NoError(t, err)
	if n == 0 {
		testhelpers.Missing(t, "seccomp user notification, as in Linux 5.19 or later")
	}
	messages, err := unix.ParseSocketControlMessage(control[:n])
	require.NoError(t, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	require.NoError(t, err)
	return fds[0]
}

// A request is a call that waits for its verdict.
type request struct {
	call
	id  uint64
	due time.Time
}

// receive adds one call to those that wait. It fails only if the caller has gone away.
func receive(listener int, delay func(call) time.Duration, waiting []request) []request {
	var n notification
	if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)) != 0 {
		return waiting
	}
	r := request{decode(n), n.id, time.Now()}
	if delay != nil {
		r.due = r.due.Add(delay(r.call))
	}
	waiting = append(waiting, r)
	slices.SortStableFunc(waiting, func(a, b request) int { return a.due.Compare(b.due) })
	return waiting
}

// serve answers the call, unless its caller has gone away.
func (r request) serve(listener int, first *os.Process, judge func(call) verdict) {
	if ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&r.id)) != 0 {
		return
	}
	v := judge(r.call)
	if v.killFirst {
		_ = first.Kill()
	}
	if v.kill {
		// The caller waits in its call, so the id is still its own.
		_ = unix.Kill(r.tid, unix.SIGKILL)
		return
	}
	answer := response{id: r.id, errno: -int32(v.errno)}
	if v.errno == 0 && !v.skip {
		answer.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer))
}

func ioctl(fd int, request uintptr, arg unsafe.Pointer) unix.Errno {
	for {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg)); errno != unix.EINTR {
			return errno
		}
	}
}

func procPath(tid int, name string) string { return "/proc/" + strconv.Itoa(tid) + "/" + name }
