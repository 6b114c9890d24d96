package versions

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Change is one holder's uncommitted work on one file.
type Change struct {
	Path     string    `json:"path" jsonschema:"The file's absolute path."`
	By       string    `json:"by" jsonschema:"The id of the holder that edited it."`
	At       time.Time `json:"at" jsonschema:"When that holder last changed it."`
	Worktree string    `json:"worktree,omitempty" jsonschema:"The top of the file's working tree."`
	Deleted  bool      `json:"deleted,omitempty" jsonschema:"True if the holder deleted the file."`
	AlsoIn   []string  `json:"alsoIn,omitempty" jsonschema:"The other working trees in which the same file has uncommitted changes."`
	Diff     string    `json:"diff,omitempty" jsonschema:"The holder's edits, as a unified diff."`
}

// Changes lists the edits that their files still have and git's HEAD has not, by holder and path. If
// holder is not "", it lists only those of the holder, conversation or agent with that name.
func (s Store) Changes(holder string, withDiff bool) ([]Change, error) {
	all, err := s.beneath("")
	if err != nil {
		return nil, err
	}
	byTree := map[string][]history{}
	for _, h := range all {
		// A file in no project is a scratch file, or a setting, and nothing to commit.
		if last := h.last(); !last.damaged() && (last.tree != "" || s.isInProject(last.path)) {
			byTree[last.tree] = append(byTree[last.tree], h)
		}
	}
	changes, dirty := []Change{}, dirtyFiles{}
	for root, histories := range byTree {
		found, err := s.changesIn(root, histories, dirty, withDiff)
		if err != nil {
			return nil, err
		}
		changes = append(changes, slices.DeleteFunc(found, func(c Change) bool {
			return holder != "" && !holders.Includes(holder, c.By) && !strings.HasPrefix(c.By, holder+":") && !strings.HasPrefix(c.By, holder+"@")
		})...)
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(cmp.Compare(a.By, b.By), cmp.Compare(a.Path, b.Path)) })
	return changes, nil
}

// changesIn returns the changes in one working tree, or with "" those outside git.
func (s Store) changesIn(root string, histories []history, dirty dirtyFiles, withDiff bool) (changes []Change, _ error) {
	if root == "" {
		for _, h := range histories {
			changes = append(changes, s.changesTo(h, filepath.Base(h.last().path), textOf(nil), withDiff)...)
		}
		return changes, nil
	}
	tree := repo.Repo{Root: root}
	var siblings []string
	var listing sync.WaitGroup
	listing.Go(func() { siblings, _ = tree.Worktrees() }) // Without them, only AlsoIn is left out.
	heads, err := dirty.in(root)
	if listing.Wait(); err != nil {
		return nil, err
	}
	// What HEAD has is most often a saved version too, so git is asked only for the rest.
	var unsaved []repo.Source
	for _, h := range histories {
		if head := heads[tree.Name(h.last().path)]; h.digestOf(head) == "" {
			unsaved = append(unsaved, head)
		}
	}
	inGit := tree.Contents(unsaved, MaxFile)
	for _, h := range histories {
		name := tree.Name(h.last().path)
		source, isDirty := heads[name]
		if !isDirty {
			continue
		}
		head := textOf(inGit[source])
		if digest := h.digestOf(source); digest != "" {
			head = s.saved(digest)
		}
		for _, change := range s.changesTo(h, name, head, withDiff) {
			change.AlsoIn = dirty.having(name, siblings, root)
			changes = append(changes, change)
		}
	}
	return changes, nil
}

// digestOf returns the digest of the version that git knows by an id, or "".
func (h history) digestOf(id repo.Source) string {
	if i := slices.IndexFunc(h, func(r record) bool { return r.digest != "" && r.gitID == string(id) }); i >= 0 {
		return h[i].digest
	}
	return ""
}

// dirtyFiles has, for each working tree that was asked about, git's names of the uncommitted files,
// each with its source in HEAD.
type dirtyFiles map[string]map[string]repo.Source

func (d dirtyFiles) in(root string) (map[string]repo.Source, error) {
	if d[root] != nil || storedir.IsMissing(filepath.Join(root, ".git")) {
		return d[root], nil
	}
	tree := repo.Repo{Root: root}
	files, err := tree.Status(repo.Tracked | repo.Untracked)
	d[root] = map[string]repo.Source{}
	for _, file := range files {
		// After `git rm --cached`, a file is listed a second time, as untracked.
		name := tree.Name(file.Path)
		d[root][name] = cmp.Or(d[root][name], file.Head)
	}
	return d[root], err
}

// having returns the working trees, but for one, in which a file is uncommitted.
func (d dirtyFiles) having(name string, roots []string, except string) []string {
	return slices.DeleteFunc(slices.Clone(roots), func(root string) bool {
		names, _ := d.in(root) // Another tree that git cannot read should hide no change.
		_, isDirty := names[name]
		return root == except || !isDirty
	})
}

// changesTo returns a change for each holder with an edit that the newest version has and head lacks.
func (s Store) changesTo(h history, name string, head text, withDiff bool) (changes []Change) {
	last, contents := h.last(), s.reader()
	steps := h.steps()
	if last.digest == "" && head.digest != "" {
		steps = []step{{record: last, isFirst: true}}
	}
	// A holder's steps in a row make one diff.
	var runs []step
	for _, st := range steps {
		if st.by == "" || last.digest != "" && !contents.lacks(head, st, head) {
			continue
		}
		if n := len(runs) - 1; n >= 0 && runs[n].by == st.by && runs[n].base == st.digest {
			runs[n].base, runs[n].isFirst = st.base, st.isFirst
		} else if contents.has(last.digest, st, head) {
			runs = append(runs, st)
		}
	}
	for _, run := range runs {
		i := slices.IndexFunc(changes, func(c Change) bool { return c.By == run.by })
		if i < 0 {
			i, changes = len(changes), append(changes, Change{Path: last.path, By: run.by, At: run.at.UTC(), Worktree: last.tree, Deleted: last.digest == ""})
		}
		if withDiff {
			changes[i].Diff = diff(name, contents.base(run, head).bytes(), contents.text(run.digest).bytes()) + changes[i].Diff
		}
	}
	return changes
}

func diff(name string, before, after []byte) string {
	for _, content := range [][]byte{before, after} {
		if bytes.IndexByte(content, 0) >= 0 || !utf8.Valid(content) {
			return "Binary file " + name + " differs\n"
		}
	}
	return udiff.Unified("a/"+name, "b/"+name, string(before), string(after))
}
