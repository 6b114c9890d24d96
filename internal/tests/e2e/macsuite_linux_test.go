package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// These are the tests that a Mac would run in the packages that reach its darwin files. Its
// temporary directory is behind a symbolic link.
func TestTheTestsOfMacOSPassOnItsStandIn(t *testing.T) {
	if !testhelpers.Full() {
		t.Skip("this test builds and runs many packages again; set FENCEPOST_TEST_FULL")
	}
	link := filepath.Join(testhelpers.TempDir(t), "T")
	require.NoError(t, os.Chmod(filepath.Dir(link), 0o755)) // some tests become another user
	require.NoError(t, os.Symlink(os.TempDir(), link))
	cmd := exec.Command("go", "test", "-count=1", "-vet=off", "./attempt", "./attemptfence", "./attemptworkspace", "./lease", "./examples/...",
		"./internal/agents/...", "./internal/attempt/...", "./internal/childproc", "./internal/lease/...", "./internal/sys/xnu", "./internal/tests/e2e")
	cmd.Dir = testhelpers.ModuleRoot(t)
	// CI is unset, because a Mac lacks much that the tests can insist on under Linux.
	cmd.Env = append(os.Environ(), "GOFLAGS=-overlay="+testhelpers.MacOverlay(t), "TMPDIR="+link, "FENCEPOST_TEST_FULL=", "CI=")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}
