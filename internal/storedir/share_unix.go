//go:build unix

package storedir

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Share gives a new entry its directory's permissions and, if root made it, its
// directory's owner. Otherwise one command under sudo or in a container would
// lock the store's owner out. It is best effort: some volumes have no modes.
func Share(path string) {
	var parent, self unix.Stat_t
	if unix.Stat(filepath.Dir(path), &parent) != nil {
		return
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Fstat(fd, &self) != nil {
		return
	}
	mode := uint32(parent.Mode) & 0o2770 //nolint:unconvert // Mode is narrower on macOS.
	if self.Mode&unix.S_IFMT != unix.S_IFDIR {
		if self.Nlink != 1 {
			return // not the file that was just made
		}
		mode &= 0o660
	}
	_ = unix.Fchmod(fd, mode)
	if os.Geteuid() == 0 && self.Uid != parent.Uid {
		_ = unix.Fchown(fd, int(parent.Uid), int(parent.Gid))
	}
}
