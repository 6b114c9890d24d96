package testhelpers

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Cgroup makes a control group beneath this process's own, and returns its directory, or "" where
// that cannot be done. When the test ends, whatever is in the group is killed, and it is removed.
func Cgroup(t testing.TB) string {
	t.Helper()
	table, _ := os.ReadFile("/proc/self/cgroup")
	_, own, _ := strings.Cut("\n"+string(table), "\n0::")
	for _, top := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if _, err := os.Stat(top + "/cgroup.controllers"); err != nil {
			continue
		}
		dir, err := os.MkdirTemp(filepath.Join(top, strings.TrimSpace(own)), "test-")
		if err != nil {
			return ""
		}
		t.Cleanup(func() {
			Until(t, "the test's control group is removed", func() bool {
				_ = os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0)
				for _, group := range slices.Backward(CgroupsIn(dir)) {
					_ = os.Remove(filepath.Join(dir, group))
				}
				return os.Remove(dir) == nil
			})
		})
		require.NoError(t, os.Chmod(dir, 0o755))
		return dir
	}
	return ""
}

// CgroupsIn returns the paths from a control group to all those beneath it, each before its own.
func CgroupsIn(dir string) (groups []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." {
			groups = append(groups, path)
		}
		return nil
	})
	return groups
}
