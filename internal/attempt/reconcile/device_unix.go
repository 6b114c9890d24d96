//go:build unix

package reconcile

import (
	"io/fs"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/pin"
)

// onAnotherDevice reports whether the fence's file matches id in all but its device number. A
// reboot can change that number, and so does each new mount of an overlay.
func onAnotherDevice(id attemptfence.Identity) bool {
	info, err := pin.Lstat(id.Path())
	return err == nil && info.Dev != id.Dev() && info.CheckFile(pin.ID{Dev: info.Dev, Ino: id.Ino()}) == nil
}

// sizeOnVolume adds up what lies under dir on the device of the path volume, as far as it gets
// by the deadline. Even an empty file counts for something, since a disk can run out of files too.
func sizeOnVolume(dir, volume string, deadline time.Time) (size int64) {
	const leastSize = 1 << 10
	device, _ := pin.Lstat(volume)
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if time.Now().After(deadline) {
			return fs.SkipAll
		}
		if info, err := pin.Lstat(path); err == nil && path != dir && info.Dev == device.Dev {
			size += max(info.Size, leastSize)
		}
		return nil
	})
	return size
}
