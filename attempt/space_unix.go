//go:build unix

package attempt

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/pin"
)

// explainFullDisk adds to an unresolved report, if the store's disk is full, the
// workspace that takes the most of it.
func (s *Store) explainFullDisk(r Report) Report {
	if !journal.IsFull(r.cause) && !isFull(s.dir) {
		return r
	}
	var paths []string
	if r.Workspace != nil {
		paths = append(paths, r.Workspace.Path)
	}
	root := s.journal.Workspaces()
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		paths = append(paths, filepath.Join(root, entry.Name()))
	}
	store, _ := pin.Lstat(s.dir)
	advice, most, deadline := "", int64(0), time.Now().Add(2*time.Second)
	for _, path := range paths {
		if size := sizeOf(path, store.Dev, deadline); size > most {
			advice, most = fmt.Sprintf(", and the workspace %s holds %d KiB of it", path, size>>10), size
		}
	}
	return r.unresolved(fmt.Errorf("%w; the disk is full%s", r.cause, advice))
}

// checkRoom keeps an attempt from beginning where it could not even be recorded as aborted.
func (s *Store) checkRoom() error {
	if isFull(s.dir) {
		return s.explainNoRoom(unix.ENOSPC)
	}
	return nil
}

// explainNoRoom words a failure to set room aside for an attempt.
func (s *Store) explainNoRoom(cause error) error {
	if !journal.IsFull(cause) {
		return fmt.Errorf("set room aside for its verdict: %w", cause)
	}
	return fmt.Errorf("nothing was started, because the volume of the store %s is full (%w); `fencepost attempt gc --purge` deletes what failed jobs have left there, and with --older-than 0s all workspaces and old results", s.dir, cause)
}

// purgeLog is for a purge that keeps a settled attempt, as a run's last one. It empties the
// log if the volume is full, since no later attempt could start and take this one's place. It
// returns the log's path if it has done so, or with dryRun would.
func (s *Store) purgeLog(a journal.Attempt, dryRun bool) (path string, err error) {
	if info, err := os.Lstat(a.LogPath()); err != nil || !info.Mode().IsRegular() || info.Size() == 0 || !isFull(s.dir) && !journal.LacksRoom(a.Dir) {
		return "", nil
	}
	if !dryRun {
		err = os.Truncate(a.LogPath(), 0)
	}
	return a.LogPath(), err
}

// isFull reports whether dir's file system lacks the room for one more attempt.
func isFull(dir string) bool {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil {
		return false
	}
	// Root may use some of the blocks that are not available to others. Only a try shows how many.
	lacksBytes := disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < journal.RoomBytes && journal.LacksRoom(dir)
	return lacksBytes || disk.Files > 0 && disk.Ffree < journal.RoomFiles
}

// sizeOf adds up what lies under dir on one device, as far as it gets by the deadline.
// Even an empty file counts for something, since a disk can run out of files too.
func sizeOf(dir string, device uint64, deadline time.Time) (size int64) {
	const leastSize = 1 << 10
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if time.Now().After(deadline) {
			return fs.SkipAll
		}
		if info, err := pin.Lstat(path); err == nil && path != dir && info.Dev == device {
			size += max(info.Size, leastSize)
		}
		return nil
	})
	return size
}
