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
func Share(path string) { inherit(path, 0o2770, 0) }

// giveAway is Share for a new store, which stays private.
func giveAway(store string) {
	if os.Geteuid() == 0 {
		inherit(store, 0, 0o700)
	}
}

// inherit gives path those of its directory's mode bits that are in mask, and those in always.
func inherit(path string, mask, always uint32) {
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
	mode := uint32(parent.Mode)&mask | always //nolint:unconvert,nolintlint // Mode is narrower on macOS.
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
