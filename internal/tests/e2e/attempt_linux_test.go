package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const runJob = "attempt run --run-id job --"

var printEpoch = role("env", "FENCEPOST_EPOCH")

func TestRetryStartsOnlyAfterTheOldWorkerIsGone(t *testing.T) {
	b := newBox(t)
	first := b.startWorker(runJob)
	first.Kill()

	b.run(runJob, printEpoch...).refused(3, "run job epoch 1 is held", fmt.Sprintf("pid %d ", first.pid), "--wait")
	b.run("attempt run --run-id job --wait 50 --conflict-exit-code 75 --", printEpoch...).refused(75)
	require.Len(t, b.list(), 1, "a refusal takes no epoch")

	retry := b.start("attempt run --run-id job --wait 5m --", printEpoch...)
	first.Send("7")
	require.Equal(t, "2", b.finish(retry).ok())
	reports := b.list()
	reports[0].requireSettled(t, "finished", "tree")
	require.Equal(t, 7, *reports[0].ExitCode, "the keeper records the exit without its controller")
	require.Equal(t, "removed", reports[0].Workspace.State)
}

func TestOnlyOneOfManySimultaneousControllersRuns(t *testing.T) {
	b := newBox(t)
	var rivals []*testhelpers.Child
	for range 8 {
		rivals = append(rivals, b.start(runJob, role("work")...))
	}
	var running []*testhelpers.Child
	for _, rival := range rivals {
		if _, started := rival.Next(); started {
			running = append(running, rival)
		} else {
			require.Equal(t, 3, rival.Wait(), rival.Stderr())
		}
	}
	require.Len(t, running, 1)
	b.finish(running[0]).ok()
}

func TestLateWorkerIsRefused(t *testing.T) {
	b := newBox(t)
	b.write("id.json", b.run(runJob, role("env", "FENCEPOST_FENCE")...).ok())
	b.run("fence hold id.json --", printEpoch...).refused(3, "run job epoch 1 is fenced")
}

func TestOutsideHolderKeepsTheAttemptHeld(t *testing.T) {
	b := newBox(t)
	job := b.startWorker(runJob)
	b.write("id.json", string(b.latest().Fence))
	outsider := b.startWorker("fence hold id.json --")

	b.finish(job.Child).exits(1, "run job epoch 1 is held", "outside its tree")
	require.Equal(t, "held", b.recoverJob(3, "--kill").State)
	require.True(t, testhelpers.Alive(outsider.pid))
	b.finish(outsider.Child).ok()
	b.recoverJob(0).requireSettled(t, "finished", "tree")
}

func TestCommandSeesItsAttempt(t *testing.T) {
	b := newBox(t)
	out := b.run(runJob, sh(`echo $FENCEPOST_RUN_ID $FENCEPOST_EPOCH $(pwd -P) $(stat -c %a "$FENCEPOST_WORKSPACE") $FENCEPOST_WORKSPACE $FENCEPOST_FENCE`)...).ok()
	r := b.latest()
	require.Equal(t, []string{"job", "1", b.dir, "700", r.Workspace.Path, string(r.Fence)}, strings.Fields(out))
}

func TestInWorkspaceUnderAChosenRoot(t *testing.T) {
	b := newBox(t)
	b.write("tool", "#!/bin/sh\npwd -P; printenv PWD; touch result\n")
	require.NoError(t, os.Symlink(b.in("real").dir, b.path("link")))

	out := b.run("attempt run --run-id job --in-workspace --workspace-root link/new --", "./tool").exits(0, "kept the workspace").stdout
	workspace := b.latest().Workspace
	require.Equal(t, b.path("real/new"), filepath.Dir(workspace.Path))
	require.Equal(t, workspace.Path+"\n"+workspace.Path, out)
	require.Equal(t, "quarantined", workspace.State)
	require.FileExists(t, filepath.Join(workspace.Path, "result"))
}

func TestRelativeStoreVariableKeepsItsMeaningInTheWorkspace(t *testing.T) {
	b := newBox(t).with("FENCEPOST_STORE=store")
	b.run("claim --lock db --ttl 1h").ok()
	b.run("attempt run --in-workspace -- fencepost claim --lock db").refused(3)
}

func TestWorkspaceSwappedForALinkIsQuarantined(t *testing.T) {
	b := newBox(t)
	b.in("victim")
	b.run(runJob, sh(`rmdir "$FENCEPOST_WORKSPACE" && ln -s "$PWD/victim" "$FENCEPOST_WORKSPACE"`)...).exits(0, "symbolic link")
	require.Equal(t, "quarantined", b.latest().Workspace.State)
	require.DirExists(t, b.path("victim"))
}

func TestOnceSkipsOnlyARunThatFinishedWithZero(t *testing.T) {
	b := newBox(t)
	const once = "attempt run --run-id job --once --"
	b.run(once, "false").exits(1)
	b.run(once, sh("kill -9 $$")...).exits(137)
	b.latest().requireSettled(t, "interrupted", "tree")
	require.Equal(t, "3", b.run(once, printEpoch...).ok())
	b.run(once, printEpoch...).refused(0, "epoch 3 has already finished")
	require.Equal(t, "4", b.run(runJob, printEpoch...).ok())
}

