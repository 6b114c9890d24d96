package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// stubborn announces itself, says "term" at each TERM, and ends when it hears a line.
const stubborn = `trap 'echo term' TERM; ` + announce + `until read _; do :; done`

// bindStore mounts the store a second time, through FUSE, and returns the mount
// and the process that serves it.
func (b *box) bindStore(options ...string) (mount string, server *testhelpers.Child) {
	b.t.Helper()
	bindfs, fusermount := testhelpers.Need(b.t, "bindfs"), testhelpers.Need(b.t, "fusermount3")
	mount = b.in("mount").dir
	server = testhelpers.StartCmd(b.t, b.command(bindfs, append(options, "-f", "--no-allow-other", b.in("store").dir, mount)...))
	b.t.Cleanup(func() {
		server.Kill()
		_ = exec.Command(fusermount, "-uz", mount).Run()
	})
	testhelpers.Until(b.t, "the store is mounted", func() bool {
		var fs unix.Statfs_t
		return server.Exited() || unix.Statfs(mount, &fs) == nil && fs.Type == unix.FUSE_SUPER_MAGIC
	})
	if server.Exited() {
		testhelpers.Missing(b.t, "a FUSE mount, which this system refuses: "+server.Stderr())
	}
	return mount, server
}

func TestTakeoverFindsTheTreeOfAProjectThatWasMoved(t *testing.T) {
	t.Parallel()
	for name, leftBehind := range map[string]string{
		"nothing":       "true",
		"a link":        "ln -s after before",
		"another store": "mkdir before; cd before; fencepost run --lock other -- true",
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t).with("FENCEPOST_STORE=")
			old := b.in("before").startWorker("run --file out --ttl 300ms --store .fencepost --")
			testhelpers.FreezePid(t, old.keeper)
			b.script("mv before after; export FENCEPOST_STORE=.fencepost; " + leftBehind).ok()
			moved := b.in("after").with("FENCEPOST_STORE=.fencepost")
			moved.awaitExpiry()
			require.Equal(t, "gone", moved.run("run --file out --strict --", isGone(old.pid)...).ok())
			require.Equal(t, 4, old.Wait())
		})
	}
}

func TestTreeIsOnRecordForWhatWasGrantedEvenIfALinkChanges(t *testing.T) {
	b := newBox(t)
	b.script("touch v1 v2; ln -s v1 link").ok()
	b.greet(b.start("run --file link --", sh(`trap 'ln -sfn v2 link; exit' TERM; `+announce+`read _`)...)).orphan(t)
	holder := b.startWorker("run --file link --ttl 1h --")

	b.run("release", b.run("claim --file v2").ok()).ok()
	require.True(t, testhelpers.Alive(holder.pid), "it holds v1")
	holder.orphan(t)
	require.Equal(t, "gone", b.run("run --file v1 --strict --", isGone(holder.pid)...).ok())
}

func TestRunWhoseTreeSomebodyStoppedExitsWithFour(t *testing.T) {
	b := newBox(t)
	// The inner run's lease stays current, and its command ends politely.
	inner := append([]string{b.bin, "run", "--lock", "inner", "--ttl", "1h", "--"}, sh(`trap 'exit 0' TERM; `+announce+`read _`)...)
	outer := b.start("run --lock outer --", sh(`trap : TERM; "$@"; echo $?`, inner...)...)
	b.greet(outer)
	b.run("break --why test", fmt.Sprint(b.claims()[0].Token)).ok()
	outer.Expect("4")
	require.Equal(t, 4, outer.Wait())
}

func TestDamagedTreeRecordIsNeverTakenForNoTree(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"last byte cut":    `truncate -s -1 $f`,
		"half cut":         `truncate -s 100 $f`,
		"emptied":          `truncate -s 0 $f`,
		"resource changed": `sed -i 's/"job"/"jpb"/g' $f`,
		"mark changed":     `sed -i -E 's/"id":"[0-9]/"id":"1/' $f`,
		"a pipe":           `rm $f; mkfifo $f`,
		"a dangling link":  `rm $f; ln -s nowhere $f`,
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			old := b.startWorker("run --lock job --")
			old.orphan(t)
			record := "store/trees/" + old.token
			b.script("f=" + record + "; " + damage).ok()
			b.run("run --lock job --strict -- echo ran").refused(3, record)
			b.run("claim --lock job --strict=false").exits(0, "may still run", record)
		})
	}
}

func TestTreeRecordThatAPowerFailureCutShortBlocksNobody(t *testing.T) {
	b := newBox(t)
	b.write("store/trees/17", "")
	b.script("touch -d 2001-01-01 store/trees/17").ok()
	b.run("claim --lock job --strict").ok()
	require.NoFileExists(t, b.path("store/trees/17"))
}

