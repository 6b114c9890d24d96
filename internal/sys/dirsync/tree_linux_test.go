package dirsync

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.Main(m, map[string]testhelpers.Role{"sync": func(args []string) error {
		testhelpers.Say(fmt.Sprint(SyncTree(args[0])))
		return nil
	}})
}

// newTree has that many files in the directory "sub". Its link and its FIFO must be left alone.
func newTree(t *testing.T, n int) (root, sub string, files []string) {
	root = testhelpers.TempDir(t)
	sub = filepath.Join(root, "sub")
	require.NoError(t, os.Mkdir(sub, 0o700))
	require.NoError(t, unix.Mkfifo(filepath.Join(root, "fifo"), 0o600))
	testhelpers.Symlink(t, testhelpers.TempDir(t), filepath.Join(root, "link"))
	for i := range n {
		files = append(files, filepath.Join(sub, fmt.Sprint(i)))
		require.NoError(t, os.WriteFile(files[i], nil, 0o600))
	}
	return root, sub, files
}

// traceSync returns the error of SyncTree as text, and its syncs as "CALL PATH", in the order in which they began.
func traceSync(t *testing.T, root string, flags ...string) (said string, syncs []string) {
	log := filepath.Join(testhelpers.TempDir(t), "trace")
	flags = append(flags, "-f", "--seccomp-bpf", "-y", "-o", log, "-e", "trace=fsync,syncfs,sync_file_range")
	child := testhelpers.StartCmd(t, exec.Command(testhelpers.Need(t, "strace"), append(flags, testhelpers.RoleArgs("sync", root)...)...))
	said, _ = child.Next()
	child.Wait()
	trace, _ := os.ReadFile(log)
	if len(trace) == 0 {
		testhelpers.Missing(t, "permission to trace a child: "+child.Stderr())
	}
	for _, call := range regexp.MustCompile(`(\w+)\(\d+<([^>]*)>`).FindAllStringSubmatch(string(trace), -1) {
		syncs = append(syncs, call[1]+" "+call[2])
	}
	return said, syncs
}

func requireFailureIsReported(t *testing.T, root, call, path string) {
	t.Helper()
	said, _ := traceSync(t, root, "-P", path, "-e", "inject="+call+":error=EIO")
	require.Equal(t, "sync "+path+": input/output error", said, call)
}

func TestASmallTreeIsSyncedFileByFile(t *testing.T) {
	t.Parallel()
	root, sub, files := newTree(t, 2)
	said, syncs := traceSync(t, root)
	require.Equal(t, "<nil>", said)
	require.ElementsMatch(t, []string{"fsync " + root, "fsync " + sub, "fsync " + files[0], "fsync " + files[1]}, syncs)
	requireFailureIsReported(t, root, "fsync", files[1])
	requireFailureIsReported(t, root, "fsync", sub)

	_, syncs = traceSync(t, files[0])
	require.Equal(t, []string{"fsync " + files[0]}, syncs)
	require.ErrorIs(t, SyncTree(filepath.Join(root, "missing")), os.ErrNotExist)
}

func TestALargeTreeIsSyncedWithItsVolumeAndEachFileIsAskedForAFailure(t *testing.T) {
	t.Parallel()
	root, sub, files := newTree(t, 500)
	if !canSyncVolume([]string{root, sub}) {
		testhelpers.Missing(t, "a temporary directory on ext4 or XFS")
	}
	require.False(t, canSyncVolume([]string{root, "/proc"}), "a second volume")
	require.False(t, canSyncVolume([]string{"/proc"}), "another kind of volume")

	said, syncs := traceSync(t, root)
	require.Equal(t, "<nil>", said)
	require.Len(t, syncs, len(files)+2)
	require.Equal(t, []string{"syncfs " + root, "fsync " + root}, []string{syncs[0], syncs[len(syncs)-1]})
	for _, file := range files {
		require.Contains(t, syncs, "sync_file_range "+file)
	}
	requireFailureIsReported(t, root, "syncfs", root)
	requireFailureIsReported(t, root, "sync_file_range", files[250])
	requireFailureIsReported(t, root, "fsync", root)
}
