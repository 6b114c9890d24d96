package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// ownWork leaves a process in the command's session, which announces itself once the command
// has exited. It writes "out" when it hears a line.
const ownWork = `exec 3<&0; command=$$; sh -c '
	while kill -0 $0 2>/dev/null; do sleep 0.01; done
	echo $1 $$; read _ <&3; echo whole >out' $command $PPID &`

// detached leaves a daemon, and prints its pid.
const detached = `setsid sleep 600 >/dev/null 2>&1 & echo $!;`

// announcedDaemon is detached, but goes on only once the daemon has its own session.
const announcedDaemon = `echo $(setsid sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1' &); `

// A verdict is the part of a report that says how an attempt ended.
type verdict struct {
	State, Cause, Reason string
	Stopped              []struct{ Command string }
}

func (b *box) lastVerdict() verdict {
	b.t.Helper()
	all := decode[[]verdict](b.run("attempt list job --json").exits(0))
	require.NotEmpty(b.t, all)
	return all[len(all)-1]
}

func TestBothWrappersWaitForTheCommandsOwnWork(t *testing.T) {
	b := newBox(t)
	wraps := []string{"attempt run --run-id job", "run --lock x"}
	var workers []worker
	for _, wrap := range wraps { // side by side, since each takes five seconds to speak
		workers = append(workers, b.in(wrap).greet(b.in(wrap).start(wrap+" --", sh(ownWork)...)))
	}
	for i, w := range workers {
		testhelpers.Until(t, "the wrapper says what it waits for", func() bool { return strings.Contains(w.Stderr(), "--linger") })
		require.Contains(t, w.Stderr(), "echo whole")
		b.run(wraps[i] + " -- echo ran").refused(3)
		w.Send("go on")
		b.finish(w.Child).exits(0)
		require.Equal(t, "whole\n", b.in(wraps[i]).read("out"))
	}
	require.Equal(t, verdict{State: "finished"}, b.lastVerdict())
}

func TestOwnWorkThatIsCutShortIsNoSuccess(t *testing.T) {
	t.Parallel()
	for _, wrap := range []string{"attempt run --run-id job", "run --lock x"} {
		t.Run(wrap+" at its timeout", func(t *testing.T) {
			b := newBox(t)
			r := b.run(wrap+" --timeout 300ms --", sh(`sleep 600 >/dev/null & echo $!`)...).exits(124)
			if r.stdout != "" { // on a busy machine the shell may not get that far
				require.False(t, testhelpers.Alive(b.adopt(r.stdout)))
			}
		})
		t.Run(wrap+" at a signal that it ignores", func(t *testing.T) {
			b := newBox(t)
			w := b.greet(b.start(wrap+" --grace 50ms --", sh(`trap "" TERM; `+ownWork)...))
			w.Signal(syscall.SIGTERM)
			require.Equal(t, 1, w.Wait(), w.Stderr())
			require.False(t, testhelpers.Alive(w.pid))
			require.NoFileExists(t, b.path("out"))
		})
	}
}

func TestRunWaitsForOwnWorkAfterASignalThatTheCommandSurvived(t *testing.T) {
	b := newBox(t)
	job := b.start("run --lock x --grace 0s --", sh(`trap 'seen=1' ABRT; echo ready; until [ "$seen" ]; do sleep 0.01; done; `+ownWork)...)
	job.Expect("ready")
	job.Signal(syscall.SIGABRT) // Unlike HUP and INT, it is not ignored under nohup or in the background.
	b.greet(job)
	b.run("claim --lock x").exits(3)
	job.Send("go on")
	b.finish(job).ok()
	require.Equal(t, "whole\n", b.read("out"))
}

func TestAnAttemptThatStopsADaemonFailsAndIsNotRetried(t *testing.T) {
	b := newBox(t)
	r := b.run("attempt run --run-id job --once --retries 2 --backoff 0s --", sh(detached)...).exits(1, "sleep 600", "--linger")
	require.False(t, testhelpers.Alive(b.adopt(r.stdout)))
	last := b.lastVerdict()
	require.Equal(t, []string{"interrupted", "leftovers", "sleep 600"}, []string{last.State, last.Cause, last.Stopped[0].Command})
	require.Len(t, b.list("job"), 1)
	require.Equal(t, "ran", b.run("attempt run --run-id job --once -- echo ran").ok())
}

func TestADetachedProcessThatEndsInTimeIsNoFailure(t *testing.T) {
	b := newBox(t)
	b.run("attempt run --run-id job --", sh(`setsid sh -c 'sleep 0.2; echo whole >out' &`)...).ok()
	require.Equal(t, "whole\n", b.read("out"))
}

func TestRunLeavesADaemonAndWaitsForTheWorkBesideIt(t *testing.T) {
	b := newBox(t)
	daemon := b.adopt(b.run("run --lock x --", sh(detached+`(sleep 0.2; echo whole >out) >/dev/null &`)...).ok())
	require.Equal(t, "whole\n", b.read("out"))
	require.True(t, testhelpers.Alive(daemon))
}

