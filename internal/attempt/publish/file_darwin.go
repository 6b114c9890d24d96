package publish

import (
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// describe follows no link at the end of the path.
func describe(path string) (file, error) {
	var st unix.Stat_t
	if err := pin.Retry(func() error { return unix.Lstat(path, &st) }); err != nil {
		return file{}, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	parent, err := pin.Lstat(filepath.Dir(path))
	return file{ID{st.Ino, st.Btim.Nano()}, kindOf(uint32(st.Mode)), st.Uid, parent.Dev != uint64(st.Dev)}, err
}

func swap(a, b string) error {
	return pin.Retry(func() error { return unix.RenamexNp(a, b, unix.RENAME_SWAP) })
}

func renameNew(from, to string) error {
	return pin.Retry(func() error { return unix.RenamexNp(from, to, unix.RENAME_EXCL) })
}
