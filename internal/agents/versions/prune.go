package versions

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/agents/repo"
)

// The usage file has one byte for each block of the disk that the store may be using. So a saver can
// add to the count, and learn it, without reading a directory.
const blockSize = 4096

func blocks(bytes int64) int64 { return (bytes + blockSize - 1) / blockSize }

// account adds to the count of a store that the caller holds, ends the hold, and prunes a store
// that has become too large.
func (s Store) account(usage *os.File, added int64) {
	var total int64
	if added > 0 {
		_, _ = usage.Write(make([]byte, added)) // The next Tidy makes good a count that is lost.
		total, _ = usage.Seek(0, io.SeekEnd)
	}
	_ = usage.Close()
	if total*blockSize > s.maxBytes-s.maxBytes/16 {
		_ = s.prune(lockPatience) // The next saver tries again.
	}
}

// tidyInterval is how often Tidy prunes.
const tidyInterval = time.Hour

// Tidy prunes the store, unless that was done lately or another process is using it.
func (s Store) Tidy() {
	if _, err := os.Lstat(s.private.Dir); err != nil {
		return
	}
	if info, err := os.Lstat(s.path(prunedFile)); err != nil || time.Since(info.ModTime()).Abs() > tidyInterval {
		_ = s.prune(0) // The next turn's end tries again.
	}
}

// A candidate is a record that pruning may drop.
type candidate struct {
	record
	file  string
	index int
	// until is when the file was last known to have it.
	until time.Time
	worth worth
}

// The least worth goes first.
type worth int

const (
	committed worth = iota
	supersededOutput
	supersededEdit
	newestOrLost
)

// prune drops the versions that have been out of their files for MaxAge, and more if the store is too
// large. It then removes what nothing refers to. Histories go first, so that a kill leaves none
// that names a missing content.
func (s Store) prune(patience time.Duration) error {
	usage, err := s.hold(true, patience)
	if err != nil {
		return err
	}
	defer func() { _ = usage.Close() }()
	histories, err := s.histories("")
	if err != nil {
		return err
	}
	inGit := committedIDs{"": {}}
	young, err := s.candidates(histories, inGit)
	if err != nil {
		return err
	}
	sizes := s.sizes(contentDir)
	kept, total := s.fit(young, sizes, inGit)

	remaining := map[string][]candidate{}
	for _, c := range kept {
		remaining[c.file] = append(remaining[c.file], c)
		delete(sizes, c.digest)
	}
	for file, h := range histories {
		if err := s.shorten(file, h, remaining[file]); err != nil {
			return err
		}
	}
	for name := range sizes {
		err = errors.Join(err, os.Remove(s.path(contentDir, name)))
	}
	return errors.Join(err, s.pruneLists(remaining), usage.Truncate(total), s.replace(s.path(prunedFile), nil))
}

// sizes has the blocks of each file in a directory.
func (s Store) sizes(dir string) map[string]int64 {
	entries, _ := os.ReadDir(s.path(dir))
	sizes := map[string]int64{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			sizes[entry.Name()] = blocks(info.Size())
		}
	}
	return sizes
}

// committedIDs has, for each working tree that was asked about, the contents that git has.
type committedIDs map[string]map[string]bool

func (ids committedIDs) has(r record) bool {
	if ids[r.tree] == nil {
		ids[r.tree] = repo.Repo{Root: r.tree}.CommittedSince(time.Now().Add(-2 * MaxAge))
	}
	return r.digest != "" && ids[r.tree][r.gitID]
}

// candidates lists the records that are young enough to keep. An agent's edit does not age while it
// is in its file and nowhere else.
func (s Store) candidates(histories map[string]history, inGit committedIDs) (list []candidate, _ error) {
	for file, h := range histories {
		info, err := os.Lstat(file)
		if err != nil {
			return nil, err
		}
		until := info.ModTime()
		if last := h.last(); time.Since(until) > MaxAge && last.digest != "" && h.owner() != "" && s.IsSaved(last.path) && !inGit.has(last) {
			until = time.Now()
		}
		for i, r := range slices.Backward(h) {
			if time.Since(until) > MaxAge {
				break
			}
			c := candidate{record: r, file: file, index: i, until: until, worth: supersededOutput}
			if i == len(h)-1 || h.isLost(i) {
				c.worth = newestOrLost
			} else if r.how == Edit {
				c.worth = supersededEdit
			}
			if list = append(list, c); !r.damaged() {
				until = r.at
			}
		}
	}
	return list, nil
}

// fit drops candidates until the rest leave some room, and returns those with their blocks.
func (s Store) fit(list []candidate, sizes map[string]int64, inGit committedIDs) (_ []candidate, total int64) {
	// A content takes its blocks once, and a history at least one.
	users := map[string]int{}
	count := func(c candidate, n int) {
		for name, size := range map[string]int64{c.digest: sizes[c.digest], c.file: 1} {
			if users[name] += n; users[name] == max(n, 0) {
				total += int64(n) * size
			}
		}
		if c.index%(blockSize/lineBytes) == 1 {
			total += int64(n)
		}
	}
	for _, c := range list {
		count(c, 1)
	}
	goal := blocks(s.maxBytes - s.maxBytes/8)
	if total <= goal {
		return list, total
	}
	for i, c := range list {
		if inGit.has(c.record) {
			list[i].worth = committed
		}
	}
	slices.SortFunc(list, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.worth, b.worth), a.until.Compare(b.until)) })
	for ; total > goal && len(list) > 0; list = list[1:] {
		count(list[0], -1)
	}
	return list, total
}

// lineBytes is about what a record takes, with its line in a watch list.
const lineBytes = 512

// shorten leaves a history only some of its records, and keeps its age.
func (s Store) shorten(file string, h history, kept []candidate) error {
	if len(kept) == len(h) && len(h) > 0 {
		return nil
	}
	info, err := os.Lstat(file)
	if err != nil {
		return err
	}
	slices.SortFunc(kept, func(a, b candidate) int { return cmp.Compare(a.index, b.index) })
	var lines []line
	for i, c := range kept {
		// A version stays lost, or not, whichever record now follows it.
		if c.destroys = i > 0 && h.isLost(kept[i-1].index); !c.damaged() {
			lines = append(lines, c.line())
		}
	}
	if err := s.rewrite(file, lines); err != nil || len(lines) == 0 {
		return err
	}
	return os.Chtimes(file, info.ModTime(), info.ModTime())
}

// pruneLists shortens each watch list to the files that still have a history, and removes old notices.
// A file that has been missing for a day is no longer watched.
func (s Store) pruneLists(histories map[string][]candidate) error {
	lists, failure := s.files(watchDir)
	for _, list := range lists {
		lines, err := readLines(list)
		kept := slices.DeleteFunc(latest(lines), func(l line) bool {
			h := histories[s.historyPath(l[1])]
			newest := slices.MaxFunc(append(h, candidate{}), func(a, b candidate) int { return a.at.Compare(b.at) })
			return len(h) == 0 || newest.digest == "" && time.Since(newest.at) > 24*time.Hour
		})
		if kept = kept[max(0, len(kept)-maxWatched):]; err == nil && len(kept) < max(1, len(lines)) {
			err = s.rewrite(list, kept)
		}
		failure = errors.Join(failure, err)
	}
	notices, _ := s.files(noticeDir) // The next pruning tries again.
	for _, notice := range notices {
		if info, err := os.Lstat(notice); err == nil && time.Since(info.ModTime()) > MaxAge {
			failure = errors.Join(failure, os.Remove(notice))
		}
	}
	return failure
}
