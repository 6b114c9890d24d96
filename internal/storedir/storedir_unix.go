//go:build unix

package storedir

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Share gives a new entry its directory's permissions and, if root made it, its
// directory's owner. Otherwise one command under sudo or in a container would
// lock the store's owner out. It is best effort: some volumes have no modes.
func Share(path string) {
	withNew(path, func(fd int, self, parent *unix.Stat_t) {
		mode := uint32(parent.Mode) & 0o2770 //nolint:unconvert,nolintlint // Mode is narrower on macOS.
		if self.Mode&unix.S_IFMT != unix.S_IFDIR {
			mode &= 0o660
		}
		_ = unix.Fchmod(fd, mode)
		if os.Geteuid() == 0 && self.Uid != parent.Uid {
			_ = unix.Fchown(fd, int(parent.Uid), int(parent.Gid))
		}
	})
}

// giveAway hands a new entry that root made to its directory's owner, and leaves its
// mode alone. A sticky directory, like /tmp, is everyone's, so there root keeps it.
func giveAway(path string) {
	if os.Geteuid() != 0 {
		return
	}
	withNew(path, func(fd int, self, parent *unix.Stat_t) {
		if self.Uid != parent.Uid && parent.Mode&unix.S_ISVTX == 0 {
			_ = unix.Fchown(fd, int(parent.Uid), int(parent.Gid))
		}
	})
}

// servesOthers reports whether dir is another user's, or is shared with a group.
func servesOthers(dir string) bool {
	var st unix.Stat_t
	return unix.Stat(dir, &st) == nil && (int(st.Uid) != os.Geteuid() || st.Mode&unix.S_IWGRP != 0)
}

// withNew opens an entry that was just made and passes it to do, unless a link has taken its place.
func withNew(path string, do func(fd int, self, parent *unix.Stat_t)) {
	var parent, self unix.Stat_t
	if unix.Stat(filepath.Dir(path), &parent) != nil {
		return
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Fstat(fd, &self) == nil && (self.Mode&unix.S_IFMT == unix.S_IFDIR || self.Nlink == 1) {
		do(fd, &self, &parent)
	}
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// isUntrusted reports whether the search must ignore entry, because it is another user's, in a
// directory above start that anyone can write to. Otherwise anyone could create /tmp/.git, and so
// choose the store of everything under /tmp.
//
// An entry whose owner also owns start is trusted, unless start is itself open to all. That is the
// user's own project, entered under sudo or from a container.
func isUntrusted(entry, start string) bool {
	var self, dir, from unix.Stat_t
	parent := filepath.Dir(entry)
	if parent == start || unix.Lstat(entry, &self) != nil || int(self.Uid) == os.Geteuid() {
		return false
	}
	if unix.Stat(parent, &dir) != nil || dir.Mode&unix.S_IWOTH == 0 {
		return false
	}
	if unix.Stat(start, &from) != nil || from.Uid != self.Uid {
		return true
	}
	// Some volumes show every directory as open to all, but none as sticky. So being open counts
	// against start only if the entry's directory is sticky, like /tmp.
	return from.Mode&unix.S_IWOTH != 0 && dir.Mode&unix.S_ISVTX != 0
}

const noFollow = unix.O_NOFOLLOW | unix.O_NONBLOCK

// Inode returns the numbers that tell a store from a later one at the same path, or zeros if the
// store cannot be looked at.
func Inode(dir string) (dev, ino uint64) {
	var st unix.Stat_t
	if unix.Stat(dir, &st) != nil {
		return 0, 0
	}
	return uint64(st.Dev), st.Ino //nolint:unconvert,nolintlint // Dev is narrower on macOS.
}