func TestStoppedCommandThatExitsWithZeroIsNoSuccess(t *testing.T) {
	t.Parallel()
	polite := sh(`trap 'exit 0' TERM; ` + announce + `while :; do sleep 1 & wait; done`)
	t.Run("kill", func(t *testing.T) {
		b := newBox(t)
		job := b.greet(b.start(runJob, polite...))
		require.Equal(t, "2", b.run("attempt run --run-id job --kill --once --", printEpoch...).ok())
		b.finish(job.Child).exits(1, "counts as interrupted")
		b.list()[0].requireSettled(t, "interrupted", "tree")
	})
	t.Run("forwarded signal", func(t *testing.T) {
		b := newBox(t)
		job := b.greet(b.start(runJob, polite...))
		job.Signal(syscall.SIGTERM)
		b.finish(job.Child).ok()
		b.latest().requireSettled(t, "interrupted", "tree")
	})
	t.Run("outer tree", func(t *testing.T) {
		b := newBox(t)
		outer := b.start("run --lock outer --", sh(`fencepost `+runJob+` "$@" & echo $! >controller; read _; echo written; read _`, polite...)...)
		inner := b.greet(outer)
		outer.Send("")
		outer.Expect("written")
		// Without its controller, no signal passes through the inner keeper.
		kill(t, b.adopt(strings.TrimSpace(b.read("controller"))))
		b.run("break --why test", inner.token).ok()
		require.Equal(t, 4, outer.Wait())
		require.Equal(t, "interrupted", b.recoverJob(0).State)
	})
	t.Run("timeout", func(t *testing.T) {
		b := newBox(t)
		b.run("attempt run --run-id job --timeout 200ms --", polite...).exits(124, "stopped after 200ms")
		b.latest().requireSettled(t, "interrupted", "tree")
	})
}

func TestKillIsTermThenKillAfterTheGrace(t *testing.T) {
	b := newBox(t)
	job := b.greet(b.start(runJob, sh(`trap 'echo term' TERM; `+announce+`while :; do read _; done`)...))
	testhelpers.FreezePid(t, job.pid)

	patient := b.start("attempt recover job --kill --grace 1h")
	job.Expect("term")
	require.Equal(t, "held", b.recoverJob(3).State)
	require.False(t, patient.Exited())

	b.recoverJob(0, "--kill", "--grace", "0").requireSettled(t, "interrupted", "tree")
	require.Equal(t, 137, job.Wait())
	b.finish(patient).ok()
}

func TestKillReachesOnlyTheRunsThatAreNamed(t *testing.T) {
	b := newBox(t)
	job, other := b.startWorker(runJob), b.startWorker("attempt run --run-id other --")
	b.run("attempt recover --kill").refused(1, "--kill needs run ids, or --all")
	b.recoverJob(0, "--kill")
	require.False(t, testhelpers.Alive(job.pid))
	require.True(t, testhelpers.Alive(other.pid))
	b.run("attempt recover --kill --all").ok()
	require.False(t, testhelpers.Alive(other.pid))
}

func TestKillSparesItselfAndItsAncestors(t *testing.T) {
	b := newBox(t)
	r := b.run(runJob, sh(`fencepost attempt recover job --kill --grace 0 >/dev/null; echo alive $?`)...)
	require.Equal(t, "alive 3", r.exits(1, "cannot stop run job").stdout)
}

func TestWhatTheCommandLeavesIsStoppedBeforeTheProof(t *testing.T) {
	b := newBox(t)
	job := b.greet(b.start("attempt run --run-id job --linger 0 --grace 10ms --",
		sh(`setsid sh -c 'trap "" TERM; echo '$PPID' $$; exec sleep 600' & read _; exit 0`)...))
	b.finish(job.Child).ok()
	require.False(t, testhelpers.Alive(job.pid))
	b.latest().requireSettled(t, "finished", "tree")
}

func TestControllerStandsInForAKilledKeeper(t *testing.T) {
	b := newBox(t).withoutCgroups()
	job := b.startWorker(runJob)
	kill(t, job.keeper)
	testhelpers.Until(t, "the controller notices", func() bool { return strings.Contains(job.Stderr(), "waiting for pid") })
	require.Equal(t, "held", b.recoverJob(3).State)

	job.Signal(syscall.SIGTERM)
	require.Equal(t, 1, job.Wait())
	require.Contains(t, job.Stderr(), "exit status is unknown")
	r := b.latest()
	r.requireSettled(t, "interrupted", "scan")
	require.Nil(t, r.ExitCode)
}

