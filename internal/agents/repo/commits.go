package repo

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// mostCommits bounds each list of commits.
const mostCommits = 32

// A Visit is a commit that became HEAD at some time.
type Visit struct {
	Commit string
	At     time.Time
}

// Visits lists the latest commits that the working tree has been at, newest first. It is empty if
// git keeps no such log.
func (r Repo) Visits() (visits []Visit) {
	out, _ := r.Git("log", "--walk-reflogs", "--no-show-signature", "--date=unix", "--format=%H %gd", "-n", strconv.Itoa(mostCommits), "HEAD", "--")
	for line := range strings.Lines(out) {
		commit, date, _ := strings.Cut(line, " HEAD@{")
		if seconds, err := strconv.ParseInt(strings.TrimRight(date, "}\n"), 10, 64); err == nil {
			visits = append(visits, Visit{commit, time.Unix(seconds, 0)})
		}
	}
	return visits
}

// Branches lists the commits of the branches that have changed last.
func (r Repo) Branches() []string {
	out, _ := r.Git("for-each-ref", "--sort=-committerdate", "--format=%(objectname)", "--count", strconv.Itoa(mostCommits), "refs/heads")
	return strings.Fields(out)
}

// A Source is git's name for a content: its id, or what [Repo.In] returns.
type Source string

// In returns the source of a file in a commit, or with the commit ":0" in the index.
func (r Repo) In(commit, path string) Source { return Source(commit + ":" + r.Name(path)) }

// A Copy is a source that is no commit's, with the path of the file that it is a copy of.
type Copy struct {
	Source Source
	Path   string
}

// OnlyStaged lists the files that the index has in a state which neither HEAD nor the working tree has.
func (r Repo) OnlyStaged() (copies []Copy) {
	files, _ := r.Status(Staged)
	for _, file := range files {
		if file.Kind == Staged|Modified {
			copies = append(copies, Copy{r.In(":0", file.Path), file.Path})
		}
	}
	return copies
}

// Stashed lists the files in the stash with a number or a name, or for any other word in all, oldest first.
// A stash belongs to the working tree that has its branch, or else to this one.
func (r Repo) Stashed(name string) (copies []Copy) {
	list, _ := r.Git("log", "--walk-reflogs", "--no-show-signature", "--format=%H %s", "refs/stash", "--")
	stashes := slices.Collect(strings.Lines(list))
	if n, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(name, "stash@{"), "}")); err == nil && n >= 0 && n < len(stashes) {
		stashes = stashes[n : n+1]
	}
	for _, line := range slices.Backward(stashes) {
		// As in "ID WIP on BRANCH: SUBJECT".
		start, _, _ := strings.Cut(line, ":")
		words := strings.Fields(start)
		stash := words[0]
		root, _ := r.Git("for-each-ref", "--count=1", "--format=%(worktreepath)", "refs/heads/"+words[len(words)-1])
		if root = filepath.FromSlash(strings.TrimSuffix(root, "\n")); root == "" || Around(root).Root != root {
			root = r.Root
		}
		tracked, _ := r.Differing(stash+"^1", stash, "--")
		untracked, _ := r.Git("ls-tree", "-r", "--full-tree", "--name-only", "-z", stash+"^3") // Most have none.
		for commit, paths := range map[string][]string{stash: tracked, stash + "^3": r.paths(untracked)} {
			for _, path := range paths {
				copies = append(copies, Copy{r.In(commit, path), filepath.Join(root, r.Name(path))})
			}
		}
	}
	return copies
}

// Contents returns the content of each source that exists and has at most limit bytes. Equal contents share their memory.
func (r Repo) Contents(sources []Source, limit int64) map[Source][]byte {
	// git reads one source a line.
	sources = slices.DeleteFunc(slices.Clone(sources), func(s Source) bool { return s == "" || strings.ContainsAny(string(s), "\r\n") })
	if len(sources) == 0 {
		return nil
	}
	var asked, wanted strings.Builder
	for _, s := range sources {
		asked.WriteString(string(s) + "\n")
	}
	answers, _ := r.gitWith(asked.String(), "cat-file", "--batch-check", "--buffer") // If git cannot say, it has none.
	users := map[string][]Source{}
	for i, line := range strings.Split(answers, "\n") {
		if id, size, ok := blobIn(line); ok && size <= limit && i < len(sources) {
			if users[id] == nil {
				wanted.WriteString(id + "\n")
			}
			users[id] = append(users[id], sources[i])
		}
	}
	contents := map[Source][]byte{}
	if len(users) == 0 {
		return contents
	}
	out, _ := r.gitWith(wanted.String(), "cat-file", "--batch", "--buffer")
	for {
		line, rest, _ := strings.Cut(out, "\n")
		id, size, ok := blobIn(line)
		if !ok || size >= int64(len(rest)) {
			return contents
		}
		content := []byte(rest[:size])
		for _, s := range users[id] {
			contents[s] = content
		}
		out = rest[size+1:]
	}
}

// blobIn reads a line of `git cat-file`.
func blobIn(line string) (id string, size int64, ok bool) {
	id, count, isBlob := strings.Cut(line, " blob ")
	size, err := strconv.ParseInt(count, 10, 64)
	return id, size, isBlob && err == nil
}

// CommittedSince returns the ids of the files' contents in HEAD, and of those that a commit on a
// branch has brought in since some time.
func (r Repo) CommittedSince(since time.Time) map[string]bool {
	tree, _ := r.Git("ls-tree", "-r", "HEAD")
	log, _ := r.Git("log", "--branches", "--remotes", "--no-show-signature", "--format=", "--raw", "--no-abbrev", "--since", since.Format(time.RFC3339), "--")
	ids := map[string]bool{}
	for line := range strings.Lines(tree + log) {
		description, _, _ := strings.Cut(line, "\t")
		for _, word := range strings.Fields(description) {
			ids[word] = true // Modes and the like do no harm.
		}
	}
	return ids
}
