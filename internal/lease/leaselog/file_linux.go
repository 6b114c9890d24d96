package leaselog

import (
	"errors"

	"golang.org/x/sys/unix"
)

// statPath does not ask for the file's times. Once they have been read, Linux
// gives the next append a fresh one, at the cost of a journal entry.
func statPath(path string) (identity, int64, error) {
	const mask = unix.STATX_INO | unix.STATX_SIZE
	var st unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, mask, &st)
	if errors.Is(err, unix.ENOENT) {
		return identity{}, 0, err
	}
	if err != nil || st.Mask&mask != mask {
		return plainStat(path) // old kernels and some sandboxes have no statx
	}
	return identity{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}, int64(st.Size), nil
}

const hasAnchor = true

// originOf returns a file's inode number and time of birth, or 0 for what it cannot tell.
// The number alone would not do: ext4 gives a deleted file's to the next one.
func originOf(path string) (inode, born uint64) {
	const ownBits = 1<<32 - 1 // An overlay keeps the number of a layer in the high ones.
	var st unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &st) != nil {
		var plain unix.Stat_t
		_ = unix.Lstat(path, &plain)
		return plain.Ino & ownBits, 0
	}
	if st.Mask&unix.STATX_BTIME != 0 {
		born = uint64(st.Btime.Sec)*1e9 + uint64(st.Btime.Nsec)
	}
	return st.Ino & ownBits, born
}

// orderAppend has nothing to do: Linux holds the inode's lock for the whole of an append.
func orderAppend(int) (unlock func()) { return func() {} }
