package keeper_test

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// becomesKeeper starts a test binary with a keeper's arguments, and reports whether it
// answered as one.
func becomesKeeper(t *testing.T, program string, env ...string) bool {
	t.Helper()
	cmd := exec.Command(program, "__keeper", "test", "--", "echo", "kept")
	cmd.Env = slices.Concat(os.Environ(), env)
	said, err := cmd.Output()
	if string(said) == notAKeeper+"\n" {
		require.NoError(t, err)
		return false
	}
	require.Contains(t, string(said), "fencepost keeper, protocol")
	return true
}

func TestArgumentsAloneMakeNoKeeper(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	require.True(t, becomesKeeper(t, self, "FENCEPOST_KEEPER=test:0:1"))
	require.False(t, becomesKeeper(t, self))
	require.False(t, becomesKeeper(t, self, "FENCEPOST_KEEPER=another:0:1"))
}

func TestSetIDProgramNeitherBecomesNorStartsAKeeper(t *testing.T) {
	dir := testhelpers.TempDir(t)
	var fs unix.Statfs_t
	require.NoError(t, unix.Statfs(dir, &fs))
	noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	if os.Geteuid() != 0 || fs.Flags&unix.ST_NOSUID != 0 || noNewPrivileges != 0 {
		testhelpers.Missing(t, "root, and a system that honours the set-group-id bit")
	}
	self, err := os.Executable()
	require.NoError(t, err)
	program := dir + "/copy"
	require.NoError(t, exec.Command("cp", self, program).Run())
	require.True(t, becomesKeeper(t, program, "FENCEPOST_KEEPER=test:0:1"))

	const nogroup = 65534
	require.NoError(t, os.Chown(program, -1, nogroup))
	require.NoError(t, os.Chmod(program, 0o750|os.ModeSetgid))
	require.False(t, becomesKeeper(t, program, "FENCEPOST_KEEPER=test:0:1"))
	said, err := exec.Command(program, testhelpers.RoleArgs("wrap", dir+"/verdict", "echo kept")[1:]...).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(said), "set-group-id")
}
