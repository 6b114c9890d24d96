package staged

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/sys/winfile"
	"github.com/fencepost/fencepost/testhelpers"
)

func accessList(t *testing.T, path string) string {
	security, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	require.NoError(t, err)
	return security.String()
}

// keepToOwner gives the file a list that has only this user.
func keepToOwner(t *testing.T, path string) {
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	require.NoError(t, err)
	security, err := windows.SecurityDescriptorFromString("D:P(A;;FA;;;" + user.User.Sid.String() + ")")
	require.NoError(t, err)
	h, err := winfile.Open(path, windows.WRITE_DAC|windows.READ_CONTROL, winfile.ShareAll, windows.OPEN_EXISTING, 0)
	require.NoError(t, err)
	defer func() { _ = windows.CloseHandle(h) }()
	require.NoError(t, windows.SetKernelObjectSecurity(h, windows.DACL_SECURITY_INFORMATION, security))
}

func TestTheAccessListIsKeptEvenIfItNarrowsDuringTheWrite(t *testing.T) {
	path := filepath.Join(testhelpers.TempDir(t), "a")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	inherited := accessList(t, path)
	f, err := Create(path, false)
	require.NoError(t, err)
	defer f.Close()
	keepToOwner(t, path)
	want := accessList(t, path)
	require.NotEqual(t, inherited, want)
	require.NoError(t, f.Finish())
	require.NoError(t, f.Commit())
	require.Equal(t, want, accessList(t, path))
	require.False(t, f.OwnerChanged)

	require.NoError(t, Replace(path, "new"))
	require.Equal(t, want, accessList(t, path))
}

func TestAFileThatIsHeldCanBeNeitherMovedAwayNorRevoked(t *testing.T) {
	path := filepath.Join(testhelpers.TempDir(t), "a")
	f := stage(t, path)
	require.NoError(t, f.Hold())
	require.Error(t, os.Rename(f.Temp.Path(), path+".stash"))
	require.Error(t, f.Temp.Revoke())
	require.NoError(t, f.Commit())
}
