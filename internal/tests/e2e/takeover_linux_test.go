package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// isGone is a command that says whether a process could still run when it started.
func isGone(pid int) []string {
	return sh(`if grep -qs '^State:.[^ZX]' /proc/$1/status; then echo alive; else echo gone; fi`, fmt.Sprint(pid))
}

func (b *box) awaitExpiry() {
	b.t.Helper()
	testhelpers.Until(b.t, "the lease runs out", func() bool { return !b.claims()[0].Live })
}

func TestTakeoverStopsTheOldTreeBeforeTheNewCommandStarts(t *testing.T) {
	t.Parallel()
	for _, fate := range []string{"frozen", "killed"} {
		t.Run(fate, func(t *testing.T) {
			b := newBox(t).withoutCgroups()
			old := b.greet(b.start("run --file src --ttl 1s --", sh(announce+`setsid env -i /bin/sh -c "$1" & wait`, writer)...))
			writerPid := b.adopt(old.Line())
			if fate == "killed" {
				old.orphan(t)
			} else {
				testhelpers.FreezePid(t, old.keeper)
				testhelpers.FreezePid(t, old.pid)
			}
			b.run("run --file src2 -- true").ok()
			require.True(t, testhelpers.Alive(writerPid), "a claim on something else stops nothing")

			require.Equal(t, "gone", b.run("run --file src/a.go --wait 1m --grace 10ms --", isGone(writerPid)...).ok())
			if fate == "frozen" {
				require.Equal(t, 4, old.Wait())
			}
			records, err := os.ReadDir(b.path("store/trees"))
			require.NoError(t, err)
			require.Empty(t, records)
		})
	}
}

func TestTakeoverFindsTheTreeOfALinkThatWasReplaced(t *testing.T) {
	b := newBox(t)
	b.script("touch target; ln -s target link").ok()
	old := b.startWorker("run --file link --")
	old.orphan(t)
	b.script("rm link; touch link").ok()
	require.Equal(t, "gone", b.run("run --file link --", isGone(old.pid)...).ok())
}

func TestClaimOutlastsTheTakeoverThatItWaitsFor(t *testing.T) {
	b := newBox(t)
	old := b.greet(b.start("run --lock job --ttl 1h --", sh(`trap '' TERM; `+announce+`read _`)...))
	old.orphan(t)
	b.run("claim --lock job --ttl 1s --grace 1200ms").ok()
	require.False(t, testhelpers.Alive(old.pid))
}

func TestKeeperChecksItsTokenAfterItRecordsItsTree(t *testing.T) {
	b := newBox(t)
	// A FIFO in the place of the next record's draft holds the keeper up at that step.
	next := fmt.Sprint(decode[int64](b.run("run --lock job --", role("env", "FENCEPOST_TOKEN")...)) + 1)
	require.NoError(t, syscall.Mkfifo(b.path("store/trees/"+next+".new"), 0o600))
	late := b.start("run --lock job --ttl 1h -- echo ran")
	testhelpers.Until(t, "the lease is granted", func() bool { return len(b.claims()) == 1 })
	b.run("break --why test", next).ok()
	require.Contains(t, b.read("store/trees/"+next+".new"), "marks")
	b.finish(late).refused(3, "nothing was started")
}

func TestAnotherUsersTreeIsReportedAndNotStopped(t *testing.T) {
	testhelpers.NeedRoot(t, "to be two users")
	b := newBox(t)
	const nobody = 65534
	require.NoError(t, os.Chown(b.in("store").dir, nobody, nobody))
	require.NoError(t, os.Chmod(b.dir, 0o755))
	job := b.startWorker("run --lock job --")
	job.orphan(t)

	cmd := b.command(b.bin, "claim", "--lock", "job", "--strict")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	b.finish(testhelpers.StartCmd(t, cmd)).refused(3, fmt.Sprintf("cannot stop pid %d ", job.pid))
	require.True(t, testhelpers.Alive(job.pid))
}

func TestLeaseLostDuringATakeoverStartsNothing(t *testing.T) {
	b := newBox(t)
	oldest := b.greet(b.start("run --lock job --", sh(`trap 'echo term' TERM; `+announce+`until read _; do :; done`)...))
	oldest.orphan(t)
	late := b.start("run --lock job --grace 1h -- echo ran")
	oldest.Expect("term")
	b.run("break --why test", fmt.Sprint(b.claims()[0].Token)).ok()
	oldest.Send("")
	b.finish(late).refused(3, "the lease ended")
}

