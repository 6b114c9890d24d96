package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

const isolatedJob, isolatedRun = "attempt run --run-id job --isolate", "run --lock job --isolate"

// shedder leaves a process that has no mark, descriptor or session of its tree's, and goes on
// as a command that waits for a line. Each says "ready".
var shedder = []string{"bash", "-c", `(ulimit -Sx unlimited; exec 100<&-; exec env -i setsid sh -c 'echo ready; exec sleep 600') & echo ready; read _`}

// namespaceUser returns the attributes that run a command as an ordinary user, or nil to
// stay this one. It calls Missing if that user can have no namespace.
func namespaceUser(t *testing.T, ordinary bool) (as *syscall.SysProcAttr) {
	if ordinary && os.Geteuid() == 0 {
		as = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 4403, Gid: 4403}}
	}
	probe := exec.Command(testhelpers.Need(t, "unshare"), "--map-root-user", "--pid", "--fork", "--mount-proc", "true")
	probe.SysProcAttr = as
	if out, err := probe.CombinedOutput(); err != nil {
		testhelpers.Missing(t, "namespaces, which this system refuses: "+string(out))
	}
	return as
}

func newIsolatedBox(t *testing.T) *box {
	namespaceUser(t, false)
	return newBox(t)
}

func eachIsolated(t *testing.T, test func(t *testing.T, b *box, wrap string)) {
	t.Parallel()
	for name, wrap := range map[string]string{"attempt": isolatedJob, "lease": isolatedRun} {
		t.Run(name, func(t *testing.T) { test(t, newIsolatedBox(t), wrap) })
	}
}

// children returns the children of a process that the test caused.
func (b *box) children(pid int) (pids []int) {
	lists, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	require.NoError(b.t, err)
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		for word := range strings.FieldsSeq(string(data)) {
			name, _ := os.ReadFile("/proc/" + word + "/cmdline")
			if !strings.HasPrefix(string(name), "signal-witness") {
				pids = append(pids, b.adopt(word))
			}
		}
	}
	require.NotEmpty(b.t, pids)
	return pids
}

// A family is an isolated command that is running, with the pids that the test sees.
type family struct {
	worker
	init int
}

// meet waits for the command to say "ready" so many times.
func (b *box) meet(wrapper *testhelpers.Child, readies int) (f family) {
	for range readies {
		wrapper.Expect("ready")
	}
	f.Child, f.keeper = wrapper, b.children(wrapper.Pid())[0]
	f.init = b.children(f.keeper)[0]
	f.pid = b.children(f.init)[0]
	return f
}

func TestKillingTheKeeperEndsAWorkerThatShedEveryMark(t *testing.T) {
	t.Parallel()
	for name, ordinary := range map[string]bool{"this user": false, "an ordinary user": true} {
		t.Run(name, func(t *testing.T) {
			as, b := namespaceUser(t, ordinary), newBox(t)
			if as != nil {
				require.NoError(t, os.Chown(b.dir, int(as.Credential.Uid), int(as.Credential.Gid)))
			}
			start := func(line string, args ...string) *testhelpers.Child {
				cmd := b.command(b.bin, append(strings.Fields(line), args...)...)
				cmd.SysProcAttr = as
				return testhelpers.StartCmd(t, cmd)
			}
			for wrap, successor := range map[string]string{isolatedJob: "attempt recover job --strict --wait 1m", isolatedRun: "claim --lock job --strict --wait 1m"} {
				f := b.meet(start(wrap+" --", shedder...), 2)
				shed := b.children(f.pid)[0]
				f.orphan(t)
				awaitEnd(t, shed)
				if out := b.finish(start(successor)).exits(0).stdout; wrap == isolatedJob {
					require.Regexp(t, "interrupted .* namespace", out)
				}
			}

			// It stays the same user with the same rights, and can join its attempt.
			const self = `id -u; grep -E '^Cap(Inh|Prm|Amb)' /proc/self/status; echo "$FENCEPOST_FENCE" | fencepost fence hold - -- echo held`
			bare := b.finish(start("attempt run --", sh(self)...)).ok()
			require.Equal(t, bare, b.finish(start(isolatedJob+" --", sh(self)...)).ok())
		})
	}
}

