package storedir

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// A LeaseProbe reports whether a store may have a lease or a waiter. It answers true
// if it cannot tell.
type LeaseProbe func(store string) bool

// remedy ends every refusal to use a store.
const remedy = "let that end, or name the store to use in " + Variable

func (c Choice) split(former, holds string) error {
	return fmt.Errorf("this directory has two stores: %s would be used now, but %s served it before and may still have %s; %s",
		c.Dir, former, holds, remedy)
}

// CheckLeases returns an error if a lease in c.Dir could overlap one in another store.
func (c Choice) CheckLeases(hasLeases LeaseProbe) error {
	if i := slices.IndexFunc(c.Former, hasLeases); i >= 0 {
		return c.split(c.Former[i], "a lease")
	}
	return c.CheckNotLost()
}

// CheckAttempts returns an error if another store may have an attempt of the run that
// is not settled. A runID of "" stands for every run.
func (c Choice) CheckAttempts(runID string) error {
	for _, former := range c.Former {
		if hasOpenAttempt(former, runID) {
			return c.split(former, "an open attempt")
		}
	}
	return c.CheckNotLost()
}

// CheckIdle is CheckLeases and CheckAttempts, for a caller that may go on to use either.
func (c Choice) CheckIdle(hasLeases LeaseProbe) error {
	return cmp.Or(c.CheckLeases(hasLeases), c.CheckAttempts(""))
}

// ForRun returns the store in which a run goes on. If only a former store knows the
// run, it stays there while an attempt is open, or if the caller depends on its history.
func (c Choice) ForRun(runID string, needsHistory bool) (Choice, error) {
	knows := func(store string) bool { return isDir(filepath.Join(store, "attempts", runID)) }
	if i := slices.IndexFunc(c.Former, knows); i >= 0 && !knows(c.Dir) && (needsHistory || hasOpenAttempt(c.Former[i], runID)) {
		c = Choice{Dir: c.Former[i], Rule: ByEarlier, Former: slices.Delete(slices.Clone(c.Former), i, i+1)}
	}
	return c, c.CheckAttempts(runID)
}

// hasOpenAttempt reports whether the latest attempt of a run, or of any if runID is "",
// may lack both a final proof and an abandonment. It goes by the format in docs/formats.md,
// since package lease asks too, and must not link the journal and SQLite.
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

// isFinalProof is false of the proof that begins a publication: that attempt may yet move its output.
func isFinalProof(path string) bool {
	if !isFile(path) {
		return false
	}
	record, err := os.ReadFile(path)
	return err == nil && !bytes.Contains(record, []byte(`"state":"publishing"`))
}
