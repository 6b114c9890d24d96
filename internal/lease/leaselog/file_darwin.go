package leaselog

import "golang.org/x/sys/unix"

func statPath(path string) (identity, int64, error) { return plainStat(path) }

const hasAnchor = true

// originOf returns a file's inode number, or 0. APFS never uses one twice, and a file's time
// of birth can be set.
func originOf(path string) (inode, born uint64) {
	var st unix.Stat_t
	_ = unix.Lstat(path, &st)
	return st.Ino, 0
}
