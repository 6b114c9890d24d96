package compat

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) { testhelpers.Main(m, nil) }

// A version is one build of the command, used in a project with its store in .fencepost.
type version struct {
	t        *testing.T
	bin, dir string
}

// eachRelease runs a story once for each of the releases, in a new project.
func eachRelease(t *testing.T, commits []string, story func(t *testing.T, old, current version)) {
	t.Parallel()
	for _, commit := range commits {
		t.Run(commit, func(t *testing.T) {
			t.Parallel()
			dir := testhelpers.TempDir(t)
			story(t, version{t, release(t, commit), dir}, version{t, testhelpers.Binary(t, "cmd/fencepost"), dir})
		})
	}
}

func (v version) path(name string) string { return filepath.Join(v.dir, name) }

// start starts the command with the words of line, and then args as they are.
func (v version) start(line string, args ...string) *testhelpers.Child {
	v.t.Helper()
	cmd := exec.Command(v.bin, append(strings.Fields(line), args...)...)
	cmd.Dir = v.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(s string) bool { return strings.HasPrefix(s, "FENCEPOST_") })
	cmd.Env = append(cmd.Env, "FENCEPOST_STORE="+v.path(".fencepost"))
	return testhelpers.StartCmd(v.t, cmd)
}

// finish closes the child's stdin, requires an exit status, and returns its stdout.
func (v version) finish(status int, c *testhelpers.Child) string {
	v.t.Helper()
	stdout, got := c.Finish()
	require.Equal(v.t, status, got, "stdout: %s\nstderr: %s", stdout, c.Stderr())
	return stdout
}

// run is start and finish.
func (v version) run(status int, line string, args ...string) string {
	v.t.Helper()
	return v.finish(status, v.start(line, args...))
}

// query is run with --json, decoded.
func query[T any](v version, status int, line string) (value T) {
	v.t.Helper()
	require.NoError(v.t, json.Unmarshal([]byte(v.run(status, line+" --json")), &value))
	return value
}

// A job is a wrapped command that exits with 0 on TERM, or at the end of its stdin.
type job struct {
	*testhelpers.Child // the wrapper
	keeper, pid        int
	token              string
}

// startJob starts a job under the wrapper that line names.
func (v version) startJob(line string) job {
	v.t.Helper()
	c := v.start(line, "--", "sh", "-c", `trap 'exit 0' TERM; echo $PPID $$ $FENCEPOST_TOKEN; read _; exit 0`)
	words := append(strings.Fields(c.Line()), "")
	j := job{c, testhelpers.Adopt(v.t, words[0]), testhelpers.Adopt(v.t, words[1]), words[2]}
	testhelpers.AwaitAsleep(v.t, j.pid)
	return j
}

// orphan kills the wrapper and the keeper, and gives neither a chance to react.
func (j job) orphan(t *testing.T) {
	t.Helper()
	j.Freeze()
	require.NoError(t, syscall.Kill(j.keeper, syscall.SIGKILL))
	testhelpers.Until(t, "the keeper ends", func() bool { return !testhelpers.Alive(j.keeper) })
	j.Kill()
}
