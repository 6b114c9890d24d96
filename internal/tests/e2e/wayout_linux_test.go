package e2e

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// inContainer runs a script as process 1 of new PID and mount namespaces.
func (b *box) inContainer(script string, args ...string) result {
	b.t.Helper()
	words := append(unshare(b.t, "--mount --pid --fork --kill-child --mount-proc"), sh(script, args...)...)
	return b.finish(testhelpers.StartCmd(b.t, b.command(words[0], words[1:]...)))
}

func TestAJobThatFillsItsStoresVolumeSettlesAndAPurgeFreesIt(t *testing.T) {
	t.Parallel()
	const bytes, inodes = `cat /dev/zero >$FENCEPOST_WORKSPACE/big`, `cd $FENCEPOST_WORKSPACE; i=0; while true >$((i+=1)); do :; done; exit 1`
	for name, job := range map[string]struct{ flags, script, want string }{
		"bytes":           {"", bytes, "finished"},
		"inodes":          {"", inodes, "finished"},
		"both":            {"", bytes + "; " + inodes, "finished"},
		"its log":         {"--log", "cat /dev/zero", "interrupted"},
		"and publishes":   {"--publish volume/out", `echo whole >$FENCEPOST_OUTPUT; ` + bytes + "; true", "finished"},
		"and goes on":     {"--linger 0", bytes + `; while :; do echo more; done >>$FENCEPOST_WORKSPACE/big &`, "finished"},
		"and is orphaned": {"", bytes + "; (" + inodes + `); kill -9 $(cut -d' ' -f4 /proc/$PPID/stat) $PPID`, "interrupted"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			b.in("volume")
			r := b.with("FENCEPOST_STORE=volume/store").inContainer(`
				mount -t tmpfs -o size=1m,nr_inodes=100,mode=700 none volume || exit 9
				fencepost attempt run --run-id job $1 -- sh -c "$2" >/dev/null 2>&1
				fencepost attempt recover job --wait 1m --json >verdict || exit
				fencepost attempt run --run-id job -- echo too early; [ $? = 1 ] || exit 8
				fencepost attempt gc --purge --older-than 1h >/dev/null || exit
				fencepost attempt run --run-id job -- echo too early; [ $? = 1 ] || exit 8
				fencepost attempt gc --purge $3 >/dev/null || exit
				fencepost attempt run --run-id job -- echo ran
				find volume -name '.spare*'`, job.flags, job.script, map[string]string{"and publishes": "--older-than 0s", "and goes on": "--older-than 0s"}[name])
			require.Equal(t, "ran", r.exits(0, "is full", "attempt gc --purge").stdout)
			require.Contains(t, b.read("verdict"), `"epoch":1,"state":"`+job.want+`"`)
		})
	}
}

func TestAnOutputThatFillsTheVolumeIsGoneBeforeTheNextTry(t *testing.T) {
	b := newBox(t)
	b.in("volume")
	r := b.with("FENCEPOST_STORE=volume/store").inContainer(`mount -t tmpfs -o size=1m,mode=700 none volume || exit 9
		night() { fencepost attempt run --run-id job --publish volume/out -- sh -c "$1"' >$FENCEPOST_OUTPUT' 2>/dev/null; }
		night 'cat /dev/zero' && exit 8
		night 'echo whole' && cat volume/out`)
	require.Equal(t, "whole", r.ok())
}

func TestAbandonWorksOnAFullVolume(t *testing.T) {
	b := newBox(t)
	b.in("store")
	r := b.inContainer(`
		mount -t tmpfs -o size=1m,mode=700 none store || exit 9
		fencepost attempt run --run-id job -- sh -c 'mv store/attempts/job/1/fence store/moved; cat /dev/zero >store/big' 2>/dev/null
		cat /dev/zero >>store/big
		fencepost attempt abandon job --why "the fence is lost" --json`)
	require.Equal(t, "abandoned", decode[report](r.exits(0)).State)
}

