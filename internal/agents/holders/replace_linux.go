package holders

import (
	"os"

	"golang.org/x/sys/unix"
)

// replace puts a draft at path, and may leave the old file in the draft's place. ext4 starts to write a
// file to the disk when it is renamed onto another, which takes a hook longer than all else that it
// writes. An exchange is as atomic, and starts no such write.
func replace(draft, path string) error {
	if unix.Renameat2(unix.AT_FDCWD, draft, unix.AT_FDCWD, path, unix.RENAME_EXCHANGE) == nil {
		return nil
	}
	return os.Rename(draft, path)
}