func TestRecordOfACurrentLeaseIsNobodysBusiness(t *testing.T) {
	b := newBox(t)
	other := b.startWorker("run --lock other --ttl 1h --")
	b.write("store/trees/"+other.token, "unreadable\n")
	b.run("run --lock job --strict -- true").ok()
}

func TestTreeRecordAppearsWholeAndWithTheStoresPermissions(t *testing.T) {
	b := newBox(t)
	require.NoError(t, os.Chmod(b.in("store").dir, 0o770|os.ModeSetgid))
	b.run("run --lock job -- true").ok()
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	require.NoError(t, err)
	defer func() { _ = unix.Close(watch) }()
	_, err = unix.InotifyAddWatch(watch, b.path("store/trees"), unix.IN_CREATE|unix.IN_MODIFY|unix.IN_ATTRIB)
	require.NoError(t, err)

	job := b.startWorker("run --lock job --")
	events := make([]byte, 1<<16)
	n, err := unix.Read(watch, events)
	require.NoError(t, err)
	require.NotContains(t, string(events[:n]), job.token+"\x00", "the record changed under its final name")
	info, err := os.Stat(b.path("store/trees/" + job.token))
	require.NoError(t, err)
	require.EqualValues(t, 0o660, info.Mode().Perm())
}

func TestStoreIsRefusedThroughASecondFileSystemWhileACommandRuns(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"direct", "bindfs"} {
		t.Run(first, func(t *testing.T) {
			b := newBox(t)
			mount, _ := b.bindStore()
			holder, newcomer := b, b.with("FENCEPOST_STORE="+mount)
			if first == "bindfs" {
				holder, newcomer = newcomer, holder
			}
			job := holder.startWorker("run --lock job --ttl 1h --")
			newcomer.run("run --lock job -- echo ran").refused(3)
			newcomer.run("run --lock other -- echo ran").refused(3, "another file system")
			newcomer.run("claim --lock job").refused(3)
			holder.finish(job.Child).ok()
		})
	}
}

func TestStoreThatHangsHasTheCommandStopped(t *testing.T) {
	b := newBox(t)
	mount, server := b.bindStore()
	job := b.with("FENCEPOST_STORE=" + mount).startWorker("run --lock job --ttl 300ms --")
	server.Freeze()
	require.Equal(t, 4, job.Wait())
	require.False(t, testhelpers.Alive(job.pid))
	b.finish(job.Child).exits(4, "does not answer")
}

func TestStoreThatHangsAsTheCommandExitsIsNotWaitedFor(t *testing.T) {
	b := newBox(t)
	mount, server := b.bindStore()
	job := b.with("FENCEPOST_STORE=" + mount).startWorker("run --lock job --ttl 300ms --")
	server.Freeze()
	r := b.finish(job.Child)
	// The kernel's cache may still have let the keeper confirm its lease.
	require.Contains(t, []int{0, 4}, r.status)
	require.Contains(t, r.stderr, "does not answer")
}

func TestRunSurvivesAFreezeIfNobodyTookItsLease(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 300ms --")
	testhelpers.FreezePid(t, job.keeper)
	b.run("claim --lock timer --ttl 1200ms").ok()
	b.run("claim --lock timer --wait 1m").ok()
	require.False(t, b.claims()[0].Live)
	require.NoError(t, syscall.Kill(job.keeper, syscall.SIGCONT))
	testhelpers.Until(t, "the lease is renewed", func() bool { return b.claims()[0].Live })
	b.finish(job.Child).ok()
}

// eachEndingSignal runs a test for `claim` and `run`, with each signal that asks to end.
func eachEndingSignal(t *testing.T, test func(b *box, start func(flags string) *testhelpers.Child, sig syscall.Signal)) {
	t.Parallel()
	for verb, command := range map[string]string{"claim": "", "run": " -- echo ran"} {
		for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGALRM} {
			t.Run(verb+" "+unix.SignalName(sig), func(t *testing.T) {
				b := newBox(t)
				test(b, func(flags string) *testhelpers.Child {
					// env undoes nohup. Without a terminal, INT and QUIT cannot be keys.
					words := append([]string{"--default-signal", b.bin}, strings.Fields(verb+" "+flags+command)...)
					cmd := b.command(testhelpers.Need(t, "env"), words...)
					cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
					return testhelpers.StartCmd(t, cmd)
				}, sig)
			})
		}
	}
}