func TestNamespaceProofWaitsForTheInitsExitAndNotItsLock(t *testing.T) {
	b := newIsolatedBox(t)
	f := b.meet(b.start(isolatedJob+" --", sh("echo ready; read _")...), 1)
	// A dying init closes its files, and then waits until its processes have been reaped.
	// As the command's tracer, this test decides when that is.
	runtime.LockOSThread()
	if err := unix.PtraceSeize(f.pid); err != nil {
		testhelpers.Missing(t, fmt.Sprintf("ptrace: %v", err))
	}
	f.orphan(t)
	awaitEnd(t, f.pid)
	held := b.recoverJob(3)
	require.Contains(t, held.Reason, "its fence is closed, but")
	require.Equal(t, []int{f.init}, held.pids())

	_, err := unix.Wait4(f.pid, nil, unix.WALL, nil)
	require.NoError(t, err)
	b.recoverJob(0, "--wait", "1m").requireSettled(t, "interrupted", "namespace")
}

func TestIsolatedCommandEndsAsABareOneDoes(t *testing.T) {
	eachIsolated(t, func(t *testing.T, b *box, wrap string) {
		require.Equal(t, "1 sh \xff", b.run(wrap+" --", sh(`echo $PPID $(cat /proc/$$/comm) "$1"; exit 7`, "\xff")...).exits(7).stdout)
		b.run(wrap+" --", sh("kill -TERM $$")...).exits(143)
		b.run(wrap+" -- ./missing").refused(127, "command not found")
		b.write("crlf", "#!/bin/sh\r\n")
		b.run(wrap+" -- ./crlf").refused(127, "CRLF")
		require.Equal(t, "three", b.script("fencepost "+wrap+" -- sh -c 'echo three >&3' 3>&1 >/dev/null").ok())
		b.run(wrap+" --timeout 100ms --grace 0 --", sh(`trap '' TERM; sleep 600`)...).exits(124)

		c := b.start(wrap+" --", role("signals")...)
		c.Line()
		c.Signal(syscall.SIGUSR1)
		c.Expect("got user defined signal 1")
		c.Signal(syscall.SIGTERM)
		require.Equal(t, "got terminated", b.finish(c).exits(0).stdout)
	})
}

func TestIsolatedLeftoversLingerAndAreThenStopped(t *testing.T) {
	eachIsolated(t, func(t *testing.T, b *box, wrap string) {
		require.Equal(t, "late", b.run(wrap+" --linger forever --", sh(`(while kill -0 $$; do sleep .01; done 2>/dev/null; echo late) &`)...).ok())
		r := b.run(wrap+" --linger 1ms --", sh(`mkfifo up; (trap 'echo asked; exit' TERM; sleep 600 & echo >up; wait) & read _ <up`)...)
		require.Equal(t, "asked", r.exits(0, "stopped what the command left running").stdout)
		require.NotContains(t, r.stderr, "fencepost namespace")
		if wrap == isolatedJob {
			b.latest().requireSettled(t, "finished", "namespace")
		}
	})
}

func TestAttemptWhoseInitIsKilledWhileItLingersHasNotFinished(t *testing.T) {
	b := newIsolatedBox(t)
	f := b.meet(b.start(isolatedJob+" --linger forever --", sh("sleep 600 & echo ready; read _")...), 1)
	f.Send("")
	testhelpers.Until(t, "the command is reaped", func() bool { return syscall.Kill(f.pid, 0) != nil })
	testhelpers.AwaitAsleep(t, f.init)
	kill(t, f.init)
	f.Wait()
	b.latest().requireSettled(t, "interrupted", "namespace")
}

// A frozen init holds open the moment between a command's end and the keeper's hearing of it.
func TestSignalGoesToLeftoversAsSoonAsTheCommandHasEnded(t *testing.T) {
	eachIsolated(t, func(t *testing.T, b *box, wrap string) {
		f := b.meet(b.start(wrap+" --linger forever --", sh(`echo ready; read _; "$@" & read _`, role("signals")...)...), 1)
		f.Send("")
		f.Line()
		leftover := b.children(f.pid)[0]
		awaitOwnSession(t, f.keeper) // by then the init has told it of the command's start
		testhelpers.FreezePid(t, f.init)
		f.Send("")
		awaitEnd(t, f.pid)
		f.Signal(syscall.SIGUSR1)
		f.Expect("got user defined signal 1")

		kill(t, leftover)
		require.NoError(t, syscall.Kill(f.init, syscall.SIGCONT))
		require.Equal(t, 0, f.Wait())
		if wrap == isolatedJob {
			b.latest().requireSettled(t, "interrupted", "namespace")
		}
	})
}

