package journal

import (
	"os"

	"github.com/fencepost/fencepost/internal/sys/dirlock"
)

// lockRun returns ErrInUse if another Use is in the way. A directory takes only shared locks. So a run has
// one byte that each user locks, and a second that a sole user locks too. Each locks first and then looks
// for the others, so that of two who come at once, at least one sees the other.
func lockRun(journal *os.File, runID string, alone bool) error {
	first := byteOf(runID)
	count, theirs := int64(1), first+1
	if alone {
		count, theirs = 2, first
	}
	if err := dirlock.Lock(journal.Fd(), first, count); err != nil {
		return err
	} else if held, err := dirlock.OthersHold(journal.Fd(), theirs); !held {
		return err
	}
	return ErrInUse
}
