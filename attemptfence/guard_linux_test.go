package attemptfence

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"modernc.org/sqlite"

	"github.com/fencepost/fencepost/internal/sys/filewatch"
	"github.com/fencepost/fencepost/testhelpers"
)

const ofdSwitch = "MODERNC_SQLITE_OFD_LOCK"

// The driver's switch is fixed for a process's life, so this runs the others in a new one.
func TestEverythingHoldsUnderTheDriversOFDLocking(t *testing.T) {
	testhelpers.Slow(t, "running this package's tests again")
	if os.Getenv(ofdSwitch) != "" {
		t.Skip("this process is the one that runs with the switch set")
	}
	t.Parallel()
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self, "-test.v", "-test.run=^Test", "-test.skip=AtEveryStep|Damaged|Identity")
	cmd.Env = append(os.Environ(), ofdSwitch+"=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS: TestHoldIsSQLitesOwnSharedLockBesideTheGuard")
}

func TestProcessesWithDifferentOFDLockingExcludeEachOther(t *testing.T) {
	for _, settings := range [][2]string{{"0", "1"}, {"1", "0"}} {
		id := newFence(t)
		var actors []actor
		for _, setting := range settings {
			a := startActor(t, id, "env", ofdSwitch+"="+setting)
			a.must("touch", "holding")
			a.must("ofd", fmt.Sprint(setting == "1"))
			actors = append(actors, a)
		}
		holder, fencer := actors[0], actors[1]
		holder.must("hold", "holding")
		fencer.must("try", "held")
		holder.must("release", "released")
		fencer.must("try", "closed")
		holder.must("hold", "refused")
	}
}

const guardLock = "OFDLCK READ 1073741826-1073742336"

func sqliteLock() string {
	if sqlite.OFDLockingEnabled() {
		return "OFDLCK READ 1073741826-1073742335"
	}
	return "POSIX READ 1073741826-1073742335"
}

// requireLocks reads /proc/locks until it agrees, since the file skips and
// repeats lines while other processes lock and unlock.
func requireLocks(t *testing.T, id Identity, want ...string) {
	t.Helper()
	var got []string
	for range 200 {
		got = nil
		for line := range strings.Lines(string(readFile(t, "/proc/locks"))) {
			if f := strings.Fields(line); len(f) == 8 && strings.HasSuffix(f[5], fmt.Sprint(":", id.Ino())) {
				got = append(got, f[1]+" "+f[3]+" "+f[6]+"-"+f[7])
			}
		}
		slices.Sort(got)
		if slices.Equal(got, slices.Sorted(slices.Values(want))) {
			break
		}
	}
	require.ElementsMatch(t, want, got)
}

func TestHoldIsSQLitesOwnSharedLockBesideTheGuard(t *testing.T) {
	require.Equal(t, os.Getenv(ofdSwitch) == "1", sqlite.OFDLockingEnabled())
	id := newFence(t)
	h := mustHold(t, id)
	requireLocks(t, id, sqliteLock(), guardLock)

	// A refused second use closes no descriptor of the inode.
	require.Equal(t, "in-use", tryHold(id))
	require.Equal(t, "in-use", tryFence(id))
	requireLocks(t, id, sqliteLock(), guardLock)

	require.NoError(t, h.Release())
	requireLocks(t, id)
}

func TestHoldSurvivesAStrayClose(t *testing.T) {
	id := newFence(t)
	mustHold(t, id)
	readFile(t, id.Path())
	startActor(t, id).must("try", "held")
	require.Contains(t, shell(t, id, "BEGIN EXCLUSIVE"), "database is locked")
}

func TestFencerKeepsHoldersOutAfterAStrayClose(t *testing.T) {
	id := newFence(t)
	fencer := startActor(t, id)
	fencer.pauseIn("try", rowRead)
	fencer.must("stray-close", "ok")
	require.Equal(t, "busy", tryHold(id))
	fencer.must("go", "closed")
}

func TestHeldIsAnsweredWithoutSQLite(t *testing.T) {
	id := newFence(t)
	startHolder(t, id)
	at(t, guardLocked, func() { t.Error("the fencer got past the guard") })
	require.Equal(t, "held", tryFence(id))
}

