package hook

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/sys/realpath"
	"github.com/fencepost/fencepost/internal/termtext"
)

// A blamer says what has changed the files of a store. nil goes by the calls that are under way.
type blamer func(*store) versions.Blame

func (b blamer) in(s *store) versions.Blame {
	if b == nil {
		return s.versions.Suspect(nil)
	}
	return b(s)
}

// save saves files in their own stores, or in the agent's if that lies in a directory which is about to be
// deleted. The paths have no links in their directories.
func (c *call) save(blame blamer, paths []string, doomed ...string) (failures []error) {
	survives := map[*store]bool{}
	isSafe := func(s *store) bool {
		if _, known := survives[s]; !known {
			survives[s] = !slices.ContainsFunc(doomed, func(dir string) bool { return realpath.Within(dir, s.choice.Dir) })
		}
		return survives[s]
	}
	byStore := map[*store][]string{}
	for _, path := range paths {
		dir := filepath.Dir(path)
		if _, known := c.choices[dir]; !known {
			dir = nearestDir(dir)
		}
		s, err := c.storeOfFilesIn(dir)
		if err == nil && !isSafe(s) {
			if s = c.home; !isSafe(s) {
				err = errors.New("the command would delete the store too")
			}
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s is not saved: %w", quote(path), err))
		} else {
			byStore[s] = append(byStore[s], path)
		}
	}
	for s, paths := range byStore {
		failures = append(failures, s.versions.Save(blame.in(s), paths...)...)
		c.warnIf(c.enter(s))
	}
	return failures
}

// saveEdit starts to save what an edit tool has written, beside the rest of the hook's work. The edit
// can lose only what the holder has not read.
func (c *call) saveEdit(f file) (wait func()) {
	cause := versions.Cause{How: versions.Edit, By: c.self.ID(), Named: true}
	if seen, _ := c.entry(f.store).Seen(f.key.Name); !seen.Missed {
		cause.Seen, cause.Read = !f.whole, seen.Digest
	}
	done := inBackground(func() ([]error, error) {
		return f.store.versions.Save(func(string) versions.Cause { return cause }, f.key.Label), nil
	})
	return func() {
		result := <-done
		c.warnIf(append(result.value, result.err)...)
	}
}

// lookAtAll saves each changed file that has versions, in the holder's stores.
func (c *call) lookAtAll(blame blamer) {
	for _, s := range c.storesOf(c.self) {
		c.warnIf(s.versions.LookAtAll(blame.in(s))...)
	}
}

// maxDiscardedBytes bounds what is saved for one command, so that it does not push itself out of the store.
const maxDiscardedBytes = versions.MaxBytes / 2

// saveFor saves the files that a command puts at risk. It fails for a file that a discarding command is
// sure to reach, and for any other unless that is only too large, of which it warns.
func (c *call) saveFor(p *plan) error {
	reached := slices.Compact(slices.Sorted(slices.Values(p.reached)))
	err := cmp.Or(p.err, checkAmount(reached))
	if err != nil && c.unsaved.Load() {
		return err
	}
	var paths []string
	var total int64
	known := map[string]bool{}
	for _, path := range slices.Concat(reached, p.changed, p.suspected) {
		if known[path] {
			continue
		}
		if size := sizeOf(path); size <= versions.MaxFile {
			total += size
		}
		if total > maxDiscardedBytes || len(paths) == maxDiscarded {
			c.Warn("this command may change more files than can be saved, such as " + quote(path))
			break
		}
		known[path], paths = true, append(paths, path)
	}
	var failures []error
	for _, content := range p.inGit {
		s, err := c.storeOfFilesIn(nearestDir(filepath.Dir(content.Path)))
		if err == nil {
			err = s.versions.SaveEarlier(content)
		}
		failures = append(failures, err)
	}
	for _, failure := range append(failures, c.save(nil, paths, p.doomed...)...) {
		if p.discards && !errors.Is(failure, versions.ErrTooLarge) {
			err = cmp.Or(err, failure)
		} else {
			c.warnIf(failure)
		}
	}
	return err
}

func sizeOf(path string) int64 {
	if info, err := os.Lstat(path); err == nil {
		return info.Size()
	}
	return 0
}

// checkAmount refuses files that cannot all be saved, before any time is spent on them.
func checkAmount(paths []string) error {
	if len(paths) > maxDiscarded {
		return fmt.Errorf("they are more than %d files", maxDiscarded)
	}
	var total int64
	for _, path := range paths {
		size := sizeOf(path)
		if total += size; size > versions.MaxFile {
			return fmt.Errorf("%s is not saved: %w", quote(path), versions.ErrTooLarge)
		}
	}
	if total > maxDiscardedBytes {
		return fmt.Errorf("they are more than %d MiB", maxDiscardedBytes>>20)
	}
	return nil
}

func cannotSave(err error) string {
	return fmt.Sprintf("this command would discard uncommitted files that cannot be saved first: %.1000s", termtext.Escape(err.Error()))
}
