package proctree

import (
	"bytes"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
	"github.com/fencepost/fencepost/testhelpers"
)

func conclusiveMarks(t *testing.T) Marks {
	t.Helper()
	marks := NewMarks()
	if err := marks.checkScanIsProof(); err != nil {
		testhelpers.Missing(t, "a scan that is proof: "+err.Error())
	}
	return marks
}

// startWithEnv starts a command that has these variables and no mark in its limit.
func startWithEnv(t *testing.T, env []string, command ...string) *testhelpers.Child {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = env
	child := testhelpers.StartCmd(t, cmd)
	child.Expect("ready")
	return child
}

func requireOnly(t *testing.T, marks Marks, pid int) {
	t.Helper()
	alive, err := marks.Survivors()
	require.NoError(t, err)
	require.Len(t, alive, 1)
	require.Equal(t, pid, alive[0].Pid)
}

func awaitFirstThreadsEnd(t *testing.T, pid int) {
	t.Helper()
	testhelpers.Until(t, "the process looks like a zombie", func() bool {
		status, _ := procfs.Read(pid, "status")
		return bytes.Contains(status, []byte("zombie"))
	})
}

func TestVariableIsFoundAfterTheFirstThreadHasEnded(t *testing.T) {
	marks := conclusiveMarks(t)
	child := startWithEnv(t, []string{markVariable(marks.ID)}, testhelpers.RoleArgs("headless")...)
	awaitFirstThreadsEnd(t, child.Pid())
	requireOnly(t, marks, child.Pid())
}

func TestVariableIsFoundAtTheEndOfALargeEnvironment(t *testing.T) {
	marks := conclusiveMarks(t)
	filler := strings.Repeat("x", 100_000)
	child := startWithEnv(t, []string{"A=" + filler, "B=" + filler, markVariable(marks.ID)}, testhelpers.RoleArgs("idle")...)
	requireOnly(t, marks, child.Pid())
}

func TestProcessThatKeepsExecutingItselfIsNeverTakenForUnmarked(t *testing.T) {
	marks := conclusiveMarks(t)
	const again = `exec /bin/sh -c "$0" "$0"`
	child := startWithEnv(t, []string{markVariable(marks.ID)}, "/bin/sh", "-c", "echo ready; "+again, again)
	for range testhelpers.Size(60, 1000) {
		requireOnly(t, marks, child.Pid())
	}
}

// unmap makes the environment that the process started with unreadable, for good.
func unmap([]string) error {
	const envStart = 47
	data, err := procfs.Read(os.Getpid(), "stat")
	if err != nil {
		return err
	}
	start, err := strconv.ParseUint(strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))[envStart], 10, 64)
	if err != nil {
		return err
	}
	page := uintptr(os.Getpagesize())
	if _, _, errno := syscall.Syscall(unix.SYS_MUNMAP, uintptr(start)&^(page-1), page, 0); errno != 0 {
		return errno
	}
	return idle(nil)
}

func TestBystandersWithNoEnvironmentToReadDoNotSpoilTheProof(t *testing.T) {
	marks := conclusiveMarks(t)
	startWithEnv(t, []string{}, testhelpers.RoleArgs("idle")...)
	awaitFirstThreadsEnd(t, startWithEnv(t, []string{}, testhelpers.RoleArgs("headless")...).Pid())
	// The long argument keeps the stack off the page that goes.
	startWithEnv(t, []string{"A=1"}, testhelpers.RoleArgs("unmap", strings.Repeat("x", 70_000))...)
	startWithEnv(t, []string{}, "/bin/sh", "-c", `echo ready; exec /usr/bin/env -i /bin/sh -c "$0" "$0"`, `exec /usr/bin/env -i /bin/sh -c "$0" "$0"`)
	for range 10 {
		alive, err := marks.Survivors()
		require.NoError(t, err)
		require.Empty(t, alive)
	}
}

func TestSecretsAreHiddenBeforeACommandLineIsShortened(t *testing.T) {
	line := CommandLine([]string{"psql", strings.Repeat("x", 170), "postgres://app:hunter2" + strings.Repeat("2", 50) + "@db/" + strings.Repeat("y", 50)})
	require.NotContains(t, line, "hunter")
	require.True(t, strings.HasSuffix(line, "..."))
}
