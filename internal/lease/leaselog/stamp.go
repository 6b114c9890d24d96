package leaselog

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// A stamp tells a segment from a copy of it. A copy that is put back is a valid log, but it
// lacks what has happened since: it would revive broken leases and grant tokens again.
//
// The stamp is stored as the id of the segment's INIT. It has four parts of 16 bits: the inode
// number and the time of birth of the segment, and the same of the anchor. A part is 0 if it
// is not known. The device is left out, since it can change when a volume is mounted again.
type stamp uint64

// anchorName is that of a symbolic link beside the segments. `cp` writes a file over the old
// one's inode, but has to make a link anew, so the anchor shows a copy that was restored in place.
const anchorName = "anchor"

// contradicts compares only the parts that both stamps know.
func (s stamp) contradicts(other stamp) bool {
	for ; s != 0; s, other = s>>16, other>>16 {
		if a, b := uint16(s), uint16(other); a != 0 && b != 0 && a != b {
			return true
		}
	}
	return false
}

// A stamper is the real directory of a log. One with no path knows no stamp.
type stamper struct{ dir string }

// of returns a segment's stamp as it is now.
func (d stamper) of(name string) (s stamp) {
	// Other file systems may number a file differently for each of its users.
	if d.dir == "" || !bootclock.OnOwnDisk(d.dir) {
		return 0
	}
	for _, name := range []string{name, anchorName} {
		inode, born := originOf(filepath.Join(d.dir, name))
		s = s<<32 | stampPart(inode)<<16 | stampPart(born)
	}
	return s
}

// ofNew is of, for a segment that is about to start.
func (d stamper) ofNew(name string) stamp {
	if d.dir != "" && hasAnchor {
		_ = os.Symlink(rootName, filepath.Join(d.dir, anchorName)) // It is mostly there already.
	}
	return d.of(name)
}

// hasRoom tries whether a new segment of up to size bytes would fit. A rotation that is only for
// the stamp's sake must not begin otherwise: once the log is sealed, no lease can be renewed
// until its successor has been written.
func (d stamper) hasRoom(size int64) bool {
	if d.dir == "" {
		return true
	}
	const forTheSeal = 4 << 10
	probe, err := os.CreateTemp(filepath.Dir(d.dir), ".probe-")
	if err == nil {
		_, err = probe.Write(make([]byte, size+forTheSeal))
		_, _ = probe.Close(), os.Remove(probe.Name())
	}
	return !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT)
}

func stampPart(n uint64) stamp {
	if n == 0 {
		return 0
	}
	const prime = 65521
	return stamp(n%prime + 1)
}
