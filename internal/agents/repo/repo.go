// Package repo asks git about a working tree. It runs only commands that change nothing.
package repo

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Repo is one working tree of a repository or of a submodule.
type Repo struct {
	// Root is its top directory, or "" outside git.
	Root string
	// Dir, if set, is where git runs, and so where pathspecs start.
	Dir string
}

// Around returns the working tree that path is in. The path is free of links, and need not exist.
func Around(path string) Repo {
	for dir := path; ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return Repo{Root: dir}
		} else if dir == filepath.Dir(dir) {
			return Repo{}
		}
	}
}

// Git returns what a command prints, even if it fails.
func (r Repo) Git(args ...string) (string, error) { return r.gitWith("", args...) }

// gitWith starts no program of the repository's choosing to watch files, and gets its answer in English.
func (r Repo) gitWith(stdin string, args ...string) (string, error) {
	cmd := exec.Command("git", append([]string{"--no-optional-locks", "-c", "core.fsmonitor=false"}, args...)...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stderr = r.Root, strings.NewReader(stdin), &stderr
	if r.Dir != "" {
		cmd.Dir = r.Dir
	}
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("git %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), err
}

// paths makes the names of a list that git printed with -z absolute.
func (r Repo) paths(list string) (paths []string) {
	for name := range strings.SplitSeq(list, "\x00") {
		if name != "" {
			paths = append(paths, filepath.Join(r.Root, name))
		}
	}
	return paths
}

// Name returns git's name for a path in the working tree.
func (r Repo) Name(path string) string {
	name, _ := filepath.Rel(r.Root, path)
	return filepath.ToSlash(name)
}

// Differing lists the files that `git diff` would show, with both ends of a move.
func (r Repo) Differing(args ...string) ([]string, error) {
	out, err := r.Git(slices.Concat([]string{"diff", "--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules"}, args)...)
	return r.paths(out), err
}

// A Kind is a set of the ways in which a file can be uncommitted.
type Kind uint8

// The kinds. Modified is a tracked file that differs from the index.
const (
	Staged Kind = 1 << iota
	Modified
	Untracked
	Ignored

	Tracked = Staged | Modified
)

// Uncommitted lists the paths of some kinds that match one of the pathspecs, or all of them.
// A submodule, another repository within this one, or an ignored directory is listed as a whole.
func (r Repo) Uncommitted(kinds Kind, pathspecs ...string) (paths []string, err error) {
	err = r.status(kinds, pathspecs, func(name string, _ Kind) { paths = append(paths, filepath.Join(r.Root, name)) })
	return paths, err
}

// status calls found with git's name for each path that Uncommitted lists, and all the kinds that it is of.
func (r Repo) status(kinds Kind, pathspecs []string, found func(name string, all Kind)) error {
	args := []string{"status", "--porcelain", "-z", "--no-renames", "--untracked-files=no"}
	if kinds&(Untracked|Ignored) != 0 {
		args = append(args, "--untracked-files=all")
	}
	if kinds&Ignored != 0 {
		args = append(args, "--ignored=matching")
	}
	out, err := r.Git(slices.Concat(args, []string{"--"}, pathspecs)...)
	for entry := range strings.SplitSeq(out, "\x00") {
		if len(entry) > len("XY ") && kindOf(entry[0], entry[1])&kinds != 0 {
			found(entry[len("XY "):], kindOf(entry[0], entry[1]))
		}
	}
	return err
}

func kindOf(index, tree byte) (kind Kind) {
	switch index {
	case '?':
		return Untracked
	case '!':
		return Ignored
	case ' ':
	default:
		kind = Staged
	}
	if tree != ' ' {
		kind |= Modified
	}
	return kind
}

// Cleaned lists the files and directories that `git clean` would remove with these arguments.
func (r Repo) Cleaned(args ...string) (paths []string, err error) {
	out, err := r.Git(append([]string{"clean", "--dry-run"}, args...)...)
	for line := range strings.Lines(out) {
		if name, ok := strings.CutPrefix(strings.TrimSuffix(line, "\n"), "Would remove "); ok {
			if plain, err := strconv.Unquote(name); err == nil && name[0] == '"' {
				name = plain
			}
			paths = append(paths, filepath.Join(r.Dir, name))
		}
	}
	return paths, err
}

// AssumedUnchanged lists the files whose changes git has been told to overlook.
func (r Repo) AssumedUnchanged() (paths []string) {
	out, _ := Repo{Root: r.Root}.Git("ls-files", "-v", "-z")
	for entry := range strings.SplitSeq(out, "\x00") {
		if name, ok := strings.CutPrefix(entry, "h "); ok {
			paths = append(paths, filepath.Join(r.Root, name))
		}
	}
	return paths
}

// FilteredAmong returns those of the paths whose content git stores through a filter, as for LFS.
func (r Repo) FilteredAmong(paths []string) map[string]bool {
	out, _ := r.gitWith(strings.Join(paths, "\x00"), "check-attr", "-z", "--stdin", "filter")
	filtered := map[string]bool{}
	for fields := range slices.Chunk(strings.Split(out, "\x00"), 3) {
		filtered[fields[0]] = len(fields) == 3 && fields[2] != "unspecified"
	}
	return filtered
}

// StoredID returns the id under which git would store a file's content, or "".
func (r Repo) StoredID(path string, content []byte) string {
	id, _ := r.gitWith(string(content), "hash-object", "--stdin", "--path", r.Name(path))
	return strings.TrimSpace(id)
}

// IgnoredAmong returns those of the paths that git ignores.
func (r Repo) IgnoredAmong(paths []string) map[string]bool {
	if len(paths) == 0 {
		return nil
	}
	out, _ := r.gitWith(strings.Join(paths, "\x00"), "check-ignore", "-z", "--stdin") // It fails if there are none.
	ignored := map[string]bool{}
	for path := range strings.SplitSeq(out, "\x00") {
		ignored[path] = true
	}
	return ignored
}

// Worktrees lists the tops of all of the repository's working trees, or none if git cannot.
func (r Repo) Worktrees() (roots []string) {
	out, _ := r.Git("worktree", "list", "--porcelain")
	for line := range strings.SplitSeq(out, "\n") {
		if root, ok := strings.CutPrefix(line, "worktree "); ok {
			roots = append(roots, filepath.FromSlash(root))
		}
	}
	return roots
}