func TestFenceThatIsNotThePinnedOneBlocksTheRunUntilAbandon(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"missing":  `rm "$f"`,
		"replaced": `cp "$f" "$f.new" && mv "$f.new" "$f"`,
		"corrupt":  `head -c 100 /dev/zero | dd of="$f" conv=notrunc status=none`,
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			job := b.startWorker(runJob)
			job.Kill()
			path := b.latest().fencePath(t)
			b.with("f=" + path).script(damage).ok()

			b.run("attempt abandon job --why gone").refused(3, strconv.Itoa(job.pid))
			job.Send("0")
			awaitEnd(t, job.keeper)
			b.run(runJob, printEpoch...).refused(5, "run job epoch 1 is unresolved", path, "attempt abandon job")
			require.Equal(t, "unresolved", b.recoverJob(5, "--wait", "1m").State)
			require.Equal(t, "open", b.latest().State)
			if name == "missing" {
				require.NoFileExists(t, path)
			}
			b.run("attempt run --run-id other -- true").ok()

			b.run("attempt abandon job").refused(1, "--why")
			r := decode[report](b.run("attempt abandon job --json --why", "disk swapped").exits(0))
			require.Equal(t, []string{"abandoned", "", "disk swapped"}, []string{r.State, r.Proof, r.Reason})
			require.Equal(t, "2", b.run("attempt run --run-id job --once --", printEpoch...).ok())
		})
	}
}

func TestControllerReportsAFenceLostUnderIt(t *testing.T) {
	b := newBox(t)
	job := b.startWorker(runJob)
	require.NoError(t, os.Remove(b.latest().fencePath(t)))
	b.finish(job.Child).exits(1, "the command exited with 0", "unresolved")
}

func TestAbandonPrefersAProof(t *testing.T) {
	b := newBox(t).withoutCgroups()
	b.run("attempt abandon job --why x").refused(1, "no attempt")
	job := b.startWorker(runJob)
	b.run("attempt abandon job --why x").refused(3, "is held")
	job.orphan(t)
	kill(t, job.pid)
	b.run("attempt abandon job --why x").exits(0, "nothing to abandon")
	b.latest().requireSettled(t, "interrupted", "scan")
}

func TestRecoverReportsTheWorstStateAndSettlesTheRest(t *testing.T) {
	b := newBox(t)
	b.run("attempt run --run-id done -- true").ok()
	b.startWorker("attempt run --run-id live --")
	dead := b.startWorker("attempt run --run-id dead --")
	dead.orphan(t)
	kill(t, dead.pid)
	states := func(status int) (states []string) {
		for _, r := range decode[[]report](b.run("attempt recover --json").exits(status)) {
			states = append(states, r.RunID+" "+r.State)
		}
		return states
	}
	require.Equal(t, []string{"dead interrupted", "live held"}, states(3))

	b.startWorker(runJob)
	require.NoError(t, os.Remove(b.latest().fencePath(t)))
	require.Equal(t, []string{"job unresolved", "live held"}, states(5))
}

func TestListNeverClosesAFence(t *testing.T) {
	b := newBox(t)
	job := b.startWorker(runJob)
	job.orphan(t)
	kill(t, job.pid)
	r := b.latest()
	require.Equal(t, []string{"open", "present"}, []string{r.State, r.Workspace.State})
	b.write("id.json", string(r.Fence))
	b.run("fence hold id.json -- true").ok()
}

func TestBadAttemptInputCreatesNothing(t *testing.T) {
	b := newBox(t)
	for _, c := range []struct{ flag, value, cause string }{
		{"--run-id", "", "--run-id is empty"},
		{"--run-id", "../up", "run id"},
		{"--run-id", "a b", "run id"},
		{"--run-id", strings.Repeat("x", 129), "run id"},
		{"--run-id", "auto-0123456789abcdef0123", "was generated"},
		{"--store", strings.Repeat("long/", 90), "limit is 448"},
		{"--store", "not\xffutf8", "UTF-8"},
		{"--workspace-root", "/dev/null", "workspace root"},
		{"--timeout", "5", "with a unit"},
		{"--wait", "-1s", "with a unit"},
		{"--conflict-exit-code", "256", "0 to 255"},
	} {
		b.run("attempt run", c.flag, c.value, "--", "touch", "ran").refused(1, c.cause)
	}
	b.run("attempt recover ../up").refused(1, "run id")
	b.requireEmpty()

	require.NoError(t, os.Chmod(b.in("open").dir, 0o777))
	b.run("attempt run --workspace-root open -- true").refused(1, "other users can write")
	require.NoDirExists(t, b.path("store"))
}

func TestOddPathsWork(t *testing.T) {
	b := newBox(t).in("a b?c#d%20é").with("FENCEPOST_STORE=")
	b.run(runJob, "true").exits(0)
	require.Equal(t, b.path(".fencepost/attempts/job/1/fence/fence.sqlite"), b.latest().fencePath(t))
	b.write("id.json", b.run("fence create --run-id x", "f ?#%41é").ok())
	b.run("fence hold id.json -- true").ok()
	require.JSONEq(t, `{"status":"fenced","alreadyFenced":false}`, b.run("fence try id.json").ok())
}

func TestAttemptsWorkUnderAnyUmask(t *testing.T) {
	b := newBox(t)
	require.Equal(t, "0002\n0077", b.script(`
		umask 002; mkdir store; fencepost attempt run -- sh -c umask
		umask 077; fencepost attempt run -- sh -c umask`).ok())
}
