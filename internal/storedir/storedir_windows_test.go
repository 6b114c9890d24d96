package storedir

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/testhelpers"
)

// windowsProject returns a directory with a repository in real\repo, and that repository's store.
func windowsProject(t *testing.T) (top, store string) {
	t.Setenv(Variable, "")
	top = testhelpers.TempDir(t)
	require.NoError(t, os.MkdirAll(top+`\real\repo\.git`, 0o755))
	require.NoError(t, os.Mkdir(top+`\real\repo\src`, 0o755))
	require.NoError(t, os.WriteFile(top+`\real\repo\.git\HEAD`, []byte("ref: refs/heads/main\n"), 0o644))
	return top, top + `\real\repo\.git\fencepost`
}

func requireStoreOf(t *testing.T, dir, store string) {
	t.Helper()
	c, err := locate(dir)
	require.NoError(t, err)
	require.Equal(t, store, c.Dir)
}

func TestTheSearchGoesThroughJunctions(t *testing.T) {
	top, store := windowsProject(t)
	junction := func(link, target string) {
		_ = exec.Command("cmd", "/c", "mklink", "/J", link, target).Run()
		if _, err := os.Readlink(link); err != nil {
			t.Skip("this system makes no junctions")
		}
	}
	junction(top+`\junction`, top+`\real`)
	requireStoreOf(t, top+`\junction\repo\src`, store)

	require.NoError(t, os.Mkdir(top+`\second`, 0o755))
	junction(top+`\second\.git`, top+`\real\repo\.git`)
	requireStoreOf(t, top+`\second`, store)
}

func TestTheSearchClimbsOutOfASubstitutedDrive(t *testing.T) {
	top, store := windowsProject(t)
	if testhelpers.UnderWine() {
		t.Skip("Wine's drives are not those of Windows")
	}
	used, err := windows.GetLogicalDrives()
	require.NoError(t, err)
	if used&(1<<('Q'-'A')) != 0 {
		t.Skip("the drive Q: is in use")
	}
	drive, target := windows.StringToUTF16Ptr("Q:"), windows.StringToUTF16Ptr(top+`\real\repo\src`)
	require.NoError(t, windows.DefineDosDevice(0, drive, target)) // which is all that subst does
	t.Cleanup(func() { _ = windows.DefineDosDevice(windows.DDD_REMOVE_DEFINITION, drive, nil) })
	requireStoreOf(t, `Q:\`, store)
}
