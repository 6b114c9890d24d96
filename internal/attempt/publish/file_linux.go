package publish

import (
	"errors"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// describe follows no link at the end of the path.
func describe(path string) (file, error) {
	var st unix.Statx_t
	err := pin.Retry(func() error {
		return unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_TYPE|unix.STATX_UID|unix.STATX_INO|unix.STATX_BTIME, &st)
	})
	if errors.Is(err, unix.ENOSYS) {
		return file{}, errors.New("publishing needs statx, which came with Linux 4.11")
	} else if err != nil {
		return file{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	// Before Linux 5.8 no mount point is marked, and then the rename refuses it.
	f := file{ID{Ino: st.Ino}, kindOf(uint32(st.Mode)), st.Uid, st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0}
	if st.Mask&unix.STATX_BTIME != 0 {
		f.Born = time.Unix(st.Btime.Sec, int64(st.Btime.Nsec)).UnixNano()
	}
	return f, nil
}

func swap(a, b string) error {
	return pin.Retry(func() error { return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE) })
}

func renameNew(from, to string) error {
	return pin.Retry(func() error { return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE) })
}
