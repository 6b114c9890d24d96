package proctree

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.Main(m, map[string]testhelpers.Role{"wear": wear, "headless": headless, "idle": idle, "unmap": unmap, "kill": killTree})
}

// init keeps TestMain on the first thread, which headless needs.
func init() { runtime.LockOSThread() }

// wear becomes a command that carries a mark in its limit alone.
func wear(args []string) error {
	id, err := strconv.ParseUint(args[0], 10, 64)
	if err == nil {
		err = unix.Setrlimit(unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: id, Max: id})
	}
	if err != nil {
		return err
	}
	return syscall.Exec(args[1], args[1:], os.Environ())
}

func idle([]string) error {
	for testhelpers.Say("ready"); ; {
		testhelpers.Say(testhelpers.Hear())
	}
}

// headless ends its first thread, and goes on in another.
func headless([]string) error {
	go func() { _ = idle(nil) }()
	_, _, errno := syscall.Syscall(syscall.SYS_EXIT, 0, 0, 0)
	return errno
}

func startMarked(t *testing.T, command ...string) (Marks, *testhelpers.Child) {
	t.Helper()
	marks := NewMarks()
	if err := marks.checkScanIsProof(); err != nil {
		testhelpers.Missing(t, "a scan that is proof: "+err.Error())
	}
	child := testhelpers.Start(t, "wear", append([]string{fmt.Sprint(marks.ID)}, command...)...)
	child.Expect("ready")
	return marks, child
}

func TestScanNeverMissesAProcessThatKeepsChangingItsPid(t *testing.T) {
	dir := testhelpers.TempDir(t)
	// Each hop is one level deeper in the shell, so a fresh one takes over now and then.
	const script = `s=$1; n=0; hop() { [ -d "$0" ] || exit; n=$((n+1)); if [ $n -lt 200 ]; then hop & else /bin/sh -c "$s" "$0" "$s" >/dev/null & fi; }; echo ready; hop`
	marks, child := startMarked(t, "/bin/sh", "-c", script, dir, script)
	child.Wait()
	for range testhelpers.Size(60, 500) {
		alive, err := marks.Survivors()
		require.True(t, len(alive) > 0 || err != nil, "a live tree was proven empty")
	}
	require.NoError(t, os.Remove(dir))
	testhelpers.Until(t, "the scan finds nothing", func() bool {
		alive, err := marks.Survivors()
		return len(alive) == 0 && err == nil
	})
}

func TestProcessWhoseFirstThreadHasEndedIsAlive(t *testing.T) {
	marks, child := startMarked(t, testhelpers.RoleArgs("headless")...)
	testhelpers.Until(t, "the process looks like a zombie", func() bool {
		status, _ := procfs.Read(child.Pid(), "status")
		return bytes.Contains(status, []byte("zombie"))
	})
	alive, err := marks.Survivors()
	require.NoError(t, err)
	require.Len(t, alive, 1)
	left, err := marks.Stop(0)
	require.NoError(t, err)
	require.Empty(t, left)
	require.False(t, testhelpers.Alive(child.Pid()))
}

func TestZombieIsNoSurvivor(t *testing.T) {
	marks := NewMarks()
	cmd := exec.Command("true")
	cmd.Args = testhelpers.RoleArgs("wear", fmt.Sprint(marks.ID), cmd.Path)
	cmd.Path = cmd.Args[0]
	require.NoError(t, cmd.Start())
	testhelpers.Until(t, "the process ends", func() bool {
		stat, err := readStat(cmd.Process.Pid)
		return err == nil && stat.Dead
	})
	alive, _ := marks.Survivors()
	require.Empty(t, alive)
	require.NoError(t, cmd.Wait())
}

func TestSignalNeverReachesALaterOwnerOfThePid(t *testing.T) {
	marks, child := startMarked(t, testhelpers.RoleArgs("idle")...)
	alive, err := marks.Survivors()
	require.NoError(t, err)
	earlier := alive[0]
	earlier.Started--

	require.ErrorIs(t, earlier.Signal(syscall.SIGKILL), unix.ESRCH)
	_, found := marks.Find(earlier)
	require.False(t, found)
	child.Send("unharmed")
	child.Expect("unharmed")
}

func TestChildOfAnEarlierOwnerOfThePidIsNoDescendant(t *testing.T) {
	root := Process{Pid: 10, Started: 100}
	child, grandchild := Process{Pid: 11, Started: 100, parent: 10}, Process{Pid: 12, Started: 101, parent: 11}
	older := Process{Pid: 13, Started: 99, parent: 10}
	require.Equal(t, []Process{root, child, grandchild}, WithDescendants([]Process{root}, []Process{grandchild, older, child}))
}

func TestTreeOfAnotherKernelOrNamespaceIsOutOfSight(t *testing.T) {
	for _, change := range []func(*Marks){
		func(m *Marks) { m.Boot = "another" },
		func(m *Marks) { m.Boot = "" },
		func(m *Marks) { m.Sticky = false },
	} {
		marks := NewMarks()
		change(&marks)
		_, err := marks.Survivors()
		require.ErrorIs(t, err, ErrOutOfSight)
	}
	marks := NewMarks()
	marks.PIDNamespace = "pid:[1]"
	_, err := marks.Survivors()
	require.Equal(t, pidNamespace() != firstPIDNamespace, errors.Is(err, ErrOutOfSight), "only the first namespace sees every other: %v", err)
}
