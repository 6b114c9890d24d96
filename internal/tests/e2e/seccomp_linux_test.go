package e2e

import (
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// A refusal is a system call that a filter makes fail. If withArgument is set, the
// low half of that argument, counted from 1, must be value.
type refusal struct{ call, withArgument, value uint32 }

var refusals = map[string][]refusal{
	// As under gVisor, the limit can still be read: see the role.
	"set-limit":         {{unix.SYS_PRLIMIT64, 2, unix.RLIMIT_LOCKS}, {unix.SYS_SETRLIMIT, 1, unix.RLIMIT_LOCKS}},
	"pidfd_send_signal": {{call: unix.SYS_PIDFD_SEND_SIGNAL}},
	"clone3":            {{call: unix.SYS_CLONE3}},
	"pidfd_open":        {{call: unix.SYS_PIDFD_OPEN}},
	"pidfd_getfd":       {{call: unix.SYS_PIDFD_GETFD}},
	"subreaper":         {{unix.SYS_PRCTL, 1, unix.PR_SET_CHILD_SUBREAPER}},
	"ofd-lock":          {{unix.SYS_FCNTL, 2, unix.F_OFD_SETLK}},
	"landlock":          {{call: unix.SYS_LANDLOCK_CREATE_RULESET}},
}

func (r refusal) filter() []unix.SockFilter {
	const load, equal = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	argument := func(n uint32) uint32 { return 8 + 8*n } // its place in struct seccomp_data
	answer := unix.EPERM
	if r.call == unix.SYS_CLONE3 { // as under Docker; at any other answer, the C library starts no thread
		answer = unix.ENOSYS
	}
	rest := []unix.SockFilter{{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(answer)}}
	if r.call == unix.SYS_PRLIMIT64 { // with no new limit, it only reads
		rest = append([]unix.SockFilter{
			{Code: load, K: argument(3)}, {Code: equal, Jf: 2}, {Code: load, K: argument(3) + 4}, {Code: equal, Jt: 1},
		}, rest...)
	}
	if r.withArgument > 0 {
		rest = append([]unix.SockFilter{{Code: load, K: argument(r.withArgument)}, {Code: equal, K: r.value, Jf: uint8(len(rest))}}, rest...)
	}
	return append([]unix.SockFilter{{Code: load}, {Code: equal, K: r.call, Jf: uint8(len(rest))}}, rest...)
}

func init() {
	// refusing executes its other arguments under the refusals that the first one lists.
	roles["refusing"] = func(args []string) error {
		runtime.LockOSThread()
		var filter []unix.SockFilter
		for name := range strings.SplitSeq(args[0], ",") {
			for _, r := range refusals[name] {
				filter = append(filter, r.filter()...)
			}
		}
		filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
			return errno
		}
		return syscall.Exec(args[1], args[1:], os.Environ())
	}
}

// through returns a box whose fencepost is started by the command that words give.
func (b *box) through(name string, words ...string) *box {
	script := "#!/bin/sh\nexec"
	for _, word := range append(words, b.bin) {
		script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	// Another test's child could inherit a file that this process had open, and make it busy.
	write := b.command("sh", "-c", `printf '%s\n' "$1" >"$2" && chmod 700 "$2"`, "sh", script+` "$@"`, name)
	require.NoError(b.t, write.Run())
	return &box{t: b.t, dir: b.dir, bin: b.path(name), env: b.env}
}

// refusing returns a box whose fencepost runs under a seccomp filter.
func (b *box) refusing(names string) *box {
	if out, err := b.command(role("refusing")[0], role("refusing", names, testhelpers.Need(b.t, "true"))[1:]...).CombinedOutput(); err != nil {
		testhelpers.Missing(b.t, "a seccomp filter, which this system refuses: "+string(out))
	}
	return b.through(names+".sh", role("refusing", names)...)
}

func TestWrappersWorkWhereTheLimitCannotBeSet(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		require.Equal(t, "ran", b.refusing("set-limit").run(wrap+" -- echo ran").ok())
	})
}

func TestWithoutTheLimitMarkAnEmptyScanIsTheWeakerProof(t *testing.T) {
	host := newBox(t)
	b := host.refusing("set-limit")
	b.run("attempt run --run-id job -- true").ok()
	b.latest().requireSettled(t, "finished", "tree")
	b.run("attempt run --run-id job --isolate -- echo ran").refused(1, "a sandbox forbids")

	w := b.startWorker("attempt run --run-id job --")
	w.orphan(t)
	require.Contains(t, b.recoverJob(3).pids(), w.pid)
	kill(t, w.pid)
	// What counts is where the tree ran, not where the recovery does.
	require.Contains(t, host.recoverJob(5, "--strict").Reason, "can carry no mark")
	b.recoverJob(0, "--strict=false").requireSettled(t, "interrupted", "holders")
}

func TestWithoutTheLimitMarkKillStillStopsWhatCarriesTheVariable(t *testing.T) {
	b := newBox(t).refusing("set-limit")
	w := b.startWorker("attempt run --run-id job --")
	w.orphan(t)
	b.recoverJob(0, "--kill", "--strict=false").requireSettled(t, "interrupted", "holders")
	require.False(t, testhelpers.Alive(w.pid))

	w = b.startWorker("run --lock job --")
	w.orphan(t)
	require.Equal(t, "ran", b.run("run --lock job --strict=false -- echo ran").exits(0, "may still run").stdout)
	require.False(t, testhelpers.Alive(w.pid))
}

func TestSignalsArriveWherePidfdsAreRefused(t *testing.T) {
	t.Parallel()
	for _, names := range []string{"pidfd_send_signal", "pidfd_open,pidfd_send_signal"} {
		t.Run(names, func(t *testing.T) {
			b := newBox(t).withoutCgroups().refusing(names)
			for _, wrap := range []string{"attempt run --run-id job", "run --lock job"} {
				w := b.startDetached(true, wrap, role("work")...)
				w.Signal(syscall.SIGTERM)
				require.Equal(t, 128+int(syscall.SIGTERM), w.Wait())
			}
			w := b.startWorker("attempt run --run-id job --")
			w.orphan(t)
			b.recoverJob(0, "--kill", "--strict").requireSettled(t, "interrupted", "scan")
			require.False(t, testhelpers.Alive(w.pid))
		})
	}
}
