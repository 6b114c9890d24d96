package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// writer appends to a log until it is killed, or its directory is removed. Only
// KILL ends it, so no polite clean-up can hide a wrong proof.
const writer = `trap '' TERM HUP; echo $$; while echo w >> log; do /bin/sleep 0.01; done 2>/dev/null`

// launchers start writer.sh from a real tool. $1 is plain, detached or cleared.
var launchers = []struct{ program, file, source, run string }{
	{"sh", "launch.sh", `
case $1 in
plain) sh writer.sh ;;
detached) (setsid sh writer.sh &); read _ ;;
cleared) (setsid env -i /bin/sh writer.sh &); read _ ;;
esac`, "sh launch.sh"},
	{"make", "Makefile", `
plain: idle attached
attached: ; @sh writer.sh
detached: idle ; @:
cleared: idle ; @:
idle: ; @case $(MAKECMDGOALS) in detached) (setsid sh writer.sh &);; cleared) (setsid env -i /bin/sh writer.sh &);; esac; sleep 600
`, "make -s -j2"},
	{"python3", "launch.py", `
import subprocess, sys
mode = sys.argv[1]
subprocess.Popen(["/bin/sh", "writer.sh"], start_new_session=mode != "plain", env={} if mode == "cleared" else None)
sys.stdin.read()
`, "python3 launch.py"},
	{"node", "launch.js", `
const mode = process.argv[2];
require("child_process").spawn("/bin/sh", ["writer.sh"], {
  stdio: ["ignore", "inherit", "inherit"], detached: mode !== "plain", env: mode === "cleared" ? {} : process.env,
});
process.stdin.resume();
`, "node launch.js"},
}

// A fate is what happens to one process: nothing, a kill or a freeze.
const fates = "-kf"

func TestNoAttemptIsSettledWhileItsWriterLives(t *testing.T) {
	t.Parallel()
	eachTreeCase(t, testhelpers.Size(26, 1), "sh make python3 node", (*box).withoutCgroups)
}

// eachTreeCase runs one in every so many cases, in the box that prepare returns. For the launchers
// whose programs are in always, it also runs each case in which all three processes are killed.
func eachTreeCase(t *testing.T, every int, always string, prepare func(*box) *box) {
	for i, l := range launchers {
		for j, mode := range []string{"plain", "detached", "cleared"} {
			for n := 1; n < 27; n++ {
				fate := string([]byte{fates[n/9], fates[n/3%3], fates[n%3]})
				if (fate != "kkk" || !slices.Contains(strings.Fields(always), l.program)) && (n+7*i+2*j)%every != 0 {
					continue
				}
				t.Run(l.program+"/"+mode+"/"+fate, func(t *testing.T) {
					b := prepare(newBox(t))
					testhelpers.Need(t, l.program)
					b.write(l.file, l.source)
					b.write("writer.sh", writer)
					proveTree(b, l.run+" "+mode, fate)
				})
			}
		}
	}
}

// proveTree deals the fates to the controller, the keeper and the command.
func proveTree(b *box, command, fate string) {
	t := b.t
	job := b.greet(b.start("attempt run --run-id job --grace 1h --", sh(announce+"exec "+command)...))
	writerPid := b.adopt(job.Line())
	t.Cleanup(func() { b.run("attempt recover job --kill --grace 0") })
	bystander := testhelpers.StartCmd(t, b.command("sh", "-c",
		`exec 3<"$0"; trap 'echo signalled' TERM CONT HUP INT; echo open; until read _; do :; done; echo unharmed`, b.latest().fencePath(t)))
	bystander.Expect("open")

	// Python and Node pass on no descriptor, so on macOS only the keeper's roster shows the writer.
	if b.isMac() && (strings.HasPrefix(command, "python3") || strings.HasPrefix(command, "node")) {
		b.awaitRoster(attemptRoster, writerPid)
	}

	victims := []int{job.Pid(), job.keeper, job.pid}
	for i, pid := range victims {
		if fate[i] != '-' {
			testhelpers.FreezePid(t, pid)
		}
	}
	for i := len(victims) - 1; i >= 0; i-- {
		if fate[i] == 'k' {
			kill(t, victims[i])
		}
	}

	held := b.recoverJob(3)
	require.Equal(t, "held", held.State)
	require.Contains(t, held.pids(), writerPid)
	require.NotContains(t, held.pids(), bystander.Pid())
	b.run(runJob, printEpoch...).refused(3)
	require.True(t, testhelpers.Alive(writerPid))

	if fate[0] == 'f' {
		require.Contains(t, held.pids(), job.Pid(), "a frozen controller is named")
		job.Kill()
	}
	proof := "tree"
	if fate[1] == 'k' {
		proof = "scan"
	}
	settled := b.recoverJob(0, "--kill", "--grace", "0", "--wait", "1m")
	require.False(t, testhelpers.Alive(writerPid), "the writer outlives the proof")
	require.NoError(t, os.WriteFile(b.path("log"), nil, 0o600))
	require.Equal(t, "interrupted", settled.State)
	// A keeper that is slow to wake may be killed before it has recorded anything.
	proofs := []string{proof, "scan", "cgroup"}
	if b.isMac() {
		proofs = []string{"holders"}
	}
	require.Contains(t, proofs, settled.Proof)

	require.Equal(t, "2", b.run(runJob, printEpoch...).ok())
	require.Empty(t, b.read("log"), "a write landed after the proof")
	bystander.Send("")
	bystander.Expect("unharmed")
}

