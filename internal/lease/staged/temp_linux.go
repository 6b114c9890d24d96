package staged

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const searchOnly = unix.O_PATH

func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// openTemp prefers a file with no name, so that a writer killed while it copies
// leaves nothing behind. Naming it later takes /proc.
func (d dir) openTemp(name string, mode uint32) (int, error) {
	if fd, err := unix.Openat(d.fd, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, mode); err == nil {
		if _, err := os.Stat(procPath(fd)); err == nil {
			return fd, nil
		}
		_ = unix.Close(fd)
	}
	return d.openNamed(name, mode)
}

func (d dir) nameTemp(f *os.File, name string) error {
	var st unix.Stat_t
	if unix.Fstatat(d.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
		return nil
	}
	return d.fail("link", name, unix.Linkat(unix.AT_FDCWD, procPath(int(f.Fd())), d.fd, name, unix.AT_SYMLINK_FOLLOW))
}

// isMountPoint is false where the kernel does not say, and then the rename fails.
func (d dir) isMountPoint(name string) bool {
	var st unix.Statx_t
	return unix.Statx(d.fd, name, unix.AT_SYMLINK_NOFOLLOW, 0, &st) == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
