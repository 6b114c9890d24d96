package testhelpers

import (
	"encoding/json"
	"go/build"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// macFiles are built as for macOS in the stand-in. Elsewhere, what differs on macOS is a
// system call that Linux does not have.
var macFiles = []string{
	"attemptfence/*.go",
	"internal/agents/holders/*.go",
	"internal/childproc/*.go",
	"internal/childproc/*/*.go",
	"internal/lease/leaselog/file_*.go",
	"internal/lease/presence/*.go",
	"internal/sys/xnu/*.go",
	"testhelpers/threads_*.go",
}

var buildLine = regexp.MustCompile(`(?m)^//go:build .*$`)

// MacBinary is Binary for the stand-in for macOS: a Linux program that is built from the
// darwin files, so that it has no subreaper, no limit mark and no pidfd. Only the system calls
// of package xnu are replaced. The files are swapped by the go command's -overlay, so nothing
// in the source can turn a shipped program into this one.
func MacBinary(t testing.TB, pkg string) string {
	t.Helper()
	Slow(t, "building the stand-in for macOS")
	return buildOnce(t, pkg, "mac", func() []string { return []string{"-overlay", MacOverlay(t)} })
}

// MacOverlay returns the path of the stand-in's file for -overlay. It also picks the tests
// that macOS would run.
func MacOverlay(t testing.TB) string {
	t.Helper()
	Slow(t, "building the stand-in for macOS")
	root, dir, replace := ModuleRoot(t), TempDir(t), map[string]string{}
	var paths []string
	for _, pattern := range macFiles {
		matches, _ := filepath.Glob(filepath.Join(root, pattern))
		require.NotEmpty(t, matches, pattern)
		paths = append(paths, matches...)
	}
	require.NoError(t, filepath.WalkDir(root, func(path string, _ os.DirEntry, _ error) error {
		if strings.HasSuffix(path, "_test.go") {
			paths = append(paths, path)
		}
		return nil
	}))
	for _, path := range paths {
		onLinux, onMac := builtFor(t, "linux", path), builtFor(t, "darwin", path)
		if onLinux && !onMac {
			replace[path] = ""
		} else if onMac && !onLinux {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			copied, err := os.CreateTemp(dir, "")
			require.NoError(t, err)
			_, err = copied.Write(buildLine.ReplaceAll(source, nil))
			require.NoError(t, err)
			require.NoError(t, copied.Close())
			replace[filepath.Join(filepath.Dir(path), strings.Replace(filepath.Base(path), "_darwin", "_mac", 1))] = copied.Name()
		}
	}
	xnu := filepath.Join(root, "internal", "sys", "xnu")
	replace[filepath.Join(xnu, "calls_mac.go")] = filepath.Join(xnu, "testdata", "calls_linux.go")

	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	require.NoError(t, err)
	path := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(path, overlay, 0o600))
	return path
}

func builtFor(t testing.TB, system, path string) bool {
	context := build.Default
	context.GOOS = system
	match, err := context.MatchFile(filepath.Split(path))
	require.NoError(t, err)
	return match
}

// ModuleRoot returns the directory of this module's source.
func ModuleRoot(t testing.TB) string {
	t.Helper()
	out, err := exec.Command(Need(t, "go"), "list", "-m", "-f", "{{.Dir}}", module).Output()
	require.NoError(t, err)
	return strings.TrimSpace(string(out))
}
