package versions

import (
	"bytes"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A step is one change in a file's history.
type step struct {
	record
	// base is the digest of the content before it. It is "" if the file was missing, and isFirst says
	// that the history does not tell.
	base    string
	isFirst bool
}

// These bound the steps that are looked at, and their contents.
const (
	mostSteps     = 64
	mostStepBytes = 8 << 20
)

// steps returns the changes that led to the newest version, the last one first. After a restore they
// are those that led to the version which it brought back.
func (h history) steps() (steps []step) {
	var size int64
	for i := len(h) - 1; i >= 0 && len(steps) < mostSteps && size < mostStepBytes && h[i].digest != ""; i-- {
		if from := h[:i].restoredBy(h[i]); from >= 0 {
			i = from + 1
			continue
		}
		s := step{record: h[i], isFirst: i == 0 || h[i-1].damaged()}
		if !s.isFirst {
			s.base = h[i-1].digest
		}
		steps, size = append(steps, s), size+s.bytes
	}
	return steps
}

func (h history) restoredBy(r record) int {
	if r.from == "" {
		return -1
	}
	return h.index(r.from)
}

// A reader loads each content once. A missing or damaged one is nil.
type reader struct {
	store  Store
	loaded map[string][]byte
}

func (s Store) reader() reader { return reader{s, map[string][]byte{"": nil}} }

func (r reader) content(digest string) []byte {
	if _, known := r.loaded[digest]; !known {
		r.loaded[digest], _ = r.store.load(digest)
	}
	return r.loaded[digest]
}

// lacks reports whether a content lacks a step's change. head is the file's content in git's HEAD,
// which stands in for a base that the history does not tell.
func (r reader) lacks(content []byte, s step, head []byte) bool {
	base := r.content(s.base)
	if s.isFirst {
		base = head
	}
	wrote := r.content(s.digest)
	switch {
	case wrote == nil && s.digest != "":
		return true // It is damaged, and its author should hear of that too.
	case base != nil && bytes.Equal(base, wrote):
		return false
	case s.how != Edit && base != nil && isSameBut(withoutLayout, base, wrote) && !s.isFirst:
		return false // A formatter's change is no edit.
	}
	return isUndone(base, wrote, content)
}

// judge finds out which edits the sightings destroy. It asks git only if there seems to be one.
func (s Store) judge(changed []*sighting) {
	suspects := map[string][]suspicion{}
	for _, seen := range changed {
		if seen.cause.Seen || seen.last.digest == "" || seen.last.digest == seen.cause.Read {
			continue
		}
		contents := s.reader()
		steps := s.pastOf(seen).steps()
		if read := slices.IndexFunc(steps, func(st step) bool { return st.digest == seen.cause.Read }); read >= 0 {
			steps = steps[:read]
		}
		steps = slices.DeleteFunc(steps, func(st step) bool {
			return !seen.canDestroy(st) || !st.isFirst && !seen.undoes(st, contents, nil)
		})
		if len(steps) > 0 {
			suspects[seen.tree] = append(suspects[seen.tree], suspicion{seen, steps})
		}
	}
	for tree, suspicions := range suspects {
		s.confirm(tree, suspicions)
	}
}

// canDestroy reports whether it would be a loss if this change undid a step.
func (seen *sighting) canDestroy(st step) bool {
	switch cause := seen.cause; {
	case st.by == "":
		// A person may do what they like to their own work, also while some command runs.
		return cause.Discards || cause.Named && cause.By != "" && cause.How != Restored && seen.digest != ""
	case st.destroys && (st.bytes == 0 || cause.How == Restored):
		return false
	default:
		return st.by != cause.By || !cause.Named
	}
}

func (seen *sighting) undoes(st step, contents reader, head []byte) bool {
	return contents.lacks(contents.content(seen.digest), st, head) &&
		(st.digest == seen.last.digest || !contents.lacks(contents.content(seen.last.digest), st, head))
}

// A suspicion has the steps that a sighting seems to undo.
type suspicion struct {
	*sighting
	steps []step
}

// confirm records the suspected losses in one working tree, but for those of edits that git has. Nor is it
// a loss if a command replaces a log or a scratch file that no edit tool has written.
func (s Store) confirm(tree string, suspicions []suspicion) {
	git := s.committed(tree, suspicions)
	for _, suspect := range suspicions {
		contents, name := s.reader(), git.tree.Name(suspect.path)
		head := git.contents[repo.Source{Commit: "HEAD", Name: name}]
		isScratch := git.ignored[suspect.path] || tree == "" && !s.isInProject(suspect.path)
		for _, st := range suspect.steps {
			if _, known := suspect.losers[st.by]; known || isScratch && st.how != Edit && !suspect.cause.Discards || !suspect.undoes(st, contents, head) {
				continue
			}
			stored := ""
			if git.filtered[suspect.path] {
				stored = git.tree.StoredID(suspect.path, contents.content(suspect.last.digest))
			}
			isCommitted := slices.ContainsFunc(git.commitsSince(st), func(commit string) bool {
				content, ok := git.contents[repo.Source{Commit: commit, Name: name}]
				return ok && (stored != "" && stored == gitID(content) || stored == "" && !contents.lacks(content, st, head))
			})
			if !isCommitted {
				if suspect.losers == nil {
					suspect.losers = map[string]step{}
				}
				suspect.losers[st.by], suspect.destroys = st, true
			}
		}
	}
}

// A commitRecord is what git has of some files.
type commitRecord struct {
	tree              repo.Repo
	visits            []repo.Visit
	branches          []string
	contents          map[repo.Source][]byte
	ignored, filtered map[string]bool
}

func (s Store) committed(tree string, suspicions []suspicion) commitRecord {
	c := commitRecord{tree: repo.Repo{Root: tree}}
	if tree == "" {
		return c
	}
	var paths []string
	var sources []repo.Source
	if storedir.IsMissing(filepath.Join(tree, ".git")) {
		// The working tree was removed. Its branch is still in the repository that has the store.
		c.tree.Dir = s.private.Dir
		c.branches = c.tree.Branches()
	} else {
		c.visits = c.tree.Visits()
	}
	for _, suspect := range suspicions {
		paths = append(paths, suspect.path)
		for _, commit := range c.commitsSince(suspect.steps[len(suspect.steps)-1]) {
			sources = append(sources, repo.Source{Commit: commit, Name: c.tree.Name(suspect.path)})
		}
	}
	c.contents, c.ignored, c.filtered = c.tree.Contents(sources, MaxFile), c.tree.IgnoredAmong(paths), c.tree.FilteredAmong(paths)
	return c
}

// commitsSince lists the commits that the working tree has been at since a step was taken.
func (c commitRecord) commitsSince(st step) []string {
	commits := append([]string{"HEAD"}, c.branches...)
	for _, visit := range c.visits {
		commits = append(commits, visit.Commit)
		if visit.At.Unix() < st.at.Unix() {
			break
		}
	}
	return commits
}
