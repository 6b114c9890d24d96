package testhelpers

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// SkipOnWindows skips the rest of a test there, and does nothing elsewhere.
func SkipOnWindows(t testing.TB, why string) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip(why)
	}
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
