package versions

import (
	"path/filepath"
	"slices"
	"sync"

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

// A reader has each saved content that was asked for, by its digest.
type reader struct {
	store Store
	texts map[string]text
}

func (s Store) reader() reader { return reader{s, map[string]text{}} }

func (r reader) text(digest string) text {
	if _, known := r.texts[digest]; !known {
		r.texts[digest] = r.store.saved(digest)
	}
	return r.texts[digest]
}

// base returns the content before a step. head is the file's content in git's HEAD, which stands in
// for a base that the history does not tell.
func (r reader) base(s step, head text) text {
	if s.isFirst {
		return head
	}
	return r.text(s.base)
}

// lacks reports whether a content lacks a step's change. A formatter's change is none. A step that is
// damaged is always lacking, since its author should hear of that too.
func (r reader) lacks(content text, s step, head text) bool {
	base, wrote := r.base(s, head), r.text(s.digest)
	isChange := base.digest != wrote.digest && (s.how == Edit || s.isFirst || !base.isReformatted(wrote))
	return isChange && isUndone(base, wrote, content) || wrote.bytes() == nil
}

// has reports whether the version with a digest still has the change of an earlier step, or is that step.
func (r reader) has(digest string, s step, head text) bool {
	return s.digest == digest || !r.lacks(r.text(digest), s, head)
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
			return !seen.canDestroy(st) || !st.isFirst && !seen.undoes(st, contents, textOf(nil))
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

func (seen *sighting) undoes(st step, contents reader, head text) bool {
	return contents.lacks(contents.text(seen.digest), st, head) && contents.has(seen.last.digest, st, head)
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
		contents, inGit := s.reader(), git.texts(suspect.path)
		head := inGit("HEAD")
		for _, st := range suspect.steps {
			if _, known := suspect.losers[st.by]; known || !suspect.undoes(st, contents, head) {
				continue
			}
			if st.how != Edit && !suspect.cause.Discards && (tree == "" && !s.isInProject(suspect.path) || tree != "" && git.ignored()[suspect.path]) {
				continue
			}
			stored := ""
			if git.filtered[suspect.path] {
				stored = git.tree.StoredID(suspect.path, contents.text(suspect.last.digest).bytes())
			}
			isCommitted := slices.ContainsFunc(git.commitsSince(st), func(commit string) bool {
				content := inGit(commit)
				return content.digest != "" && (stored != "" && stored == gitID(content.bytes()) || stored == "" && !contents.lacks(content, st, head))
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
	tree     repo.Repo
	visits   []repo.Visit
	branches []string
	contents map[repo.Source][]byte
	filtered map[string]bool
	ignored  func() map[string]bool
}

func (s Store) committed(tree string, suspicions []suspicion) commitRecord {
	c := commitRecord{tree: repo.Repo{Root: tree}}
	if tree == "" {
		return c
	}
	var paths []string
	for _, suspect := range suspicions {
		paths = append(paths, suspect.path)
	}
	if storedir.IsMissing(filepath.Join(tree, ".git")) {
		// The working tree was removed. Its branch is still in the repository that has the store.
		c.tree.Dir = s.private.Dir
		c.branches = c.tree.Branches()
	}
	// Each question starts git, so one is asked beside the others, and one only if need be.
	filtered := make(chan map[string]bool)
	go func() { filtered <- c.tree.FilteredAmong(paths) }()
	c.ignored = sync.OnceValue(func() map[string]bool { return c.tree.IgnoredAmong(paths) })
	if c.tree.Dir == "" {
		c.visits = c.tree.Visits()
	}
	var sources []repo.Source
	for _, suspect := range suspicions {
		for _, commit := range c.commitsSince(suspect.steps[len(suspect.steps)-1]) {
			sources = append(sources, c.tree.In(commit, suspect.path))
		}
	}
	c.contents = c.tree.Contents(sources, MaxFile)
	c.filtered = <-filtered
	return c
}

// texts returns a function that gives a file's content in a commit.
func (c commitRecord) texts(path string) func(commit string) text {
	known := map[string]text{}
	return func(commit string) text {
		if _, ok := known[commit]; !ok {
			known[commit] = textOf(c.contents[c.tree.In(commit, path)])
		}
		return known[commit]
	}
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
