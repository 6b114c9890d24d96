package journal

import (
	"hash/fnv"
	"os"

	"golang.org/x/sys/unix"
)

// lockRun returns ErrInUse if another Use is in the way. A directory takes only shared locks. So a run has
// one byte that each user locks, and a second that a sole user locks too. Each locks first and then looks
// for the others, so that of two who come at once, at least one sees the other.
func lockRun(journal *os.File, runID string, alone bool) error {
	first := byteOf(runID)
	mine, theirs := unix.Flock_t{Type: unix.F_RDLCK, Start: first, Len: 1}, unix.Flock_t{Type: unix.F_WRLCK, Start: first + 1, Len: 1}
	if alone {
		mine.Len, theirs.Start = 2, first
	}
	if err := unix.FcntlFlock(journal.Fd(), unix.F_OFD_SETLK, &mine); err != nil {
		return err
	} else if err := unix.FcntlFlock(journal.Fd(), unix.F_OFD_GETLK, &theirs); err != nil || theirs.Type == unix.F_UNLCK {
		return err
	}
	return ErrInUse
}

func byteOf(runID string) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(runID))
	return 1<<62 | int64(hash.Sum64()>>4)<<1 // Lower bytes are for the keepers' locks.
}

// IsInUse reports whether a Use of the run is seen. It takes no lock.
func (r Run) IsInUse() bool {
	dir, err := os.Open(r.Journal().dir)
	if err != nil {
		return false
	}
	defer func() { _ = dir.Close() }()
	theirs := unix.Flock_t{Type: unix.F_WRLCK, Start: byteOf(r.ID), Len: 1}
	return unix.FcntlFlock(dir.Fd(), unix.F_OFD_GETLK, &theirs) == nil && theirs.Type != unix.F_UNLCK
}
