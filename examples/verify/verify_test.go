//go:build unix

package main

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) { testhelpers.Main(m, nil) }

const input = "fixture\n"

var digest = fmt.Sprintf("%x", sha256.Sum256([]byte(input)))

func command(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(testhelpers.Binary(t, "examples/verify"), args...)
}

func expect(t *testing.T, status int, output string, args ...string) {
	t.Helper()
	cmd := command(t, args...)
	cmd.Stdin = strings.NewReader(input)
	out, _ := cmd.CombinedOutput()
	require.Contains(t, string(out), output)
	require.Equal(t, status, cmd.ProcessState.ExitCode(), "%s", out)
}

// orphanWorker kills a controller whose worker is at work. The worker goes on
// until the returned child's stdin is closed.
func orphanWorker(t *testing.T, ledger string) (controller *testhelpers.Child, scratch string) {
	controller = testhelpers.StartCmd(t, command(t, "controller", ledger, digest))
	testhelpers.Until(t, "the worker writes", func() bool {
		found, _ := filepath.Glob(ledger + "/1/verify.1.*/input")
		scratch = strings.Join(found, "")
		return scratch != ""
	})
	controller.Kill()
	return controller, scratch
}

func TestEachAttemptGetsTheNextEpochAndAVerdict(t *testing.T) {
	ledger := testhelpers.TempDir(t)
	expect(t, 0, "attempt 1: verified, workspace removed", "controller", ledger, digest)
	expect(t, 1, "attempt 2: failed, workspace removed", "controller", ledger, "wrong")
	expect(t, 0, "", "reconciler", ledger, "0s")
	expect(t, 1, "usage", "controller")
}

func TestRetryWaitsUntilTheOrphanedWorkerIsGone(t *testing.T) {
	ledger := testhelpers.TempDir(t)
	controller, scratch := orphanWorker(t, ledger)
	expect(t, 3, "attempt 1: not settled", "controller", ledger, digest)
	expect(t, 3, "attempt 1: the fence is held", "reconciler", ledger, "60ms")
	require.FileExists(t, scratch)

	reconciler := testhelpers.StartCmd(t, command(t, "reconciler", ledger, "1m"))
	controller.CloseStdin()
	reconciler.Expect("attempt 1: interrupted, workspace removed")
	require.Zero(t, reconciler.Wait())
	expect(t, 0, "attempt 2: verified", "controller", ledger, digest)
}

func TestLeftoversAreQuarantinedAndALateWorkerRunsNothing(t *testing.T) {
	ledger := testhelpers.TempDir(t)
	controller, scratch := orphanWorker(t, ledger)
	leftover := scratch + ".partial"
	require.NoError(t, os.WriteFile(leftover, nil, 0o600))
	controller.CloseStdin()
	expect(t, 0, "attempt 1: interrupted, workspace quarantined", "reconciler", ledger, "1m")
	require.NoError(t, os.Remove(leftover))

	a := attemptAt(ledger, 1)
	fence, err := a.read(fenceRecord)
	require.NoError(t, err)
	workspace, err := a.read(workspaceRecord)
	require.NoError(t, err)
	expect(t, 3, "the attempt is fenced", "worker", string(fence), string(workspace))
}

func TestMissingFenceLeavesTheAttemptUnresolved(t *testing.T) {
	ledger := testhelpers.TempDir(t)
	_, scratch := orphanWorker(t, ledger)
	require.NoError(t, os.Remove(ledger+"/1/fence.sqlite"))
	expect(t, 1, "unavailable", "reconciler", ledger, "1m")
	expect(t, 3, "not settled", "controller", ledger, digest)
	require.FileExists(t, scratch)
	require.NoFileExists(t, ledger+"/1/fence.sqlite")
}

func TestAttemptWithNoRecordedFenceIsAbortedForGood(t *testing.T) {
	ledger := testhelpers.TempDir(t)
	slow, err := nextAttempt(ledger)
	require.NoError(t, err)
	expect(t, 0, "attempt 1: never started", "reconciler", ledger, "0s")
	require.ErrorIs(t, slow.record(fenceRecord, []byte("{}")), fs.ErrExist)
	expect(t, 0, "attempt 2: verified", "controller", ledger, digest)
}