func TestAPodWhoseVolumeGotOtherModesCanGoOn(t *testing.T) {
	b := newBox(t)
	const fsGroup = `chmod -R g+rw store && find store -type d -exec chmod g+xs {} +`
	for range 2 { // the second time, the store has been a group's from the start
		b.startWorker("attempt run --run-id job --").orphanAndKill(t)
		b.script(fsGroup).exits(0)
		b.run("attempt run --run-id job -- echo ran").refused(5, "fencepost attempt abandon job")
		b.run("attempt abandon job --why gone").exits(0)
		require.Equal(t, "ran", b.run("attempt run --run-id job -- echo ran").ok())
		b.script(fsGroup).exits(0)
		require.Equal(t, "ran", b.run("attempt run --run-id job -- echo ran").ok())
	}
}

func (w worker) orphanAndKill(t *testing.T) {
	t.Helper()
	w.orphan(t)
	kill(t, w.pid)
}

func TestTheTimeoutFiresAlthoughTheKeeperIsFrozen(t *testing.T) {
	t.Parallel()
	for _, wrap := range []string{"attempt run --run-id job", "run --lock x --ttl 1h"} {
		t.Run(wrap+" by a signal", func(t *testing.T) {
			b := newBox(t)
			job := b.start(wrap+" --timeout 1s --", sh(`kill -STOP $PPID; exec sleep 600`)...)
			require.Equal(t, 124, job.Wait(), job.Stderr())
		})
		t.Run(wrap+" by a debugger", func(t *testing.T) {
			b := newBox(t)
			w := b.startWorker(wrap + " --timeout 2s --")
			thaw := freezeAsDebugger(t, w.keeper)
			awaitEnd(t, w.pid)
			thaw()
			require.Equal(t, 124, w.Wait(), w.Stderr())
		})
	}
}

// init reserves the main thread, so that no test runs on it. freezeAsDebugger detaches from its
// process by ending its thread, and Go never ends the main one.
func init() { runtime.LockOSThread() }

// freezeAsDebugger stops every thread of a process in a way that CONT does not undo.
func freezeAsDebugger(t *testing.T, pid int) (thaw func()) {
	frozen, done := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // The thread ends with the goroutine, and that detaches it.
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, thread := range threads {
			tid, _ := strconv.Atoi(thread.Name())
			err = errors.Join(err, unix.PtraceSeize(tid), unix.PtraceInterrupt(tid))
		}
		frozen <- err
		<-done
	}()
	thaw = sync.OnceFunc(func() { close(done) })
	t.Cleanup(thaw)
	if err := <-frozen; err != nil {
		testhelpers.Missing(t, "the right to trace a process: "+err.Error())
	}
	return thaw
}

// The first container is killed with its job. The second cannot see into it, nor tell that it has ended.
func TestATreeThatCannotBeSeenIsUnresolvedUnlessItsWrapperWasProcessOne(t *testing.T) {
	t.Parallel()
	const killed = `fencepost attempt run --run-id job -- sh -c 'echo started; exec sleep 600'`
	for name, script := range map[string]string{"process 1": "exec " + killed, "under a shell": killed + "; true"} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			// This one is made first, so that it cannot get the name of the one that has ended.
			words := append(unshare(t, "--pid --fork --kill-child --mount-proc"), "sh")
			second := testhelpers.StartCmd(t, b.command(words[0], words[1:]...))
			second.Send("echo ready")
			second.Expect("ready")
			first := testhelpers.StartCmd(t, b.command(words[0], append(words[1:], "-c", script)...))
			first.Expect("started")
			first.Kill()

			second.Send("fencepost attempt run --run-id job --wait 1m -- echo ran; echo $?")
			proof := "namespace"
			if name != "process 1" {
				second.Expect("5")
				require.Contains(t, second.Stderr(), "--strict=false")
				second.Send("fencepost attempt run --run-id job --strict=false -- echo ran")
				proof = "holders"
			}
			second.Expect("ran")
			b.list("job")[0].requireSettled(t, "interrupted", proof)
		})
	}
}