func TestSignalDuringAWaitLeavesNoPlaceInTheQueue(t *testing.T) {
	eachEndingSignal(t, func(b *box, start func(string) *testhelpers.Child, sig syscall.Signal) {
		holder := b.run("claim --lock job --ttl 1h").ok()
		waiter := start("--lock job --wait 1h --owner w")
		b.awaitWaiters("w")
		waiter.Signal(sig)
		b.finish(waiter).refused(128 + int(sig))
		require.Empty(b.t, waiter.Stderr())
		bells, err := filepath.Glob(b.path("store/live/*.bell"))
		require.NoError(b.t, err)
		require.Empty(b.t, bells)
		b.run("release", holder).ok()
		b.run("claim --lock job").ok()
	})
}

func TestSignalDuringATakeoverLeavesNoLease(t *testing.T) {
	eachEndingSignal(t, func(b *box, start func(string) *testhelpers.Child, sig syscall.Signal) {
		old := b.greet(b.start("run --lock job --", sh(stubborn)...))
		old.orphan(b.t)
		successor := start("--lock job --ttl 1h --grace 1h")
		old.Expect("term")
		successor.Signal(sig)
		b.finish(successor).refused(128 + int(sig))
		require.Empty(b.t, b.claims())
		require.FileExists(b.t, b.path("store/trees/"+old.token), "the next holder must find the tree")
	})
}

func TestAProcessThatShedItsMarksIsStillFoundAfterAStopHasEndedItsParent(t *testing.T) {
	b := newBox(t).withoutCgroups()
	const shed = `echo $PPID; env -i bash -c 'ulimit -Sx unlimited && exec sh -c "$0"' "$1"; exit`
	job := b.start("run --lock job --", sh(shed, stubborn)...)
	keeper := b.adopt(job.Line())
	old := b.greet(job)
	parent := old.keeper
	old.keeper = keeper
	old.orphan(t)

	killed := b.start("claim --lock job --grace 1h")
	old.Expect("term")
	awaitEnd(t, parent)
	killed.Kill()
	require.Equal(t, "gone", b.run("run --lock job --strict --wait 1m --grace 10ms --", isGone(old.pid)...).ok())
}

func TestClaimThatIsKilledDuringATakeoverSoonLosesItsLease(t *testing.T) {
	b := newBox(t)
	old := b.greet(b.start("run --lock job --", sh(stubborn)...))
	old.orphan(t)
	killed := b.start("claim --lock job --ttl 1h --grace 1h")
	old.Expect("term")
	killed.Kill()
	b.run("claim --lock job --ttl 1h --wait 30s --grace 10ms").ok()
	require.EqualValues(t, 3600*1000, b.claims()[0].TTLMs, "a claim that outlives its takeover gets all of its time")
}

func TestSignalWhileTheTokenCannotBePrintedLeavesNoLease(t *testing.T) {
	b := newBox(t)
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _, _ = r.Close(), w.Close() }()
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(t, err)
	_, err = w.Write(make([]byte, size))
	require.NoError(t, err)
	cmd := b.command("/bin/sh", "-c", `exec "$0" claim --lock job --ttl 1h >&3`, b.bin)
	cmd.ExtraFiles = []*os.File{w}
	blocked := testhelpers.StartCmd(t, cmd)
	testhelpers.Until(t, "the lease is granted", func() bool { return len(b.claims()) == 1 })
	blocked.Signal(syscall.SIGTERM)
	require.Equal(t, 143, blocked.Wait())
	require.Empty(t, b.claims())
}

func TestCopyOfAStoreLeavesTheOriginalsFilesAndDaemonsAlone(t *testing.T) {
	b := newBox(t)
	job := b.greet(b.start("run --file out --ttl 1h --", sh(`setsid sleep 600 >/dev/null & echo $PPID $!; read _`)...))
	b.script("cp -a store early; cp -a store late").ok()
	b.run("claim --store early --file out --strict").ok()
	job.Send("")
	b.finish(job.Child).ok()
	b.run("claim --store late --file out --strict").ok()
	require.True(t, testhelpers.Alive(job.pid))
}

func TestOrphanIsTakenOverThroughTheMountThatItUsed(t *testing.T) {
	b := newBox(t)
	mount, _ := b.bindStore()
	mounted := b.with("FENCEPOST_STORE=" + mount)
	old := mounted.startWorker("run --lock job --")
	old.orphan(t)
	b.run("run --lock job -- echo ran").refused(3, mount)
	require.Equal(t, "gone", mounted.run("run --lock job --strict --", isGone(old.pid)...).ok())
}

func TestTakeoverFindsATreeFromALogThatHadHigherTokens(t *testing.T) {
	b := newBox(t)
	old := b.startWorker("run --lock job --")
	old.orphan(t)
	b.script("rm -r store/log; mv store/trees/" + old.token + " store/trees/9000000000000000").ok()
	require.Equal(t, "gone", b.run("run --lock job --strict --", isGone(old.pid)...).ok())
}
