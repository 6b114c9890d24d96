package dirsync

import (
	"cmp"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// StartWriting has the disk begin on what f has so far, so that a later sync has less to wait for.
func StartWriting(f *os.File) { _ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) }

// canSyncVolume reports whether the directories are all on one volume, of a kind on which syncfs does all that fsync does.
func canSyncVolume(dirs []string) bool {
	var volume unix.Statfs_t
	top, err := pin.Lstat(dirs[0])
	return err == nil && unix.Statfs(dirs[0], &volume) == nil && (volume.Type == unix.EXT4_SUPER_MAGIC || volume.Type == unix.XFS_SUPER_MAGIC) &&
		!slices.ContainsFunc(dirs, func(dir string) bool { each, err := pin.Lstat(dir); return err != nil || each.Dev != top.Dev })
}

// syncVolume does not trust syncfs to report a failure: it has none before Linux 5.8, and later none that
// another process was told of. So each file is asked for its own, and a last fsync fails if the journal has.
func syncVolume(root string, files []string) error {
	err := callOn([]string{root}, unix.Syncfs)
	if err == nil {
		err = callOn(files, func(fd int) error { return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) })
	}
	if err == nil {
		err = Sync(root)
	}
	return err
}

// callOn makes no os.File, which would take two more system calls for each path.
func callOn(paths []string, sync func(fd int) error) error {
	return onEach(paths, func(fd int, path string) error {
		if err := cmp.Or(pin.Retry(func() error { return sync(fd) }), unix.Close(fd)); err != nil {
			return &os.PathError{Op: "sync", Path: path, Err: err}
		}
		return nil
	})
}
