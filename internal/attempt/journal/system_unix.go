//go:build unix

package journal

import (
	"errors"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// A live controller has no hold at its start and at its end, and then looks like a dead one. At the
// start, rivals could abort each other for ever. At the end, a rival would publish the controller's
// output under the stricter rules of a recovery. So at both times the controller keeps a shared lock on
// the run's directory. The lock is a courtesy: no proof rests on it, and nobody waits long for it.

// AnnounceController makes AwaitController wait, until done is called.
func (a Attempt) AnnounceController() (done func()) {
	return lockDir(filepath.Dir(a.Dir), unix.LOCK_SH, 20*time.Millisecond)
}

// AwaitController waits up to a second for the run's announced controllers to be done.
func (a Attempt) AwaitController() { lockDir(filepath.Dir(a.Dir), unix.LOCK_EX, time.Second)() }

func lockDir(dir string, how int, patience time.Duration) (unlock func()) {
	fd, err := pin.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return func() {}
	}
	for start := time.Now(); time.Since(start) < patience; time.Sleep(500 * time.Microsecond) {
		if !errors.Is(unix.Flock(fd, how|unix.LOCK_NB), unix.EWOULDBLOCK) {
			break
		}
	}
	return func() { _ = unix.Close(fd) }
}

// VolumeIsFull reports whether dir's file system lacks the room for one more attempt.
func VolumeIsFull(dir string) bool {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil {
		return false
	}
	// Root may use some of the blocks that are not available to others. Only a try shows how many.
	lacksBytes := disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < roomBytes && LacksRoom(dir)
	return lacksBytes || disk.Files > 0 && disk.Ffree < roomFiles
}
