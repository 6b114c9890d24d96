package draft

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func requireFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	found := map[string]string{}
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		found[entry.Name()] = string(data)
	}
	require.Equal(t, want, found)
}

func TestNoDraftIsLeftBehind(t *testing.T) {
	dir := testhelpers.TempDir(t)
	name, path := Name(filepath.Join(dir, "new-")), filepath.Join(dir, "file")
	link := func() error { return os.Link(name, path) }

	require.NoError(t, Place(name, []byte("first"), Options{Sync: true}, link))
	require.ErrorIs(t, Place(name, []byte("second"), Options{}, link), fs.ErrExist)
	requireFiles(t, dir, map[string]string{"file": "first"})

	require.NoError(t, Replace(name, path, []byte("third"), Options{}))
	refusal := errors.New("refused")
	require.ErrorIs(t, Replace(name, path, []byte("fourth"), Options{Prepare: func(*os.File) error { return refusal }}), refusal)
	requireFiles(t, dir, map[string]string{"file": "third"})
	require.Error(t, Replace(name, filepath.Join(dir, "missing", "file"), []byte("fifth"), Options{}))
	requireFiles(t, dir, map[string]string{"file": "third"})
}

func TestAnotherWritersDraftIsOverwrittenOnlyOnRequest(t *testing.T) {
	dir := testhelpers.TempDir(t)
	name := filepath.Join(dir, "draft")
	require.NoError(t, Create(name, []byte("theirs"), Options{}))
	require.ErrorIs(t, Replace(name, filepath.Join(dir, "file"), []byte("ours"), Options{}), fs.ErrExist)
	requireFiles(t, dir, map[string]string{"draft": "theirs"})
	require.NoError(t, Replace(name, filepath.Join(dir, "file"), []byte("ours"), Options{Overwrite: true}))
	requireFiles(t, dir, map[string]string{"file": "ours"})
}
