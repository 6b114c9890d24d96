package pin

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// mountOf names the mount of an open file. A device number would not do: a bind
// mount can have its parent's. statx gives the same id, but only since Linux 5.8.
func mountOf(fd int) (string, error) {
	info, err := os.ReadFile("/proc/self/fdinfo/" + strconv.Itoa(fd))
	for line := range strings.Lines(string(info)) {
		if strings.HasPrefix(line, "mnt_id:") {
			return line, nil
		}
	}
	// The cause is not wrapped: a missing /proc must not read as a missing directory.
	if err != nil {
		return "", errors.New("cannot rule out a mount point: " + err.Error())
	}
	return "", errors.New("cannot rule out a mount point: the kernel gives no mount id")
}

// Refresh makes the kernel ask the file system about path again. Under FUSE it keeps what
// it was last told of each name, even after a change through another name of that file.
// If Refresh fails, the next look merely sees the old answer.
func Refresh(path string) {
	_ = Retry(func() error {
		return unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_NLINK, new(unix.Statx_t))
	})
}
