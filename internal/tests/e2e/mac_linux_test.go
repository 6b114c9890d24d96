package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// The tests of this file run the stand-in for macOS: see testhelpers.MacBinary.

const (
	holdersWarning = "covers only processes that held the fence"
	// macSandbox makes the stand-in refuse what Codex's Seatbelt profile does.
	macSandbox = "FENCEPOST_STANDIN_SANDBOX"
	// closeDescriptors is bash that drops the hold, and the mark that is a descriptor.
	closeDescriptors = `for fd in /proc/$$/fd/1??; do eval "exec ${fd##*/}<&-"; done; `
)

func (b *box) onMac() *box {
	mac := b.with()
	mac.bin = testhelpers.MacBinary(b.t, "cmd/fencepost")
	return mac.with("PATH=" + filepath.Dir(mac.bin) + ":" + os.Getenv("PATH"))
}

func (b *box) isMac() bool { return filepath.Base(filepath.Dir(b.bin)) == "mac" }

// awaitRoster waits until the keeper has listed a process in a file that matches pattern.
func (b *box) awaitRoster(pattern string, pid int) {
	testhelpers.Until(b.t, "the process is on the roster", func() bool {
		paths, _ := filepath.Glob(b.path(pattern))
		for _, path := range paths {
			if roster, _ := os.ReadFile(path); bytes.Contains(roster, fmt.Appendf(nil, " %d ", pid)) {
				return true
			}
		}
		return false
	})
}

const attemptRoster, leaseRoster = "store/attempts/job/1/roster", "store/trees/*.roster"

func TestOnlyTheStandInLacksTheLayersOfLinux(t *testing.T) {
	shipped := newBox(t)
	for b, isMac := range map[*box]bool{shipped: false, shipped.onMac(): true} {
		program, err := os.ReadFile(b.bin)
		require.NoError(t, err)
		require.Equal(t, isMac, bytes.Contains(program, []byte(macSandbox)))
		require.Equal(t, isMac, bytes.Contains(program, []byte("internal/sys/xnu.")))

		job := b.greet(b.start(runJob, sh(announce+`(sleep 600 & echo $!); echo; read _`)...))
		orphan := b.adopt(job.Line())
		job.Expect("")
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", orphan))
		require.NoError(t, err)
		require.Equal(t, !isMac, strings.Contains(string(status), fmt.Sprintf("PPid:\t%d\n", job.keeper)), "the keeper adopts orphans")
		var own, limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_LOCKS, &own))
		require.NoError(t, unix.Prlimit(orphan, unix.RLIMIT_LOCKS, nil, &limit))
		require.Equal(t, isMac, limit == own, "the limit is no mark")
		b.recoverJob(0, "--kill", "--wait", "1m")
	}
}

func TestMacSettlesNoAttemptWhileItsWriterLives(t *testing.T) {
	t.Parallel()
	eachTreeCase(t, testhelpers.Size(101, 1), "sh node", (*box).onMac)
}

func TestMacAttemptEndsQuietlyWithTheWeakerProof(t *testing.T) {
	b := newBox(t).onMac()
	require.Equal(t, "1", b.run(runJob, printEpoch...).ok())
	b.latest().requireSettled(t, "finished", "holders")
	b.run("attempt run --run-id job --strict --", "true").exits(1, "is unresolved", "macOS cannot rule out")
	require.Equal(t, "open", b.latest().State)
}

func TestMacWaitsForAShellsBackgroundJobAndThenStopsIt(t *testing.T) {
	b := newBox(t).onMac()
	b.run("attempt run --run-id job --linger forever --", sh(`(while kill -0 $$; do sleep 0.01; done; sleep 0.1; echo late >out) >/dev/null 2>&1 &`)...).ok()
	require.Equal(t, "late\n", b.read("out"))

	ended := b.run("attempt run --run-id job --linger 1ms --", sh(`sleep 600 >/dev/null & echo $!`)...).exits(0, "stopped what the command left running")
	require.False(t, testhelpers.Alive(b.adopt(ended.stdout)))
}

