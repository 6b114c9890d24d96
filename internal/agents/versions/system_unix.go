//go:build unix

package versions

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

func tryLock(f *os.File, alone bool) (bool, error) {
	how := unix.LOCK_SH
	if alone {
		how = unix.LOCK_EX
	}
	err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return false, nil
	}
	return err == nil, os.NewSyscallError("flock", err)
}

// stampOf returns a text that changes whenever the file does. It has the time of the inode's last
// change, which no program can set back.
func stampOf(path string) string {
	var st unix.Stat_t
	if unix.Lstat(path, &st) != nil {
		return noStamp
	}
	return strconv.FormatInt(st.Size, 36) + "." + strconv.FormatInt(st.Ctim.Nano(), 36) + "." + strconv.FormatUint(st.Ino, 36)
}
