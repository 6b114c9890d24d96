package lease

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestOnlyAnEmptyPipeIsKeptFromEmptyingAFile(t *testing.T) {
	t.Parallel()
	dir := testhelpers.TempDir(t)
	path := filepath.Join(dir, "f")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	store, err := Open(filepath.Join(dir, "store"))
	require.NoError(t, err)
	defer func() { _ = store.Close() }()
	held, err := store.TryAcquire(t.Context(), Request{Resources: []Resource{File(path)}, TTL: time.Hour})
	require.NoError(t, err)
	content := func() string {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(data)
	}

	pipe, feeder, err := os.Pipe()
	require.NoError(t, err)
	defer func() { _ = pipe.Close() }()
	require.NoError(t, feeder.Close())
	_, err = store.Write(t.Context(), held.Token, path, pipe)
	require.ErrorIs(t, err, ErrInvalidInput)
	require.Equal(t, "old", content())

	null, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer func() { _ = null.Close() }()
	_, err = store.Write(t.Context(), held.Token, path, null)
	require.NoError(t, err)
	require.Empty(t, content())

	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	_, err = store.Write(t.Context(), held.Token, path, strings.NewReader(""))
	require.NoError(t, err)
	require.Empty(t, content())
}
