package testhelpers

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// TempDir stands in for t.TempDir. Its result is private, short and free of
// symbolic links, as fences require, and its clean-up also works under Wine,
// where os.RemoveAll does not.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "fp")
	require.NoError(t, err)
	t.Cleanup(func() { removeTree(dir) })
	canonical, err := filepath.EvalSymlinks(dir)
	require.NoError(t, err)
	return canonical
}

func removeTree(path string) {
	if info, err := os.Lstat(path); err == nil && info.IsDir() {
		_ = os.Chmod(path, 0o700)
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			removeTree(filepath.Join(path, entry.Name()))
		}
	}
	_ = os.Remove(path)
}

// WriteProgram is [os.WriteFile] for a file that is to be run. A child that another test
// forked meanwhile would have it open for writing, and running it would fail as "busy".
func WriteProgram(path string, content []byte, mode fs.FileMode) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, content, mode)
}

// Symlink makes a symbolic link. Windows may deny the right to, and Wine only
// pretends to, so there the test is skipped if no link results.
func Symlink(t testing.TB, target, path string) {
	t.Helper()
	err := os.Symlink(target, path)
	if err == nil {
		_, err = os.Readlink(path)
	}
	if err != nil {
		SkipOnWindows(t, "this test needs symbolic links")
	}
	require.NoError(t, err)
}