func TestSwappingInAHeldFenceDropsNoneOfItsLocks(t *testing.T) {
	for _, p := range []point{pathChecked, guardLocked} {
		t.Run(fmt.Sprint(p), func(t *testing.T) {
			id, held := newFence(t), newFence(t)
			h := mustHold(t, held)
			at(t, p, func() { rename(t, held.Path(), id.Path()) })
			require.Equal(t, "unavailable", tryFence(id))
			requireLocks(t, held, sqliteLock(), guardLock)
			require.NoError(t, h.Release())
			require.Empty(t, openFiles(t, filepath.Dir(id.Path())))
		})
	}
}

func TestReleaseEndsTheHoldWhileAForkedChildSharesItsDescriptors(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	// A duplicate is what a child has between fork and exec.
	for _, fd := range openFiles(t, id.Path()) {
		dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, unix.Close(dup)) })
	}
	require.NoError(t, h.Release())
	require.Equal(t, "closed", tryFence(id))
}

func TestChildInheritsNoHoldUnlessShared(t *testing.T) {
	id := newFence(t)
	holder := startHolder(t, id)
	holder.must("spawn", "ok")
	holder.Kill()
	// The child may still be inside exec, closing what it inherited.
	require.Equal(t, "closed", fenceOutcome(Fence(patient(t), id)))
}

func TestShareKeepsHoldingInAChildAfterRelease(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	shared, err := h.Share()
	require.NoError(t, err)
	argv := testhelpers.RoleArgs("wait")
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.ExtraFiles = []*os.File{shared}
	child := testhelpers.StartCmd(t, cmd)
	child.Expect("ready")

	require.NoError(t, h.Release())
	require.ErrorIs(t, shared.Close(), os.ErrClosed)
	require.Equal(t, "held", tryFence(id))
	require.Contains(t, shell(t, id, "BEGIN EXCLUSIVE"), "database is locked")
	child.Kill()
	require.Equal(t, "closed", tryFence(id))
}

func TestSharedFileIsReadOnlyAndClosingItEndsNothing(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	first, err := h.Share()
	require.NoError(t, err)
	again, err := h.Share()
	require.NoError(t, err)
	require.Same(t, first, again)
	_, err = first.WriteString("x")
	require.ErrorIs(t, err, unix.EBADF)

	require.NoError(t, first.Close())
	startActor(t, id).must("try", "held")
	again, err = h.Share()
	require.NoError(t, err)
	require.NoError(t, again.Close())
	require.NoError(t, h.Release())
}

func TestShareRefusesAReplacedFence(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	rename(t, newFence(t).Path(), id.Path())
	_, err := h.Share()
	require.Equal(t, "unavailable", outcome("", err))
}

// openFiles returns this process's descriptors whose paths start with prefix.
func openFiles(t *testing.T, prefix string) (fds []int) {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); strings.HasPrefix(target, prefix) {
			fd, err := strconv.Atoi(entry.Name())
			require.NoError(t, err)
			fds = append(fds, fd)
		}
	}
	return fds
}

func TestNoOutcomeLeaksADescriptor(t *testing.T) {
	// A finalizer would hide a leak.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	id := createAt(t, nestedPath(t))
	wrong := id
	wrong.record.Epoch++
	other := startHolder(t, id)
	for _, step := range []struct {
		want string
		try  func(Identity) string
		id   Identity
	}{
		{"held", tryFence, id},
		{"holding", tryHold, id},
		{"unavailable", tryHold, wrong},
		{"released", func(Identity) string { return other.ask("release") }, id},
		{"unavailable", tryFence, wrong},
		{"closed", tryFence, id},
		{"already", tryFence, id},
		{"refused", tryHold, id},
	} {
		require.Equal(t, step.want, step.try(step.id))
		require.Empty(t, openFiles(t, top(id.Path())), step.want)
	}
}

func TestHoldersDeathWakesAWaiterAndFencersDoNot(t *testing.T) {
	id := newFence(t)
	holder := startHolder(t, id)
	w := filewatch.Readers(id.Path())
	if w == nil {
		testhelpers.Missing(t, "an inotify instance")
	}
	defer w.Stop()
	require.Equal(t, "held", tryFence(id))
	holder.must("ping", "ok")
	require.Empty(t, w.Woken)

	holder.Kill()
	select {
	case <-w.Woken:
	case <-time.After(testhelpers.Patience):
		t.Fatal("the waiter was not woken")
	}
}
