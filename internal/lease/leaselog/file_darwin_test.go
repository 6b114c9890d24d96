package leaselog

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestAppendWaitsForAnotherButNotForAFrozenOne(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testhelpers.TempDir(t), "segment")
	rival, err := os.Create(path)
	require.NoError(t, err)
	defer func() { _ = rival.Close() }()
	file, err := openSegment(path)
	require.NoError(t, err)
	defer func() { _ = file.Close() }()

	defer orderAppend(int(rival.Fd()))()
	began := time.Now()
	require.NoError(t, file.Append([]byte("record")))
	require.GreaterOrEqual(t, time.Since(began), appendWait)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "record", string(data))
}