func TestEachLayerOfMacOSAloneKeepsTheAttemptHeld(t *testing.T) {
	t.Parallel()
	bash := testhelpers.Need(t, "bash")
	for layer, argv := range map[string][]string{
		"descriptor": {"env", "-i", bash, "-c", announce + "read _"},
		"variable":   append([]string{bash, "-c", closeDescriptors + `exec "$@"`, "bash"}, role("work")...),
		"roster":     {"env", "-i", bash, "-c", closeDescriptors + announce + "read _"},
	} {
		t.Run(layer, func(t *testing.T) {
			b := newBox(t).onMac()
			job := b.greet(b.start(runJob, argv...))
			b.awaitRoster(attemptRoster, job.pid)
			job.orphan(t)
			if layer != "roster" {
				require.NoError(t, os.Remove(b.path(attemptRoster)))
			}
			held := b.recoverJob(3)
			require.Equal(t, []int{job.pid}, held.pids())
			require.Equal(t, layer != "descriptor", strings.Contains(held.Reason, "fence is closed"), held.Reason)

			b.run("attempt recover job --kill --strict").exits(5, "macOS cannot rule out")
			require.False(t, testhelpers.Alive(job.pid))
			b.run("attempt recover job").exits(0, holdersWarning)
			b.latest().requireSettled(t, "interrupted", "holders")
		})
	}
}

func TestMacClaimsNoMoreThanHoldersWhenAProcessHasEscaped(t *testing.T) {
	b := newBox(t).onMac()
	job := b.greet(b.start(runJob, testhelpers.Need(t, "bash"), "-c", closeDescriptors+announce+"read _"))
	b.awaitRoster(attemptRoster, job.pid)
	job.orphan(t)
	require.NoError(t, os.Remove(b.path(attemptRoster)))
	b.recoverJob(5, "--strict")
	b.run("attempt recover job").exits(0, holdersWarning)
	b.latest().requireSettled(t, "interrupted", "holders")
	require.True(t, testhelpers.Alive(job.pid), "this is the process that no layer covers")
}

func TestMacRosterStopsNoStranger(t *testing.T) {
	b := newBox(t).onMac()
	job := b.greet(b.start(runJob, testhelpers.Need(t, "bash"), "-c", closeDescriptors+announce+"read _"))
	b.awaitRoster(attemptRoster, job.pid)
	job.orphan(t)
	roster := b.read(attemptRoster)
	b.recoverJob(3)

	b.write(attemptRoster, strings.ReplaceAll(roster, "0\n", "1\n")) // a later process with the same pid
	b.recoverJob(5, "--kill", "--strict")
	if os.Geteuid() == 0 {
		b.write(attemptRoster, roster)
		require.NoError(t, os.Chown(b.path(attemptRoster), 12345, 12345))
		b.recoverJob(5, "--kill", "--strict")
	}
	require.True(t, testhelpers.Alive(job.pid))
}

func TestMacKeeperInsideAStoppedTreeRecordsNoSuccess(t *testing.T) {
	b := newBox(t).onMac()
	inner := announce + `fencepost attempt run --run-id inner -- sh -c 'trap "exit 0" TERM; ` + announce + `while :; do sleep 0.01; done' & echo $! >controller; read _`
	outer := b.greet(b.start(runJob, sh(inner)...))
	b.greet(outer.Child)
	testhelpers.Until(t, "the inner controller is known", func() bool {
		pid, _ := os.ReadFile(b.path("controller"))
		return bytes.HasSuffix(pid, []byte("\n"))
	})
	kill(t, b.adopt(strings.TrimSpace(b.read("controller"))))
	outer.orphan(t)
	b.recoverJob(0, "--kill", "--grace", "1m")
	b.run("attempt recover inner --wait 1m").exits(0)
	require.Equal(t, "interrupted", b.list("inner")[0].State)
}

func TestMacTakeoverStopsTheOldTreeAndSaysOnceWhatItCannotProve(t *testing.T) {
	b := newBox(t).onMac()
	w := b.greet(b.start("run --lock job --", "env", "-i", testhelpers.Need(t, "bash"), "-c", closeDescriptors+announce+"read _"))
	b.awaitRoster(leaseRoster, w.pid)
	w.orphan(t)
	b.run("run --lock job --strict -- echo ran").refused(3, "macOS cannot rule out")
	require.False(t, testhelpers.Alive(w.pid))
	b.run("run --lock job --strict=false -- true").exits(0, "macOS cannot rule out")
	b.run("run --lock job --strict -- true").ok()
	b.in("store/trees").requireEmpty()
}

