package storedir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/sys/dirlock"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A directory can come to have two stores, and a store can be deleted under a running job. Work
// in one store knows nothing of work in another, so this file decides when new work may begin.

// remedy ends every refusal to use a store.
const remedy = "let that end, or name the store to use in " + Variable

func (c Choice) split(former, holds string) error {
	return fmt.Errorf("this directory has two stores: %s would be used now, but %s served it before and may still have %s; %s",
		c.Dir, former, holds, remedy)
}

// BeginClaim returns nil if a lease on the files may be granted in the store, and then records that
// this directory uses the store. If a file is another project's, the error matches [ErrOutside].
// Any other error means that work in another store has to end first. The paths are absolute.
func (c Choice) BeginClaim(files ...string) error {
	if err := c.checkFiles(files, false); err != nil {
		return outside{err}
	}
	if err := c.checkLeases(); err != nil {
		return err
	}
	c.remember()
	return nil
}

// BeginRun is BeginClaim for a run's next attempt, and returns the store that [Choice.ForRun]
// does. runID is empty if one is still to be generated.
func (c Choice) BeginRun(runID string, needsHistory bool) (_ Choice, err error) {
	if runID == "" {
		err = c.checkNotLost()
	} else {
		c, err = c.ForRun(runID, needsHistory)
	}
	if err == nil {
		c.remember()
	}
	return c, err
}

// checkLeases returns an error if a lease in c.Dir could overlap one in another store.
func (c Choice) checkLeases() error {
	if i := slices.IndexFunc(c.Former, c.hasLeases); i >= 0 {
		return c.split(c.Former[i], "a lease")
	}
	return c.checkNotLost()
}

// CheckAttempts returns an error if another store may have an attempt of the run that
// is not settled. A runID of "" stands for every run.
func (c Choice) CheckAttempts(runID string) error {
	for _, former := range c.Former {
		if hasOpenAttempt(former, runID) {
			return c.split(former, "an open attempt")
		}
	}
	return c.checkNotLost()
}

// CheckIdle returns an error if another store may have an open attempt or, if the caller takes
// leases, a lease. It is for a caller that does not yet know what it will do in the store.
func (c Choice) CheckIdle() error {
	if c.hasLeases != nil {
		if err := c.checkLeases(); err != nil {
			return err
		}
	}
	return c.CheckAttempts("")
}

// ForRun returns the store in which a run goes on. If only a former store knows the run, the run
// stays in that store while an attempt is open there, or if needsHistory is set.
func (c Choice) ForRun(runID string, needsHistory bool) (Choice, error) {
	knows := func(store string) bool { return isDir(filepath.Join(store, "attempts", runID)) }
	if i := slices.IndexFunc(c.Former, knows); i >= 0 && !knows(c.Dir) && (needsHistory || hasOpenAttempt(c.Former[i], runID)) {
		c = Choice{Dir: c.Former[i], Rule: ByEarlier, Former: slices.Delete(slices.Clone(c.Former), i, i+1), hasLeases: c.hasLeases}
	}
	return c, c.CheckAttempts(runID)
}

// hasOpenAttempt reports whether the latest attempt of a run, or of any run if runID is "", may
// still be open: it has no final proof, and was not abandoned. It reads the journal's files itself,
// because package lease calls it too, and must not link the journal and SQLite.
func hasOpenAttempt(store, runID string) bool {
	run := filepath.Join(store, "attempts", runID)
	entries, err := os.ReadDir(run)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	if runID == "" {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.IsDir() && hasOpenAttempt(store, e.Name()) })
	}
	latest := 0
	for _, entry := range entries {
		epoch, _ := strconv.Atoi(entry.Name())
		latest = max(latest, epoch)
	}
	attempt := filepath.Join(run, strconv.Itoa(latest))
	return latest > 0 && !isFinalProof(filepath.Join(attempt, "proof")) && !isFile(filepath.Join(attempt, "abandoned"))
}

