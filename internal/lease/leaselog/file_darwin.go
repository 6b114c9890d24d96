package leaselog

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

func statPath(path string) (identity, int64, error) { return plainStat(path) }

const hasAnchor = true

// originOf returns a file's inode number, or 0. APFS never uses one twice, and a file's time
// of birth can be set.
func originOf(path string) (inode, born uint64) {
	var st unix.Stat_t
	_ = unix.Lstat(path, &st)
	return st.Ino, 0
}

// appendWait is far longer than a write takes, so whoever still has the lock is frozen.
const appendWait = time.Second

// orderAppend keeps other appends out until unlock is called. The kernel of macOS leaves
// O_APPEND to the file system (bsd/vfs/vfs_vnops.c), and Apple does not say that APFS makes
// it atomic. A frozen process must hold nobody up for long, so after a wait the append goes
// ahead and relies on O_APPEND alone.
func orderAppend(fd int) (unlock func()) {
	deadline := time.Now().Add(appendWait)
	for pause := 20 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, 5*time.Millisecond) {
		err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, unix.EINTR) {
			break
		}
		time.Sleep(pause)
	}
	return func() { _ = unix.Flock(fd, unix.LOCK_UN) }
}
