package testhelpers

import (
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/fencepost/fencepost"

// builds are the commands that this test binary has asked for.
var builds struct {
	sync.Mutex
	dir   string
	locks map[string]*sync.Mutex // by path, so that a build holds up only the tests that need it
}

// Binary returns the path of one of this module's commands, such as
// "cmd/fencepost", built once and as it ships: without cgo.
// Where there is no Go toolchain, as under Wine, FENCEPOST_TEST_BIN names a
// directory of prebuilt commands. The test binary must run through Main.
func Binary(t testing.TB, pkg string) string {
	t.Helper()
	if dir := os.Getenv("FENCEPOST_TEST_BIN"); dir != "" {
		return filepath.Join(dir, programName(pkg))
	}
	return buildOnce(t, pkg, "", func() []string { return nil })
}

func programName(pkg string) string {
	if runtime.GOOS == "windows" {
		return path.Base(pkg) + ".exe"
	}
	return path.Base(pkg)
}

// buildOnce builds a command with more flags, in a subdirectory that is named for them.
func buildOnce(t testing.TB, pkg, variant string, flags func() []string) string {
	t.Helper()
	bin, lock := placeFor(t, filepath.Join(variant, programName(pkg)))
	lock.Lock()
	defer lock.Unlock()
	if _, err := os.Stat(bin); err != nil {
		require.NoError(t, os.MkdirAll(filepath.Dir(bin), 0o755))
		args := append([]string{"-buildvcs=false", "-ldflags=-s"}, flags()...)
		// `go run` keeps what it links in the build cache, which `go build` does not, so all the
		// test packages share one link. With -exec it runs `cp PROGRAM bin` and not the program.
		cmd := exec.Command("go", slices.Concat([]string{"run", "-exec", "cp"}, args, []string{module + "/" + pkg, bin})...)
		if runtime.GOOS == "windows" { // It has no cp.
			cmd = exec.Command("go", slices.Concat([]string{"build", "-o", bin}, args, []string{module + "/" + pkg})...)
		}
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return bin
}

// placeFor returns the path for a command, and the lock to hold while building it.
func placeFor(t testing.TB, name string) (string, *sync.Mutex) {
	t.Helper()
	builds.Lock()
	defer builds.Unlock()
	if builds.dir == "" {
		dir, err := os.MkdirTemp("", "fpbin")
		require.NoError(t, err)
		// Some tests run the commands as another user.
		require.NoError(t, os.Chmod(dir, 0o755))
		builds.dir, builds.locks = dir, map[string]*sync.Mutex{}
	}
	if builds.locks[name] == nil {
		builds.locks[name] = new(sync.Mutex)
	}
	return filepath.Join(builds.dir, name), builds.locks[name]
}

func removeBuilds() {
	if builds.dir != "" {
		removeTree(builds.dir)
	}
}
