//go:build unix

package pin

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

func requireRefused(t *testing.T, err error, why string) {
	t.Helper()
	require.ErrorContains(t, err, why)
	require.True(t, Refused(err), err)
}

// Short and long paths are resolved in different ways.
func TestDirectoryIsTrustedOnlyIfCanonicalAndPrivateAtAnyDepth(t *testing.T) {
	for _, below := range []string{"d", "d/1/2/3/4"} {
		top := testhelpers.TempDir(t)
		dir := filepath.Join(top, below)
		require.NoError(t, os.MkdirAll(dir, 0o755))
		require.NoError(t, os.Symlink("d", top+"/link"))
		require.NoError(t, os.WriteFile(dir+".file", nil, 0o600))

		require.NoError(t, CheckDir(dir))
		requireRefused(t, CheckDir(top+"/link"+below[1:]), "symbolic link")
		requireRefused(t, CheckDir(dir+".file"), "not a directory")
		requireRefused(t, CheckDir(dir+".missing"), "no such file")
		requireRefused(t, CheckDir(dir+"/."), "absolute, clean")
		requireRefused(t, CheckDir(below), "absolute, clean")
		require.NoError(t, os.Chmod(dir, 0o775))
		requireRefused(t, CheckDir(dir), "chmod go-w")
		_, err := OpenDir(dir)
		requireRefused(t, err, "chmod go-w")
	}
}

func TestDirectoryReplacedAfterItsCheckIsNotOpened(t *testing.T) {
	checked, err := Lstat(testhelpers.TempDir(t))
	require.NoError(t, err)
	_, err = openSame(testhelpers.TempDir(t), checked.ID)
	requireRefused(t, err, "replaced")
}

func TestEveryPartOfAPinIsCompared(t *testing.T) {
	id, me := ID{Dev: 1, Ino: 2}, uint32(os.Geteuid())
	file := Info{ID: id, mode: unix.S_IFREG | 0o600, uid: me, links: 1}
	require.NoError(t, file.CheckFile(id))
	requireRefused(t, file.CheckFile(ID{Dev: 9, Ino: 2}), "replaced")
	requireRefused(t, file.CheckFile(ID{Dev: 1, Ino: 9}), "replaced")
	requireRefused(t, file.CheckPrivateDir(id), "not a directory")
	file.links = 0
	requireRefused(t, file.CheckFile(id), "0 hard links")
	file.uid++
	requireRefused(t, file.CheckFile(id), "belongs to user")

	for bit := range 6 {
		dir := Info{ID: id, mode: unix.S_IFDIR | 0o700, uid: me}
		require.NoError(t, dir.CheckPrivateDir(id))
		dir.mode |= 1 << bit
		requireRefused(t, dir.CheckPrivateDir(id), "lets other users in")
	}
}

func TestOpenFollowsNoLinkAndWaitsForNoFIFO(t *testing.T) {
	dir := testhelpers.TempDir(t)
	require.NoError(t, unix.Mkfifo(dir+"/fifo", 0o600))
	require.NoError(t, os.Symlink("fifo", dir+"/link"))
	_, err := Open(dir+"/link", unix.O_RDONLY)
	requireRefused(t, err, "open")

	fd, err := Open(dir+"/fifo", unix.O_RDONLY)
	require.NoError(t, err)
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	require.NoError(t, errors.Join(err, unix.Close(fd)))
	require.Equal(t, unix.FD_CLOEXEC, flags)
}

func TestFailureToFindOutIsNoRefusal(t *testing.T) {
	for _, errno := range []error{unix.EIO, unix.ENOSPC, unix.EMFILE, unix.ENOMEM, unix.ENOLCK, unix.ESTALE} {
		require.False(t, Refused(&fs.PathError{Op: "lstat", Path: "/", Err: errno}), errno)
	}
}

func TestRetryRepeatsOnlyAnInterruptedCall(t *testing.T) {
	results := []error{unix.EINTR, unix.EINTR, unix.EAGAIN, nil}
	require.Equal(t, unix.EAGAIN, Retry(func() (err error) {
		err, results = results[0], results[1:]
		return err
	}))
}
