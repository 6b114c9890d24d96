//go:build unix

package attemptworkspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) { testhelpers.Main(m, roles) }

var roles = map[string]testhelpers.Role{"worker": playWorker}

// playWorker provisions a workspace, says its ref, and holds until it is ended.
func playWorker(args []string) error {
	id, hold, err := holdFence(args[1])
	if err != nil {
		return err
	}
	ref, err := Provision(args[0], id, hold)
	if err != nil {
		return err
	}
	testhelpers.Say(jsonOf(ref))
	testhelpers.Hear()
	return nil
}

func holdFence(identity string) (attemptfence.Identity, *attemptfence.Hold, error) {
	id, err := attemptfence.ParseIdentity([]byte(identity))
	if err != nil {
		return id, nil, err
	}
	hold, err := attemptfence.TryAcquire(id)
	return id, hold, err
}

func jsonOf(v interface{ MarshalJSON() ([]byte, error) }) string {
	data, _ := v.MarshalJSON()
	return string(data)
}

// An attempt is a held fence and an empty root, which lies two levels below top.
type attempt struct {
	top, root string
	fence     attemptfence.Identity
	hold      *attemptfence.Hold
}

func newAttempt(t testing.TB) attempt {
	t.Helper()
	a := attempt{top: testhelpers.TempDir(t)}
	a.root = filepath.Join(a.top, "outer", "root é?#%")
	require.NoError(t, os.MkdirAll(a.root, 0o700))
	var err error
	a.fence, err = attemptfence.Create(filepath.Join(testhelpers.TempDir(t), "fence"), attemptfence.Owner{RunID: "build", Epoch: 7, Worker: "w"})
	require.NoError(t, err)
	a.hold, err = attemptfence.TryAcquire(a.fence)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, a.hold.Release()) })
	return a
}

func (a attempt) path() string { return filepath.Join(a.root, "build.7."+a.fence.Nonce()) }

func (a attempt) provision(t testing.TB) Ref {
	t.Helper()
	ref, err := Provision(a.root, a.fence, a.hold)
	require.NoError(t, err)
	return ref
}

// refused requires Provision to fail with code and to change nothing.
func (a attempt) refused(t *testing.T, code Code, why string) {
	t.Helper()
	before := snapshot(t, a.top)
	ref, err := Provision(a.root, a.fence, a.hold)
	requireCode(t, code, err, why)
	require.Zero(t, ref)
	require.Equal(t, before, snapshot(t, a.top))
}

func requireCode(t *testing.T, code Code, err error, why string) {
	t.Helper()
	failure, ok := errors.AsType[*Error](err)
	require.True(t, ok, "not an *Error: %v", err)
	require.Equal(t, code, failure.Code, err)
	require.ErrorIs(t, err, code)
	require.ErrorContains(t, err, why)
}

func snapshot(t testing.TB, dir string) map[string]string {
	entries := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			entries[path] = fmt.Sprint(info.Mode(), info.Sys().(*syscall.Stat_t).Ino)
		}
		return err
	}))
	return entries
}

func betweenStepsDo(t testing.TB, f func()) {
	testHook = f
	t.Cleanup(func() { testHook = nil })
}

// A change tampers with the workspace at path, or with a directory above it.
type change struct {
	name, why string
	apply     func(t *testing.T, path string)
}

// swap moves a path aside, so that its inode stays taken, and puts something else there.
func swap(suffix string, put func(path, moved string) error) func(*testing.T, string) {
	return func(t *testing.T, path string) {
		path = filepath.Join(path, suffix)
		require.NoError(t, os.Rename(path, path+".moved"))
		require.NoError(t, put(path, path+".moved"))
	}
}

func link(path, moved string) error { return os.Symlink(moved, path) }
func file(path, _ string) error     { return os.WriteFile(path, nil, 0o600) }
func dir(path, _ string) error      { return os.Mkdir(path, 0o700) }

func chmod(suffix string, mode fs.FileMode) func(*testing.T, string) {
	return func(t *testing.T, path string) { require.NoError(t, os.Chmod(filepath.Join(path, suffix), mode)) }
}

func giveAway(suffix string) func(*testing.T, string) {
	return func(t *testing.T, path string) {
		testhelpers.NeedRoot(t, "to give a directory away")
		require.NoError(t, os.Chown(filepath.Join(path, suffix), 54321, -1))
	}
}

var rootChanges = []change{
	{"linked root", "symbolic link", swap("..", link)},
	{"linked ancestor", "symbolic link", swap("../..", link)},
	{"file for a root", "not a directory", swap("..", file)},
	{"group-writable root", "other users can write", chmod("..", 0o770)},
	{"world-writable root", "other users can write", chmod("..", 0o707)},
	{"another user's root", "belongs to user", giveAway("..")},
}

var nonDirectories = []change{
	{"link to the workspace", "symbolic link", swap("", link)},
	{"dangling link", "symbolic link", swap("", func(p, _ string) error { return link(p, "nowhere") })},
	{"file", "not a directory", swap("", file)},
	{"FIFO", "not a directory", swap("", func(p, _ string) error { return syscall.Mkfifo(p, 0o600) })},
}

var wrongDirectories = []change{
	{"another directory", "replaced", swap("", dir)},
	{"open to its group", "lets other users in", chmod("", 0o710)},
	{"open to all", "lets other users in", chmod("", 0o704)},
	{"another user's", "belongs to user", giveAway("")},
}
