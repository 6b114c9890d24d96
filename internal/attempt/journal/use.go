package journal

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/sys/dirlock"
)

// A run that is forgotten can begin again, with the same paths and epochs. A process that had stalled
// meanwhile would then act on the new run by what it knew of the old. So whoever may write to a run has
// a Use of it, and a run is forgotten only under a sole one. Uses are locks on the journal's directory, so
// they need no room, and end with their process.

// ErrInUse means that a Use could not begin because of another.
var ErrInUse = errors.New("another command is using it, such as a try, a retry in its pause, gc or forget")

// A Use is a claim to write to a run. Its zero value has not begun.
type Use struct {
	dir   *os.File
	alone bool
}

// BeginAlone is Begin for a Use beside which there is no other. It stays of that kind.
func (u *Use) BeginAlone(r Run) error {
	u.alone = true
	return u.Begin(r)
}

// HasBegun reports whether u holds its lock.
func (u *Use) HasBegun() bool { return u.dir != nil }

// Begin does nothing if u has begun already, or if there is no journal yet. It waits a moment for a sole Use to end.
func (u *Use) Begin(r Run) (err error) {
	if u.HasBegun() {
		locked, _ := u.dir.Stat()
		if now, _ := os.Stat(r.Journal().dir); !os.SameFile(locked, now) { // The store was deleted.
			u.End()
		}
	}
	const patience = 2 * time.Second
	for start := time.Now(); !u.HasBegun(); time.Sleep(rand.N(10 * time.Millisecond)) {
		if u.dir, err = os.Open(r.Journal().dir); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return cmp.Or(r.CheckOwner(), err)
		}
		// Where the lock cannot be had at all, nobody can forget the run, so it needs none.
		if err = lockRun(u.dir, r.ID, u.alone); err == nil || !u.alone && !errors.Is(err, ErrInUse) {
			return nil
		}
		if u.End(); !errors.Is(err, ErrInUse) {
			return fmt.Errorf("lock %s: %w", r.Journal().dir, err)
		} else if time.Since(start) > patience {
			return err
		}
	}
	return nil
}

// End may be called more than once.
func (u *Use) End() {
	if u.dir != nil {
		_ = u.dir.Close()
	}
	u.dir = nil
}

// byteOf returns the first of a run's two bytes in the journal's directory.
func byteOf(runID string) int64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(runID))
	return 1<<62 | int64(hash.Sum64()>>4)<<1 // Lower bytes are for the keepers' locks.
}

// IsInUse reports whether a Use of the run is seen, which only Linux can do.
func (r Run) IsInUse() bool { return dirlock.IsHeld(r.Journal().dir, byteOf(r.ID)) }

// ShowsPresence says that [Attempt.IsAttended] works on this system.
const ShowsPresence = dirlock.Supported

// Attend shows, until leave is called, that a controller will see the attempt to its end. No proof rests on it.
func (a Attempt) Attend() (leave func()) { return dirlock.Hold(a.Dir, 0) }

// IsAttended reports whether somebody attends the attempt.
func (a Attempt) IsAttended() bool { return dirlock.IsHeld(a.Dir, 0) }