func TestSuspendedCommandIsNotRenewedButKeepsAnUntakenLease(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 300ms --")
	testhelpers.FreezePid(t, job.pid)
	b.awaitExpiry()
	require.NoError(t, syscall.Kill(job.pid, syscall.SIGCONT))
	testhelpers.Until(t, "the lease is renewed", func() bool { return b.claims()[0].Live })
	b.finish(job.Child).ok()
}

func TestSuspendedCommandIsStoppedWhenItsLeaseEnds(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 300ms --")
	testhelpers.FreezePid(t, job.pid)
	b.awaitExpiry()
	b.run("break --why test", job.token).ok()
	require.Equal(t, 4, job.Wait())
}

func TestDeletedStoreEndsTheRun(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --")
	require.NoError(t, os.RemoveAll(b.path("store")))
	require.Equal(t, 4, job.Wait())
	requireRising(t, job.token, b.run("claim --lock job").ok())
	b.run("check", job.token).exits(3)
}

func TestHolderInAnotherPIDNamespaceStaysHeld(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 1h --")
	b.finish(b.elsewhere("claim --lock job")).refused(3)

	job.orphan(t)
	b.finish(b.elsewhere("run --lock job --strict -- echo ran")).refused(3, "another PID namespace", b.path("store/trees/"+job.token))
	require.Empty(t, b.claims())
	require.Equal(t, "ran", b.finish(b.elsewhere("run --lock job --strict=false -- echo ran")).exits(0, "may still run").stdout)
	require.True(t, testhelpers.Alive(job.pid))
	require.Equal(t, "gone", b.run("run --lock job --strict --", isGone(job.pid)...).ok())
}

func TestUnreadableTreeRecordIsNeverTakenForNoTree(t *testing.T) {
	b := newBox(t)
	b.write("store/trees/17", `{"format":"lease-tree/2"}`+"\n")
	b.run("claim --lock job --strict").refused(3, "store/trees/17")
	b.run("claim --lock job --strict=false").exits(0, "may still run")
}

func TestStoredTreeRecordIsStillUnderstood(t *testing.T) {
	b := newBox(t)
	sample, err := os.ReadFile(filepath.Join("testdata", "lease-tree-1.json"))
	require.NoError(t, err)
	b.write("store/trees/17", string(sample))
	b.run("claim --lock other --strict").ok()
	require.FileExists(t, b.path("store/trees/17"))
	b.run("claim --lock db:migrations --strict").ok()
	require.NoFileExists(t, b.path("store/trees/17"), "its boot is over")
}

func TestSignalEndsAWaitAndLeavesTheQueue(t *testing.T) {
	b := newBox(t)
	holder := b.run("claim --lock job --ttl 1h").ok()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		waiter := b.start("run --lock job --wait 1h --owner w -- echo ran")
		b.awaitWaiters("w")
		waiter.Signal(sig)
		b.finish(waiter).refused(128 + int(sig))
		b.awaitWaiters()
	}
	b.run("release", holder).ok()
}

func TestClaimSurvivesAnEditorThatReplacesTheFile(t *testing.T) {
	b := newBox(t)
	b.write("a.go", "old")
	token := b.run("claim --file a.go --ttl 1h").ok()
	b.script("sed -i s/old/new/ a.go").ok()
	b.run("claim --file a.go").refused(3)
	b.run("check --file a.go", token).ok()
}

func TestTokenThatCannotBePrintedIsReleased(t *testing.T) {
	b := newBox(t)
	b.script("fencepost claim --lock job --ttl 1h >/dev/full").exits(1, "cannot print")
	b.script("mkfifo fifo; exec 3<>fifo 4>fifo 3<&-; fencepost claim --lock job --ttl 1h >&4").exits(1, "cannot print")
	require.Empty(t, b.claims())
}

func TestOneStoreServesEveryWorktree(t *testing.T) {
	b := newBox(t).with("FENCEPOST_STORE=", "GIT_CONFIG_GLOBAL=/dev/null")
	testhelpers.Need(t, "git")
	out := b.script(`set -e; git init -q main; cd main
		git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m first
		git worktree add -q ../other
		fencepost claim --lock db --ttl 1h >/dev/null; fencepost attempt run --run-id job -- true
		git clean -qfdx; git status --short; stat -c %a .git/fencepost`).ok()
	require.Equal(t, "700", strings.TrimSpace(out))
	b.in("other/sub").run("claim --lock db").refused(3)
	require.Equal(t, "2", b.in("other").run(runJob, printEpoch...).ok())
}