// shed is bash that drops what may tie a process to its tree, and then waits.
func shed(t *testing.T, descriptor, variable, limit bool) []string {
	script := announce
	if descriptor {
		script = `for fd in /proc/$$/fd/1??; do eval "exec ${fd##*/}<&-"; done; ` + script
	}
	if limit {
		script = "ulimit -x 1000; " + script
	}
	argv := []string{testhelpers.Need(t, "bash"), "-c", script + "read _"}
	if variable {
		argv = append([]string{"env", "-i"}, argv...)
	}
	return argv
}

func TestEachLayerAloneKeepsTheAttemptHeld(t *testing.T) {
	t.Parallel()
	for _, layer := range []string{"keeper", "descriptor", "variable", "limit"} {
		t.Run(layer, func(t *testing.T) {
			b := newBox(t).withoutCgroups()
			job := b.greet(b.start(runJob, shed(t, layer != "descriptor", layer != "variable", layer != "limit")...))
			if layer == "keeper" {
				job.Kill()
			} else {
				job.orphan(t)
			}
			held := b.recoverJob(3)
			require.Equal(t, layer == "variable" || layer == "limit", strings.Contains(held.Reason, "fence is closed"), held.Reason)
			kill(t, job.pid)
			require.Equal(t, "interrupted", b.recoverJob(0, "--wait", "1m").State)
		})
	}
}

func TestKeeperOutlivesAKillOfTheWholeJob(t *testing.T) {
	b := newBox(t)
	cmd := b.command(b.bin, append(strings.Fields(runJob), role("work")...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	job := b.greet(testhelpers.StartCmd(t, cmd))
	awaitOwnSession(t, job.keeper)
	require.NoError(t, syscall.Kill(-job.Pid(), syscall.SIGKILL))
	r := b.recoverJob(0, "--wait", "1m")
	r.requireSettled(t, "interrupted", "tree")
	require.Equal(t, 137, *r.ExitCode)
}

func TestUnmarkedChildOfAMarkedProcessIsFoundAndStopped(t *testing.T) {
	b := newBox(t).withoutCgroups()
	job := b.greet(b.start(runJob, sh(announce+`"$@"; exit`, shed(t, true, true, true)...)...))
	child := b.greet(job.Child)
	job.orphan(t)
	require.ElementsMatch(t, []int{job.pid, child.pid}, b.recoverJob(3).pids())
	b.recoverJob(0, "--kill").requireSettled(t, "interrupted", "scan")
	require.False(t, testhelpers.Alive(child.pid))
}

func TestNestedTreeKeepsTheOuterMarks(t *testing.T) {
	t.Parallel()
	for name, cleared := range map[string]bool{"variable": false, "limit": true} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t).withoutCgroups()
			nest := announce + `exec env -i "$(command -v fencepost)" attempt run --store store --run-id inner -- "$@"`
			outer := b.greet(b.start(runJob, sh(nest, shed(t, true, cleared, !cleared)...)...))
			inner := b.greet(outer.Child)
			outer.orphan(t)
			testhelpers.FreezePid(t, inner.keeper)
			kill(t, outer.pid)
			kill(t, inner.keeper)

			require.Equal(t, []int{inner.pid}, b.recoverJob(3).pids())
			b.run("attempt recover inner").exits(3, fmt.Sprintf("pid %d ", inner.pid))
			kill(t, inner.pid)
			b.run("attempt recover").ok()
		})
	}
}

func TestProofFromAnotherPIDNamespaceCoversOnlyHolders(t *testing.T) {
	b := newBox(t)
	job := b.startWorker(runJob)
	job.orphan(t)
	b.finish(b.elsewhere("attempt recover job")).exits(3, "another PID namespace")
	b.finish(b.elsewhere("attempt recover job --kill")).exits(3, "cannot stop")
	kill(t, job.pid)

	b.finish(b.elsewhere("attempt recover job")).exits(5, "--strict=false")
	b.finish(b.elsewhere("attempt run --run-id job --", printEpoch...)).refused(5)
	require.Equal(t, "open", b.latest().State)
	b.finish(b.elsewhere("attempt recover job --strict=false")).exits(0, "covers only processes that held the fence")
	b.latest().requireSettled(t, "interrupted", "holders")
}

func TestDrainedTreeIsProofInAnyPIDNamespace(t *testing.T) {
	b := newBox(t)
	job := b.startWorker(runJob)
	job.Kill()
	job.Send("0")
	b.finish(b.elsewhere("attempt recover job --strict --wait 1m")).ok()
	b.latest().requireSettled(t, "finished", "tree")
}

func TestScanIsNoProofWithoutRoomForTheMark(t *testing.T) {
	b := newBox(t)
	cmd := b.command(testhelpers.Need(t, "bash"), append([]string{"-c", `ulimit -x 1000; exec fencepost ` + runJob + ` "$@"`, "bash"}, role("work")...)...)
	job := b.greet(testhelpers.StartCmd(t, cmd))
	job.orphan(t)
	require.Equal(t, []int{job.pid}, b.recoverJob(3).pids())
	kill(t, job.pid)
	require.Contains(t, b.recoverJob(5, "--strict").Reason, "ulimit -Hx")
}
