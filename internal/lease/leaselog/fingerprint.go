package leaselog

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// A fingerprint tells a segment from a copy of it. A copy that is restored is a valid log, but it
// lacks what has happened since, so it would revive broken leases and grant tokens again.
//
// The fingerprint is stored as the id of the segment's INIT. It has four parts of 16 bits: the
// inode number and the time of birth of the segment, and the same of the anchor. A part is 0 if it
// is not known. The device is left out, since it can change when a volume is mounted again.
type fingerprint uint64

// anchorName is the name of a symbolic link beside the segments. `cp` overwrites a file in place
// and so keeps its inode, but it has to make a link anew. So the link shows a copy that was
// restored over the same files.
const anchorName = "anchor"

// contradicts compares only the parts that both fingerprints know.
func (s fingerprint) contradicts(other fingerprint) bool {
	for ; s != 0; s, other = s>>16, other>>16 {
		if a, b := uint16(s), uint16(other); a != 0 && b != 0 && a != b {
			return true
		}
	}
	return false
}

// A realDir is the log's directory on disk. Its path is empty in tests that simulate the disk, and
// then no segment has a fingerprint.
type realDir struct{ dir string }

// fingerprint returns a segment's fingerprint as it is now, or 0 if that cannot be known.
func (d realDir) fingerprint(name string) (s fingerprint) {
	// Other file systems may number a file differently for each of its users.
	if d.dir == "" || !bootclock.OnOwnDisk(d.dir) {
		return 0
	}
	for _, name := range []string{name, anchorName} {
		inode, born := originOf(filepath.Join(d.dir, name))
		s = s<<32 | fingerprintPart(inode)<<16 | fingerprintPart(born)
	}
	return s
}

// fingerprintNew is fingerprint for a segment that is about to start. It makes the anchor if need
// be.
func (d realDir) fingerprintNew(name string) fingerprint {
	if d.dir != "" && hasAnchor {
		_ = os.Symlink(rootName, filepath.Join(d.dir, anchorName)) // It is mostly there already.
	}
	return d.fingerprint(name)
}

// hasRoom reports whether the disk has room for a new segment of up to size bytes. A rotation that
// can wait must not begin without that, because once the log is sealed, no lease can be renewed
// until the successor has been written.
func (d realDir) hasRoom(size int64) bool {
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

func fingerprintPart(n uint64) fingerprint {
	if n == 0 {
		return 0
	}
	const prime = 65521
	return fingerprint(n%prime + 1)
}