func TestCopyOfAStoreStopsNothingOfTheOriginals(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 1h --")
	b.script("cp -a store copy").ok()
	b.run("run --store copy --lock job --strict -- true").ok()
	require.True(t, testhelpers.Alive(job.pid))

	job.orphan(t)
	b.script("mv store moved").ok()
	require.Equal(t, "gone", b.run("run --store moved --lock job --", isGone(job.pid)...).ok())
}

func TestWorkOfAShellThatDiesOfASignalIsNoDaemon(t *testing.T) {
	b := newBox(t)
	job := b.start("run --lock job --", sh(`"$@"; exit`, role("work")...)...)
	work := b.greet(job)
	job.Signal(syscall.SIGTERM)
	require.Equal(t, 143, job.Wait())
	require.False(t, testhelpers.Alive(work.pid))
}

func TestWorkOfAShellThatTrapsTermAndExitsIsNoDaemon(t *testing.T) {
	b := newBox(t)
	for round := range 10 {
		job := b.start("run --lock job --", sh(`trap 'exit 7' TERM; exec 3<&0; "$@" <&3 & wait`, role("work")...)...)
		work := b.greet(job)
		if shell := work.keeper; round == 0 {
			job.Signal(syscall.SIGTERM)
		} else { // as under timeout(1), the shell can exit before the wrapper has handled its own TERM
			job.Freeze()
			job.Signal(syscall.SIGTERM)
			require.NoError(t, syscall.Kill(shell, syscall.SIGTERM))
			awaitEnd(t, shell)
			job.Thaw()
		}
		require.Equal(t, 7, job.Wait())
		require.False(t, testhelpers.Alive(work.pid))
	}
}

func TestTreeThatCannotBeSeenStaysOnRecord(t *testing.T) {
	b := newBox(t)
	// This PID namespace has no /proc of its own.
	r := b.script(strings.Join(unshare(t, "--pid --fork"), " ") + ` sh -c '
		fencepost run --lock job -- sh -c "sleep 600 & fencepost break \$FENCEPOST_TOKEN --why test >/dev/null; wait"; echo $?
		fencepost run --lock job --strict -- true; echo $?'`)
	require.Equal(t, "4\n3", r.exits(0, "cannot stop what the command started").stdout)
}

func TestTakeoverSendsOneTermAndGivesWayToASignal(t *testing.T) {
	b := newBox(t)
	old := b.greet(b.start("run --lock job --ttl 300ms --grace 1h --", sh(`trap 'echo term' TERM; `+announce+`until read _; do :; done`)...))
	testhelpers.FreezePid(t, old.keeper)
	rival := b.start("run --lock job --wait 1m --grace 1h -- echo ran")
	old.Expect("term")
	rival.Signal(syscall.SIGTERM)
	b.finish(rival).refused(143)
	require.NoError(t, syscall.Kill(old.keeper, syscall.SIGCONT))
	b.run("claim --lock other --ttl 300ms").ok()
	b.run("claim --lock other --wait 1m").ok() // by now the old keeper has seen its loss

	old.Send("")
	require.Empty(t, b.finish(old.Child).exits(4).stdout)
}

func TestSuspendedWaiterStartsNothingUntilItIsResumed(t *testing.T) {
	b := newBox(t)
	holder := b.run("claim --lock job --ttl 1h").ok()
	cmd := b.command(b.bin, strings.Fields("run --lock job --ttl 1h --wait 1h --owner w -- touch ran")...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	waiter := testhelpers.StartCmd(t, cmd)
	b.awaitWaiters("w")
	require.NoError(t, syscall.Kill(-waiter.Pid(), syscall.SIGSTOP))
	b.awaitWaiters()
	b.run("release", holder).ok()
	b.run("run --lock job --wait 1m -- true").ok()
	require.NoFileExists(t, b.path("ran"))
	require.NoError(t, syscall.Kill(-waiter.Pid(), syscall.SIGCONT))
	b.finish(waiter).ok()
	require.FileExists(t, b.path("ran"))
}
