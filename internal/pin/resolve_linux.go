package pin

import (
	"strings"

	"golang.org/x/sys/unix"
)

// statUnlinked describes a directory that the kernel reaches through no symbolic
// link. It returns false for any failure, which the walk then explains, and for
// a path so short that the walk takes fewer system calls.
func statUnlinked(path string) (Info, bool) {
	if strings.Count(path, "/") <= 3 {
		return Info{}, false
	}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return Info{}, false
	}
	info, err := Fstat(fd)
	_ = unix.Close(fd)
	return info, err == nil
}
