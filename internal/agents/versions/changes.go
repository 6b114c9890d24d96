package versions

import (
	"bytes"
	"cmp"
	"path/filepath"
	"slices"
	"strings"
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
		tree := repo.Repo{Root: root}
		var heads map[repo.Source][]byte
		var siblings []string
		if root != "" {
			names, err := dirty.in(root)
			if err != nil {
				return nil, err
			}
			var sources []repo.Source
			histories = slices.DeleteFunc(histories, func(h history) bool { return !names[tree.Name(h.last().path)] })
			for _, h := range histories {
				sources = append(sources, repo.Source{Commit: "HEAD", Name: tree.Name(h.last().path)})
			}
			heads, siblings = tree.Contents(sources, MaxFile), tree.Worktrees()
		}
		for _, h := range histories {
			name := cmp.Or(tree.Name(h.last().path), filepath.Base(h.last().path))
			for _, change := range s.changesTo(h, name, heads[repo.Source{Commit: "HEAD", Name: name}], withDiff) {
				if holder == "" || holders.Includes(holder, change.By) || strings.HasPrefix(change.By, holder+":") || strings.HasPrefix(change.By, holder+"@") {
					change.AlsoIn = dirty.having(name, siblings, root)
					changes = append(changes, change)
				}
			}
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(cmp.Compare(a.By, b.By), cmp.Compare(a.Path, b.Path)) })
	return changes, nil
}

// dirtyFiles has git's names of the uncommitted files of each working tree that was asked about.
type dirtyFiles map[string]map[string]bool

func (d dirtyFiles) in(root string) (map[string]bool, error) {
	if d[root] != nil || storedir.IsMissing(filepath.Join(root, ".git")) {
		return d[root], nil
	}
	tree := repo.Repo{Root: root}
	paths, err := tree.Uncommitted(repo.Tracked | repo.Untracked)
	d[root] = map[string]bool{}
	for _, path := range paths {
		d[root][tree.Name(path)] = true
	}
	return d[root], err
}

// having returns the working trees, but for one, in which a file is uncommitted.
func (d dirtyFiles) having(name string, roots []string, except string) []string {
	return slices.DeleteFunc(slices.Clone(roots), func(root string) bool {
		names, _ := d.in(root) // Another tree that git cannot read should hide no change.
		return root == except || !names[name]
	})
}

// changesTo returns a change for each holder with an edit that the newest version has and head lacks.
func (s Store) changesTo(h history, name string, head []byte, withDiff bool) (changes []Change) {
	last, contents := h.last(), s.reader()
	steps := h.steps()
	if last.digest == "" && head != nil {
		steps = []step{{record: last, isFirst: true}}
	}
	// A holder's steps in a row make one diff.
	var runs []step
	for _, st := range steps {
		if last.digest != "" && !contents.lacks(head, st, head) {
			continue
		}
		if n := len(runs) - 1; n >= 0 && runs[n].by == st.by && runs[n].base == st.digest {
			runs[n].base, runs[n].isFirst = st.base, st.isFirst
		} else if st.by != "" && (st.digest == last.digest || !contents.lacks(contents.content(last.digest), st, head)) {
			runs = append(runs, st)
		}
	}
	for _, run := range runs {
		i := slices.IndexFunc(changes, func(c Change) bool { return c.By == run.by })
		if i < 0 {
			i, changes = len(changes), append(changes, Change{Path: last.path, By: run.by, At: run.at.UTC(), Worktree: last.tree, Deleted: last.digest == ""})
		}
		if base := contents.content(run.base); withDiff {
			if run.isFirst {
				base = head
			}
			changes[i].Diff = diff(name, base, contents.content(run.digest)) + changes[i].Diff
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
