package storedir

import (
	"golang.org/x/sys/unix"
)

func sharedKind(path string) (string, error) {
	var volume unix.Statfs_t
	if err := unix.Statfs(path, &volume); err != nil || volume.Flags&unix.MNT_LOCAL != 0 {
		return "", err
	}
	return "a network volume (" + unix.ByteSliceToString(volume.Fstypename[:]) + ")", nil
}

// renameNew is a rename that replaces nothing.
func renameNew(from, to string) error { return unix.RenamexNp(from, to, unix.RENAME_EXCL) }
