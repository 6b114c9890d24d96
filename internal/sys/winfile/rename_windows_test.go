package winfile

import (
	"io"
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/testhelpers"
)

func twoFiles(t *testing.T) (from, to string) {
	dir := testhelpers.TempDir(t)
	from, to = dir+`\from`, dir+`\to`
	require.NoError(t, os.WriteFile(from, []byte("new"), 0o600))
	require.NoError(t, os.WriteFile(to, []byte("old"), 0o600))
	return from, to
}

func renameByPath(from, to string) error {
	h, err := OpenToRename(from)
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(h) }()
	return Rename(h, to)
}

func requireContent(t *testing.T, want, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(data))
}

func TestRenameReplacesItsTargetOnce(t *testing.T) {
	from, to := twoFiles(t)
	require.NoError(t, renameByPath(from, to))
	require.ErrorIs(t, renameByPath(from, to), fs.ErrNotExist)
	requireContent(t, "new", to)
}

func TestRenameLeavesBothFilesIfAReaderForbidsDeletion(t *testing.T) {
	from, to := twoFiles(t)
	h, err := Open(to, windows.GENERIC_READ, windows.FILE_SHARE_READ, windows.OPEN_EXISTING, 0)
	require.NoError(t, err)
	require.Error(t, renameByPath(from, to))
	require.NoError(t, windows.CloseHandle(h))
	requireContent(t, "new", from)
	requireContent(t, "old", to)
}

func TestRenameReplacesAFileWhoseReaderAllowsDeletion(t *testing.T) {
	if testhelpers.UnderWine() {
		t.Skip("Wine 8 has no rename with POSIX semantics")
	}
	from, to := twoFiles(t)
	h, err := Open(to, windows.GENERIC_READ, ShareAll, windows.OPEN_EXISTING, 0)
	require.NoError(t, err)
	reader := os.NewFile(uintptr(h), to)
	defer func() { _ = reader.Close() }()
	require.NoError(t, renameByPath(from, to))
	requireContent(t, "new", to)
	old, err := io.ReadAll(reader)
	require.NoError(t, err)
	require.Equal(t, "old", string(old))
}
