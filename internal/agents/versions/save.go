package versions

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A Cause is what has changed a file since it was last saved. The zero Cause is unknown.
type Cause struct {
	How How
	// By is the id of the holder whose call it was, or "".
	By string
	// Seen says that the holder knew all that it replaced, and Named that it asked for a change to this
	// very file. Nothing is lost in the first case, and in the second nothing of the holder's own.
	Seen, Named bool
	// Read is the digest of the version that the holder had last read, or "". Nothing up to that one is lost.
	Read string
	// Mentioned counts as Named, unless the file is now empty or as it once was.
	Mentioned bool
	// Discards says that the file was saved for a command that discards changes, so that even a
	// change to an ignored file is a loss.
	Discards bool

	// presumed says that an edit is merely under way. Its user may have rejected it.
	presumed bool
	// restores is the version that a restore has brought back.
	restores record
}

// A Blame says what has changed a file. It is asked only about files that have changed.
type Blame func(path string) Cause

// A sighting is a file's content, on its way into the file's history.
type sighting struct {
	record
	cause Cause
	stamp string
	// last is the record that it follows, and size the history's size with that one.
	last record
	size int64
	// losers are the holders whose edits it destroys, with those edits.
	losers map[string]step
	// past has the records before it, once they are needed, and err says why they could not be read.
	past history
	err  error
}

// batchSize bounds the work that a kill can waste.
const batchSize = 500

// Save makes sure that the present content of each file is its newest version, and leaves notices if
// that has destroyed an edit. The paths are absolute, with no links in their directories. It goes on
// after a failure, and returns an error for each file that is not saved.
func (s Store) Save(blame Blame, paths ...string) (failures []error) {
	paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return realpath.Within(s.private.Dir, path) })
	for batch := range slices.Chunk(paths, batchSize) {
		failures = append(failures, s.saveBatch(blame, batch)...)
	}
	return failures
}

// A Content is what a file would have, where only git's index or a stash has that.
type Content struct {
	Path  string
	Bytes []byte
}

// SaveEarlier makes a content the version before the file's present one, unless it is a version already.
func (s Store) SaveEarlier(c Content) error {
	if err := cmp.Or(s.Save(s.Suspect(nil), c.Path)...); err != nil && !errors.Is(err, ErrTooLarge) {
		return err
	}
	usage, err := s.hold(false, lockPatience)
	if err != nil {
		return err
	}
	earlier := record{
		path: c.Path, tree: repo.Around(filepath.Dir(c.Path)).Root, at: time.Now(), how: Found,
		digest: Digest(c.Bytes), gitID: gitID(c.Bytes), bytes: int64(len(c.Bytes)), mode: 0o600,
	}
	added, err := s.keep(earlier.digest, c.Bytes)
	defer s.account(usage, blocks(added)+1)
	if err != nil {
		return err
	}
	return s.change(s.historyPath(c.Path), func(f *os.File, _ int64) error {
		h, err := readHistory(f.Name())
		if err != nil || slices.ContainsFunc(h, func(r record) bool { return r.digest == earlier.digest }) {
			return err
		}
		// The present version comes again, as if restored, so that its steps stay the file's.
		present := h.last()
		if present.digest != "" {
			present.from = present.id()
		}
		present.path, present.tree, present.at, present.destroys = c.Path, earlier.tree, time.Now(), false
		_, err = f.Write(encodeLines([]line{earlier.line(), present.line()}))
		return err
	})
}

// errOvertaken means that another process has added to a history since it was read.
var errOvertaken = errors.New("other processes keep changing it")

func (s Store) saveBatch(blame Blame, paths []string) (failures []error) {
	fail := func(path string, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("%.300q is not saved: %w", path, err))
		}
	}
	usage, err := s.hold(false, lockPatience)
	if err != nil {
		fail(paths[0], err)
		return failures
	}
	var added int64
	for triesLeft := 10; len(paths) > 0; triesLeft-- {
		var changed []*sighting
		for _, path := range paths {
			seen, bytes, err := s.sight(path)
			added += blocks(bytes)
			fail(path, err)
			if seen != nil {
				s.attribute(seen, blame(path))
				changed = append(changed, seen)
			}
		}
		s.judge(changed)
		paths = nil
		for _, seen := range changed {
			if err := s.add(seen); errors.Is(err, errOvertaken) && triesLeft > 0 {
				paths = append(paths, seen.path)
			} else {
				added++
				fail(seen.path, err)
			}
		}
	}
	s.account(usage, added)
	return failures
}

// sight stores a file's content, and returns nil if that is its newest version already. It reads the
// history before the file, so that no content can follow a newer one there.
func (s Store) sight(path string) (_ *sighting, added int64, err error) {
	seen := &sighting{record: record{path: path, at: time.Now()}, stamp: stampOf(path)}
	if seen.last, seen.size, err = s.lastRecord(path); err != nil {
		return nil, 0, err
	}
	content, mode, err := s.readTarget(path)
	if err != nil {
		return nil, 0, err
	}
	if mode != 0 {
		seen.digest, seen.bytes, seen.mode = Digest(content), int64(len(content)), mode
		if added, err = s.keep(seen.digest, content); err != nil {
			return nil, 0, err
		}
	}
	// A missing file is recorded only once it has a history.
	if seen.digest == seen.last.digest && seen.mode == seen.last.mode {
		if seen.digest != "" {
			_ = os.Chtimes(s.historyPath(path), seen.at, seen.at) // Its age counts from here.
		}
		return nil, added, nil
	}
	seen.gitID = gitID(content)
	// A working tree that is removed takes its .git along.
	if seen.tree = seen.last.tree; mode != 0 {
		seen.tree = repo.Around(filepath.Dir(path)).Root
	}
	return seen, added, nil
}

func (s Store) pastOf(seen *sighting) history {
	if seen.past == nil && seen.err == nil {
		seen.past, _, seen.err = s.recent(seen.path, recentBytes)
	}
	return seen.past
}

// attribute records who has written a sighting's content.
func (s Store) attribute(seen *sighting, cause Cause) {
	if cause.presumed || !cause.Discards && cause.How != Restored && cause.How != Edit {
		h := s.pastOf(seen)
		earlier := len(h) - 1
		for earlier >= 0 && h[earlier].digest != seen.digest {
			earlier--
		}
		isSetBack := seen.bytes == 0 || earlier >= 0
		cause.Named = cause.Named || cause.Mentioned && !isSetBack
		switch {
		case earlier >= 0 && h.isLost(earlier):
			// A lost version has come back, as from a stash, or by a restore that could not write to the store.
			cause.How, cause.restores = Restored, h[earlier]
		case cause.presumed && isSetBack:
			cause = Cause{} // An edit seldom leaves a file empty, or as it once was.
		}
	}
	seen.cause, seen.how, seen.by = cause, cmp.Or(cause.How, Found), cause.By
	if cause.How == Restored && cause.restores.digest == seen.digest {
		seen.by, seen.from = cause.restores.by, cause.restores.id()
	}
}

// add appends a sighting to its history.
func (s Store) add(seen *sighting) error {
	if seen.err != nil {
		return seen.err
	}
	err := s.change(s.historyPath(seen.path), func(f *os.File, size int64) error {
		if size != seen.size {
			return errOvertaken
		}
		if err := s.notify(seen); err != nil {
			return err
		}
		_, err := f.WriteString(seen.line().encode())
		return err
	})
	if err != nil {
		return err
	}
	if seen.digest == "" {
		seen.by = "" // A removal cannot be lost, so its author's hooks need not look at it.
	}
	return s.appendLines(s.watchPath(seen.by), line{seen.stamp, seen.path})
}