func TestKillStopsAnIsolatedAttempt(t *testing.T) {
	b := newIsolatedBox(t)
	f := b.meet(b.start(isolatedJob+" --", sh("trap '' TERM; echo ready; sleep 600")...), 1)
	require.Contains(t, b.recoverJob(3).pids(), f.pid)
	b.recoverJob(0, "--kill", "--grace", "0").requireSettled(t, "interrupted", "namespace")
}

func TestIsolatedCommandEndsOnTimeUnderAFrozenKeeper(t *testing.T) {
	t.Parallel()
	cases := []struct {
		wrap   string
		status int
	}{
		{isolatedRun + " --ttl 3s", 4},
		{isolatedJob + " --timeout 2s --grace 0", 124},
		{isolatedRun + " --timeout 2s --grace 0 --ttl 1h", 124},
	}
	for _, c := range cases[:testhelpers.Size(2, len(cases))] {
		t.Run(c.wrap, func(t *testing.T) {
			b := newIsolatedBox(t)
			f := b.meet(b.start(c.wrap+" --", sh("echo ready; read _")...), 1)
			f.Freeze()
			testhelpers.FreezePid(t, f.keeper)
			awaitEnd(t, f.pid)
			f.Signal(syscall.SIGCONT)
			b.finish(f.Child).exits(c.status)
		})
	}
}

func TestEachRenewalPutsOffTheDeadline(t *testing.T) {
	newIsolatedBox(t).run(isolatedRun + " --ttl 3s -- sleep 3.5").ok()
}

func TestIsolatedCommandHasTheTerminal(t *testing.T) {
	eachIsolated(t, func(t *testing.T, b *box, wrap string) {
		term := b.openTerminal()
		term.press("fencepost " + wrap + ` -- sh -c 'echo "ask""ing"; read n </dev/tty; exit $n'` + "\n")
		term.await("asking")
		term.press("\x1a")
		term.await("Stopped.*prompt> ")
		term.press("fg\n")
		term.await("exit")
		term.press("42\n")
		term.requireStatus("42")

		term.press("fencepost " + wrap + " -- " + strings.Join(role("work"), " ") + "\n")
		term.await(`\n1 \d+`)
		term.press("\x03")
		term.requireStatus("130")
	})
}

func TestCtrlZEndsAnIsolatedRunWhenItsLeaseRunsOut(t *testing.T) {
	b := newIsolatedBox(t)
	term := b.openTerminal()
	term.press("fencepost " + isolatedRun + ` --ttl 3s -- sh -c 'echo "ask""ing"; read n'` + "\n")
	term.await("asking")
	term.press("\x1a")
	term.await("Stopped.*prompt> ")
	b.run("claim --lock job --strict --wait 1m").ok()
	term.press("fg\n")
	term.await("not renewed in time")
	term.requireStatus("4")
}

func TestIsolationCombinesWithASandboxAndALog(t *testing.T) {
	namespaceUser(t, false)
	b := newSandboxBox(t)
	b.run(isolatedJob+" --sandbox --log --", sh(`echo $PPID >"$TMPDIR/f" && cat "$TMPDIR/f" && ! echo >outside`)...).exits(0, "Permission denied")
	require.Contains(t, strings.Split(b.run("attempt logs job").ok(), "\n"), "1")
}

func TestIsolationThatCannotBeHadStartsNothing(t *testing.T) {
	b := newIsolatedBox(t)
	// The limit is that of a user namespace which this test makes.
	const limited = `unshare --map-root-user sh -c 'echo 0 >/proc/sys/user/max_pid_namespaces; exec "$@"' sh fencepost `
	b.script(limited+isolatedRun+" -- echo ran").refused(1, "cannot isolate the command", "no further namespace")
	b.requireEmpty()
	b.script(limited+isolatedJob+" -- echo ran").refused(1, "cannot isolate the command")
	b.latest().requireSettled(t, "aborted", "tree")
	b.script("ulimit -x 100; fencepost "+isolatedJob+" -- echo ran").refused(1, "ulimit -Hx")
}

func TestIsolationLeavesASharedProcAlone(t *testing.T) {
	b := newIsolatedBox(t)
	b.script("unshare --map-root-user --mount --propagation shared sh -c 'fencepost " + isolatedRun + " -- true && test -d /proc/self'").ok()
}