func TestProcessOneKeepsItsHoldOnATreeThatItCannotSee(t *testing.T) {
	b := newBox(t)
	// Without a /proc of its own, the wrapper is blind once its keeper is killed.
	words := append(unshare(t, "--pid --fork --kill-child"), b.bin, "attempt", "run", "--run-id", "job", "--")
	words = append(words, "bash", "-c", `exec 100<&-; kill -9 $PPID; exec sleep 600`)
	b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).exits(1, "may still run", "is held")
	require.Equal(t, "open", b.latest().State)
}

func TestAProcThatHidesProcessesGivesNoScan(t *testing.T) {
	b := newBox(t)
	testhelpers.NeedRoot(t, "to mount")
	// Process 1 is the same user's, and so is not hidden.
	r := b.inContainer(`mount -o remount,hidepid=2 /proc || exit 9
		exec ` + testhelpers.Need(t, "setpriv") + ` --bounding-set -sys_ptrace sh -c '
			fencepost attempt run --run-id job -- sh -c "kill -9 \$PPID"
			fencepost attempt recover job --json'`)
	require.Equal(t, "unresolved", decode[[]report](r.exits(5, "/proc hides processes"))[0].State)
}

// ext4 keeps blocks for root, and more for itself, so its counts do not say whether root can write.
func TestAPurgeFreesTheLogThatHasFilledAnExt4Volume(t *testing.T) {
	b := newBox(t)
	testhelpers.NeedRoot(t, "to mount")
	b.in("store")
	r := b.inContainer(`truncate -s 32M image && ` + testhelpers.Need(t, "mkfs.ext4") + ` -q -b 4096 image && mount -o loop image store || exit 9
		fencepost attempt run --run-id job --log -- cat /dev/zero >/dev/null
		cat /dev/zero >>store/attempts/job/1/log
		fencepost attempt run --run-id job -- echo too early; [ $? = 1 ] || exit 8
		fencepost attempt gc --purge >/dev/null && fencepost attempt run --run-id job -- echo ran`)
	if r.status == 9 {
		testhelpers.Missing(t, "a loop device: "+r.stderr)
	}
	require.Equal(t, "ran", r.exits(0, "attempt gc --purge").stdout)
}

func TestAPlainPurgeFreesThePublishedVolumeAndKeepsTheOldResult(t *testing.T) {
	b := newBox(t)
	b.in("backups")
	r := b.inContainer(`mount -t tmpfs -o size=1m none backups || exit 9
		night() { fencepost attempt run --run-id job --publish backups/db -- sh -c "$1"' >$FENCEPOST_OUTPUT' 2>/dev/null; }
		fencepost attempt run --run-id a --workspace-root backups/own -- sh -c 'echo result >$FENCEPOST_WORKSPACE/result' 2>/dev/null
		night 'echo monday'; night 'echo tuesday'; night 'cat /dev/zero'
		fencepost attempt gc --purge >/dev/null && cat backups/own/*/result backups/.fencepost-*/*/*/kept && night 'seq 9999'`)
	require.Equal(t, "result\nmonday", r.ok())
}

func TestABreakOnAFullVolumeEndsNoOtherLease(t *testing.T) {
	b := newBox(t)
	b.in("store")
	r := b.inContainer(`mount -t tmpfs -o size=1m,mode=700 none store || exit 9
		stuck=$(fencepost claim --lock stuck --ttl 1h) && healthy=$(fencepost claim --lock healthy --ttl 1h) || exit
		cat /dev/zero 2>/dev/null >store/big
		fencepost break $stuck --why stuck && fencepost renew $healthy >/dev/null && fencepost release $healthy`)
	require.Equal(t, "broken\nreleased", r.exits(0).stdout)
}
