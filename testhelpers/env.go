package testhelpers

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Need returns the path of an outside program, or calls Missing.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Missing(t, program)
	}
	return path
}

// Missing skips a test that lacks something. In CI, which installs everything,
// it fails the test instead.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("this test needs %s, which CI must provide", what)
	}
	t.Skipf("this test needs %s", what)
}

// Size picks how much work a test does: full when FENCEPOST_TEST_FULL is set,
// as `make test-full` does, and quick otherwise.
func Size(quick, full int) int {
	if os.Getenv("FENCEPOST_TEST_FULL") != "" {
		return full
	}
	return quick
}

// Until waits for a condition that no pipe can announce.
func Until(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 200 * time.Microsecond; !cond(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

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
