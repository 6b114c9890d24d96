package keep

import (
	"hash/fnv"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// A keeper shows which run it keeps by a lock that survives the deletion of the store. It locks one
// byte of the root directory of the store's mount, at an offset that is a hash of the run's path
// from there. Where that cannot be done, only the journal shows that an attempt is running.

// lockRun takes the lock for a run's directory until this process ends.
func lockRun(runDir string) {
	// Unlike an open file's lock, a process's lock tells others its pid.
	if fd, lock, ok := openRunLock(runDir, unix.F_RDLCK); ok && unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &lock) != nil {
		_ = unix.Close(fd)
	}
}

// RunLockHolder returns the pid of a process that has the lock for a run's directory, or 0.
func RunLockHolder(runDir string) int {
	fd, lock, ok := openRunLock(runDir, unix.F_WRLCK)
	if !ok {
		return 0
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.FcntlFlock(uintptr(fd), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK || lock.Len != 1 {
		return 0
	}
	// Ignore another user's lock. Anyone can take it, and could otherwise keep our runs from starting.
	pid := int(lock.Pid)
	var owner unix.Stat_t
	if unix.Stat(procfs.Path(pid, ""), &owner) != nil || int(owner.Uid) != os.Geteuid() {
		return 0
	}
	// Ignore a keeper that is exiting. It lets go of its fence a moment before it loses this lock.
	if stat, err := procfs.StatOf(pid); err != nil || stat.Exiting {
		return 0
	}
	return pid
}

func openRunLock(runDir string, kind int16) (fd int, lock unix.Flock_t, ok bool) {
	top := runDir
	for !isTopOfMount(top) {
		if top == filepath.Dir(top) {
			return 0, lock, false
		}
		top = filepath.Dir(top)
	}
	below, _ := filepath.Rel(top, runDir) // Both are absolute.
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(below))
	fd, err := unix.Open(top, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd, unix.Flock_t{Type: kind, Start: int64(hash.Sum64() >> 2), Len: 1}, err == nil
}

func isTopOfMount(dir string) bool {
	var st unix.Statx_t
	return unix.Statx(unix.AT_FDCWD, dir, unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
