package hook

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/agents/versions"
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

// save saves files in their own stores. The paths have no links in their directories.
func (c *call) save(blame blamer, paths []string) (failures []error) {
	byStore := map[*store][]string{}
	for _, path := range paths {
		dir := filepath.Dir(path)
		if _, known := c.choices[dir]; !known {
			dir = nearestDir(dir)
		}
		if s, err := c.storeOfFilesIn(dir); err != nil {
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

// saveEdit saves what an edit tool has written. It has lost nothing, unless it has replaced a
// whole file unread.
func (c *call) saveEdit(f file) {
	cause := versions.Cause{How: versions.Edit, By: c.self.ID(), Named: true, Seen: true}
	if f.whole {
		seen, _ := c.entry(f.store).Seen(f.key.Name)
		cause.Seen = !seen.Missed
	}
	c.warnAll(f.store.versions.Save(func(string) versions.Cause { return cause }, f.key.Label))
}

// lookAtAll saves each changed file that has versions, in the holder's stores.
func (c *call) lookAtAll(blame blamer) {
	for _, s := range c.storesOf(c.self) {
		c.warnAll(s.versions.LookAtAll(blame.in(s)))
	}
}

// maxDiscardedBytes bounds what is saved for one command, so that it does not push itself out of the store.
const maxDiscardedBytes = versions.MaxBytes / 2

// saveFor saves the files that a command puts at risk, and fails if a required one is not saved.
func (c *call) saveFor(p *plan) error {
	err := cmp.Or(p.err, checkAmount(p.required))
	if err == nil {
		err = cmp.Or(c.save(nil, p.required)...)
	} else if !c.unsaved.Load() {
		// The command runs anyway, so save what can be.
		p.optional = append(p.optional, p.required...)
	}
	if err != nil && c.unsaved.Load() {
		return err
	}
	c.unsaved.Store(false)
	optional := slices.DeleteFunc(p.optional, func(path string) bool {
		_, required := slices.BinarySearch(p.required, path)
		return required && err == nil
	})
	var total int64
	optional = slices.DeleteFunc(optional[:min(len(optional), maxDiscarded)], func(path string) bool {
		if size := sizeOf(path); size <= versions.MaxFile {
			total += size
		}
		return total > maxDiscardedBytes
	})
	c.warnAll(c.save(nil, optional))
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
		return fmt.Errorf("they are more than %d files; `rm -r` removes a directory that git ignores without saving it", maxDiscarded)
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