// Each script starts a real helper as its tool does, and prints the helper's pid.
func TestKnownHelpersAreNoFailureAndKeepNobodyWaiting(t *testing.T) {
	t.Parallel()
	for program, script := range map[string]string{
		"gpg-connect-agent": `GNUPGHOME=$PWD gpg-connect-agent -q 'getinfo pid' /bye 2>/dev/null | sed -n 's/^D //p'`,
		"ssh-agent":         `eval "$(ssh-agent -s -a "$PWD/agent")" >/dev/null; echo $SSH_AGENT_PID`,
		// This one stays in the command's session, and has a child.
		"git": `printf 'url=https://host\nusername=u\npassword=p\n' | git credential-cache --socket "$PWD/cache" store 2>/dev/null
			for p in /proc/[0-9]*; do tr '\0' ' ' <$p/cmdline | grep -q "^[^ ]*git credential-cache--daemon $PWD/cache" && echo ${p#/proc/}; done 2>/dev/null | head -n 1`,
	} {
		t.Run(program, func(t *testing.T) {
			testhelpers.Need(t, program)
			b := newBox(t)
			job := b.in("attempt").run("attempt run --run-id job --publish out --", sh(script+`; echo whole >"$FENCEPOST_OUTPUT"`)...)
			require.False(t, testhelpers.Alive(b.adopt(job.ok())))
			require.Equal(t, verdict{State: "finished"}, b.lastVerdict())
			require.Equal(t, "whole\n", b.read("attempt/out"))

			require.True(t, testhelpers.Alive(b.adopt(b.in("run").run("run --lock x --", sh(script)...).ok())))
		})
	}
}

func TestAnAttemptThatAnotherProcessKillsDoesNotExitWithZero(t *testing.T) {
	b := newBox(t)
	w := b.greet(b.start("attempt run --run-id job --", sh(`trap 'exit 0' TERM; `+announce+`read _`)...))
	b.recoverJob(0, "--kill")
	require.Equal(t, 1, w.Wait(), w.Stderr())
}

// The signal reaches the work directly, and ends it before the wrapper can pass anything on.
func TestOwnWorkThatASignalToTheGroupEndsIsNoSuccess(t *testing.T) {
	t.Parallel()
	for _, wrap := range []string{"attempt run --run-id job", "run --lock x"} {
		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGUSR1} {
			t.Run(fmt.Sprint(wrap, " at ", sig), func(t *testing.T) {
				b := newBox(t)
				w := b.startDetached(false, wrap, sh(ownWork)...)
				awaitOwnSession(t, w.keeper)
				w.Freeze()
				require.NoError(t, syscall.Kill(-w.Pid(), sig))
				awaitEnd(t, w.pid)
				w.Thaw()
				require.Equal(t, 1, w.Wait(), w.Stderr())
			})
		}
	}
}

// Only the wrapper is in the job's process group, so the keeper never hears of these signals.
func TestOwnWorkThatIsKilledWithOrAfterItsWrapperIsNoSuccess(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"with it", "after it", "never"} {
		t.Run(when, func(t *testing.T) {
			b := newBox(t)
			w := b.startDetached(false, "attempt run --run-id job", sh(ownWork)...)
			awaitOwnSession(t, w.keeper)
			if when != "with it" {
				w.Signal(syscall.SIGKILL)
				awaitEnd(t, w.Pid())
			}
			want := verdict{State: "interrupted", Cause: "signal"}
			switch when {
			case "with it":
				require.NoError(t, syscall.Kill(-w.Pid(), syscall.SIGKILL))
			case "after it":
				require.NoError(t, syscall.Kill(w.pid, syscall.SIGTERM))
			default:
				w.Send("go on")
				want = verdict{State: "finished"}
			}
			awaitEnd(t, w.keeper)
			b.run("attempt recover job").exits(0)
			require.Equal(t, want, b.lastVerdict())
		})
	}
}

func TestWorkThatStartsUnderAHelpersNameIsWaitedFor(t *testing.T) {
	b := newBox(t)
	const work = `(exec -a ssh-agent sh -c 'sleep 0.1; exec sh -c "sleep 0.1; echo whole >out"') & sleep 0.05`
	b.run("attempt run --", testhelpers.Need(t, "bash"), "-c", work).ok()
	require.Equal(t, "whole\n", b.read("out"))
}

func TestASignalThatEndsRunsWaitSparesItsDaemons(t *testing.T) {
	b := newBox(t)
	job := b.start("run --lock x --", sh(announcedDaemon+ownWork)...)
	daemon, w := b.adopt(job.Line()), b.greet(job)
	testhelpers.Until(t, "run says what it waits for", func() bool { return strings.Contains(w.Stderr(), "--linger") })
	w.Signal(syscall.SIGTERM)
	require.Equal(t, 1, w.Wait(), w.Stderr())
	require.False(t, testhelpers.Alive(w.pid))
	require.True(t, testhelpers.Alive(daemon))
}

func TestRunNamesTheDaemonsThatItStopsWithItsCommand(t *testing.T) {
	b := newBox(t)
	r := b.run("run --lock x --", sh(announcedDaemon+"kill $$")...).exits(143, "stopped too: pid")
	require.False(t, testhelpers.Alive(b.adopt(r.stdout)))
}
