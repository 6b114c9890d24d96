package proctree

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestRecordCannotHaveAnotherDirectoryDeleted(t *testing.T) {
	parent := testhelpers.TempDir(t)
	marks := NewMarks().WithTempDirIn(parent)
	precious := parent + "/precious"
	require.NoError(t, os.MkdirAll(precious+"/kept", 0o700))

	misnamed := marks
	misnamed.TempDir = precious
	require.Error(t, misnamed.RemoveTempDir())
	require.NoError(t, os.Symlink(precious, marks.TempDir))
	require.Error(t, marks.RemoveTempDir())
	require.DirExists(t, precious+"/kept")

	require.NoError(t, os.Remove(marks.TempDir))
	require.NoError(t, marks.RemoveTempDir(), "one that is gone")
	require.NoError(t, os.Mkdir(marks.TempDir, 0o700))
	if os.Chown(marks.TempDir, os.Geteuid()+1, -1) == nil {
		require.ErrorContains(t, marks.RemoveTempDir(), "another user")
		require.DirExists(t, marks.TempDir)
	}
}
