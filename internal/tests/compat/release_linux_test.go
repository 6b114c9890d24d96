package compat

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

var (
	releases = []string{"165fe8a", "13c1b84"}
	// withJobs are those that have history, once keys, logs and publications.
	withJobs = releases[1:]
)

var building sync.Mutex

// release returns the path of a release's fencepost command. The commit never changes, so
// it is built once and kept in the user's cache directory.
func release(t *testing.T, commit string) string {
	t.Helper()
	testhelpers.Need(t, "git")
	testhelpers.Need(t, "go")
	if out, err := git("cat-file", "-e", commit+"^{commit}").CombinedOutput(); err != nil {
		testhelpers.Missing(t, fmt.Sprintf("commit %s in git history: %s", commit, out))
	}

	building.Lock()
	defer building.Unlock()
	cache, err := os.UserCacheDir()
	cache = filepath.Join(cache, "fencepost-test", commit+"-"+runtime.Version()+"-"+runtime.GOARCH)
	if err != nil || os.MkdirAll(cache, 0o700) != nil {
		cache = testhelpers.TempDir(t)
	}
	bin := filepath.Join(cache, "fencepost")
	if _, err := os.Stat(bin); err != nil {
		build(t, commit, bin)
	}
	return bin
}

func git(args ...string) *exec.Cmd {
	cmd := exec.Command("git", args...)
	cmd.Dir = filepath.Join("..", "..", "..")
	return cmd
}

// build uses the flags of testhelpers.Binary, so that Go's build cache already has
// the dependencies. The result appears whole, since another test run may be looking.
func build(t *testing.T, commit, bin string) {
	t.Helper()
	archive, err := git("archive", "--format=zip", commit).Output()
	require.NoError(t, err)
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	require.NoError(t, err)
	source, err := os.MkdirTemp(filepath.Dir(bin), "source")
	require.NoError(t, err)
	defer func() { _ = os.RemoveAll(source) }()
	require.NoError(t, os.CopyFS(source, files))

	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s", "-o", "built", "./cmd/"+filepath.Base(bin))
	cmd.Dir, cmd.Env = source, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NoError(t, os.Rename(filepath.Join(source, "built"), bin))
}