// isFinalProof reports whether path is the record of a proof that ends its attempt. The proof that
// begins a publication does not, since that attempt may yet move its output.
func isFinalProof(path string) bool {
	if !isFile(path) {
		return false
	}
	record, err := os.ReadFile(path)
	return err == nil && !bytes.Contains(record, []byte(`"state":"publishing"`))
}

// ErrOutside marks the refusal of a file that lies outside the store's project.
var ErrOutside = errors.New("outside the store's project")

// outside wraps an error so that it also matches ErrOutside, without changing its message.
type outside struct{ error }

func (o outside) Unwrap() []error { return []error{o.error, ErrOutside} }

// CheckUse refuses the use of a token on a file of another project. granter is the store that
// granted the token: the chosen one, or a former one. The check is needed because a claim on a
// directory can lie above another project, whose files it does not hold. A token from a file's
// former store is accepted, since the file's present store grants nothing while that lease lasts.
func (c Choice) CheckUse(granter string, paths ...string) error {
	c.Dir = granter
	return c.checkFiles(paths, true)
}

// checkFiles refuses a file that belongs to another store, unless this store was named. A command
// that starts beside such a file finds that other store, and would be granted the file too.
func (c Choice) checkFiles(paths []string, orFormer bool) error {
	if c.start == "" {
		return nil
	}
	isOurs := func(store string) bool { return store == c.Dir || sameDir(store, c.Dir) }
	searched := map[string]Choice{}
	for _, path := range paths {
		place, err := realpath.Resolve(path)
		if err != nil {
			continue // The claim says what is wrong with this path.
		}
		dir := place.Dir()
		own, known := searched[dir]
		if !known {
			if own, err = search(dir); err != nil {
				return fmt.Errorf("find the store of %q: %w", path, err)
			}
			searched[dir] = own
		}
		switch {
		case isOurs(own.Dir), orFormer && slices.ContainsFunc(own.Former, isOurs):
		case own.Rule != ByDefault:
			return fmt.Errorf("%q is outside the project of the store %s, and belongs to the store %s; claim it from its own project, or name one store for all who claim it, with --store or %s",
				path, c.Dir, own.Dir, Variable)
		case !realpath.Within(c.top, dir):
			return fmt.Errorf("%q is outside %s, the project of the store %s, so a claim on it from elsewhere would not see this one; name one store for all who claim it, with --store or %s",
				path, c.top, c.Dir, Variable)
		}
	}
	return nil
}

// Occupy locks the directory that the search started in until this process ends, to show that a
// job from there is running. The lock is outside the store, so it still shows if the job deletes
// the store along with .git. Only Linux has such a lock.
//
// It is taken only once the store exists. Otherwise checkNotLost could see the lock and no store
// while a directory's first job is starting, and take the store for deleted.
func (c Choice) Occupy() {
	switch {
	case c.start == "":
	case c.Rule == ByDefault:
		// Wait for the job to create this store, so that a job with bad arguments leaves no
		// .fencepost behind.
		go func() {
			for IsMissing(c.Dir) {
				time.Sleep(time.Millisecond)
			}
			c.occupyDirs()
		}()
	case Ensure(c.Dir) == nil:
		c.occupyDirs()
	}
}

const occupyByte = 0x66656e63

func (c Choice) occupyDirs() {
	dirlock.Hold(c.start, occupyByte)
	// A store that predates the repository may serve only part of it, so it does not lock the repository's top.
	if c.top != c.start && c.Rule != ByEarlier {
		dirlock.Hold(c.top, occupyByte)
	}
}

// checkNotLost refuses to create a store while a job is still running whose own store has been
// deleted.
func (c Choice) checkNotLost() error {
	if c.start == "" || !IsMissing(c.Dir) {
		return nil
	}
	for _, dir := range []string{c.start, c.top} {
		if dirlock.IsHeld(dir, occupyByte) && IsMissing(c.Dir) {
			return fmt.Errorf("a command that fencepost started in %s is still running, and its store is gone or no longer found; "+
				"a new one at %s would know nothing of it; %s", dir, c.Dir, remedy)
		}
	}
	return nil
}
