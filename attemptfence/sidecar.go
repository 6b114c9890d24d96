//go:build unix

package attemptfence

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// checkSidecars refuses what would mislead SQLite: a write-ahead log, which it
// would copy into the fence, and a journal that it could block on or follow.
func checkSidecars(path string) error {
	for _, suffix := range []string{walSuffix, journalSuffix} {
		info, err := pin.Lstat(path + suffix)
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return err
		case suffix == walSuffix || !info.IsRegular():
			return unavailable(fmt.Sprintf("%q does not belong beside a fence", path+suffix))
		}
	}
	return nil
}

// checkCommitted refuses a journal that could still undo what SQLite has read.
// SQLite takes any failure to stat a journal for its absence:
//
//  1. A fencer writes "fenced", and dies before it removes the journal.
//  2. SQLite's stat of the journal fails with EIO, so we read "fenced".
//  3. The next writer finds the journal, and its rollback reopens the fence.
func checkCommitted(path string) error {
	journal, err := os.OpenFile(path+journalSuffix, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = journal.Close() }()
	// A journal that is empty or starts with a zero is never played back.
	var first [1]byte
	if _, err := journal.Read(first[:]); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if first[0] != 0 {
		return errHotJournal()
	}
	return nil
}

func errHotJournal() error {
	return unavailable("a fencer died inside its commit; fencing again completes it")
}