func TestMacWrapperStopsTheCommandOfAKilledKeeper(t *testing.T) {
	b := newBox(t).onMac()
	w := b.greet(b.start("run --lock job --", sh(announce+"read _")...))
	kill(t, w.keeper)
	require.Equal(t, 4, w.Wait(), w.Stderr())
	require.False(t, testhelpers.Alive(w.pid))
	b.in("store/trees").requireEmpty()
}

func TestMacRenewsAgainOnceItsCommandIsContinued(t *testing.T) {
	b := newBox(t).onMac()
	w := b.startWorker("run --lock job --ttl 300ms --")
	testhelpers.FreezePid(t, w.pid)
	b.awaitExpiry()
	require.NoError(t, syscall.Kill(w.pid, syscall.SIGCONT))
	testhelpers.Until(t, "the lease is renewed", func() bool { return b.claims()[0].Live })
	w.Send("0")
	require.Zero(t, w.Wait(), w.Stderr())
}

func TestMacSandboxWithoutAProcessListStillStopsTheTree(t *testing.T) {
	b := newBox(t).onMac().with(macSandbox + "=1")
	ended := b.run("attempt run --run-id job --linger 0 --", sh(`sleep 600 >/dev/null & echo $!`)...).exits(0, "kern.proc.all", holdersWarning)
	require.False(t, testhelpers.Alive(b.adopt(ended.stdout)))

	w := b.startWorker("run --lock job --")
	b.awaitRoster(leaseRoster, w.pid)
	w.orphan(t)
	b.run("run --lock job --strict=false -- true").exits(0, "may still run")
	require.False(t, testhelpers.Alive(w.pid))
}

func TestMacProvesARestartThoughTheDeviceNumberChanges(t *testing.T) {
	b := newBox(t).onMac()
	b.write("machine", "one-machine\n")
	for _, dir := range []string{"lower", "upper", "work", "disk", "spare"} {
		b.in(dir)
	}
	// Each boot mounts the same files anew. The spare mount takes the last boot's device number.
	boot := func(name, spare, script string) *testhelpers.Child {
		b.write(name, name+"\n")
		words := append(unshare(t, "--mount"), "sh", "-ec", spare+`
			mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay disk || { echo refused; exit; }
			mount --bind `+name+` `+bootIDPath+`; [ ! -f /etc/machine-id ] || mount --bind machine /etc/machine-id
			stat -c %d disk; export FENCEPOST_STORE=$PWD/disk/store; `+script)
		return testhelpers.StartCmd(t, b.command(words[0], words[1:]...))
	}
	b.write("read.sh", announce+"read _")
	first := boot("first", "", `exec fencepost attempt run --run-id job -- sh -c '`+announce+`exec fencepost run --lock job --ttl 1s -- sh read.sh'`)
	device := first.Line()
	if _, err := os.Stat("/etc/machine-id"); err != nil || device == "refused" {
		testhelpers.Missing(t, "overlay mounts, and /etc/machine-id")
	}
	outer, inner := b.greet(first), b.greet(first)
	all := []int{first.Pid(), outer.keeper, outer.pid, inner.keeper, inner.pid}
	for _, pid := range all {
		testhelpers.FreezePid(t, pid)
	}
	for _, pid := range slices.Backward(all) {
		kill(t, pid)
	}

	// Leases take a mounted boot id for a container's, and so wait for the last one to run out.
	second := boot("second", `until mount -t tmpfs spare spare && [ "$(stat -c %d spare)" -ge `+device+` ]; do :; done`,
		`until fencepost status >/dev/null 2>&1; do sleep 0.05; done; fencepost run --lock job --strict -- true; fencepost attempt recover job --strict --json`)
	if second.Line() == device {
		t.Skip("the device number came back, which depends on what other tests unmount meanwhile")
	}
	r := decode[[]report](b.finish(second).exits(0))[0]
	r.requireSettled(t, "interrupted", "reboot")
	require.Equal(t, "quarantined", r.Workspace.State)
}
