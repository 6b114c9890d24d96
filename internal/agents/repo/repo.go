// Package repo is the one place that starts git. Its questions about a working tree change nothing.
package repo

import (
	"bytes"
	"cmp"
	"errors"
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
	cmd.Dir, cmd.Env = cmp.Or(r.Dir, r.Root), append(os.Environ(), "LC_ALL=C")
	if stdin != "" {
		cmd.Stdin = strings.NewReader(stdin)
	}
	out, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("git %s failed in %s: %s", args[0], cmd.Dir, cmp.Or(string(bytes.TrimSpace(failed.Stderr)), failed.Error()))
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

// A File is a path that is not as it was committed.
type File struct {
	Path string
	Kind Kind
	// Head is its content in HEAD, or "" if git does not track it.
	Head Source
}

// Status lists the files of some kinds that match one of the pathspecs, or all of them.
// A submodule, another repository within this one, or an ignored directory is listed as a whole.
func (r Repo) Status(kinds Kind, pathspecs ...string) (files []File, _ error) {
	args := []string{"status", "--porcelain=v2", "-z", "--no-renames", "--untracked-files=no"}
	if kinds&(Untracked|Ignored) != 0 {
		args = append(args, "--untracked-files=all")
	}
	if kinds&Ignored != 0 {
		args = append(args, "--ignored=matching")
	}
	out, err := r.Git(slices.Concat(args, []string{"--"}, pathspecs)...)
	for entry := range strings.SplitSeq(out, "\x00") {
		if file := r.fileIn(entry); file.Kind&kinds != 0 {
			files = append(files, file)
		}
	}
	return files, err
}

// fileIn reads an entry of `git status --porcelain=v2`. One that is about no file has no Kind.
func (r Repo) fileIn(entry string) (f File) {
	var name string
	switch form, rest, _ := strings.Cut(entry, " "); form {
	case "?":
		f.Kind, name = Untracked, rest
	case "!":
		f.Kind, name = Ignored, rest
	case "1": // XY, submodule, three modes, the ids in HEAD and in the index, name
		if fields := strings.SplitN(rest, " ", 8); len(fields) == 8 {
			f.Kind, f.Head, name = Tracked, Source(fields[5]), fields[7]
			if strings.HasPrefix(fields[0], ".") { // The index is as HEAD.
				f.Kind = Modified
			} else if strings.HasSuffix(fields[0], ".") { // The file is as the index.
				f.Kind = Staged
			}
		}
	case "u": // unmerged: XY, submodule, four modes, three ids, name
		if fields := strings.SplitN(rest, " ", 10); len(fields) == 10 {
			f.Kind, f.Head, name = Tracked, Source("HEAD:"+fields[9]), fields[9]
		}
	}
	f.Path = filepath.Join(r.Root, name)
	return f
}

// Uncommitted is Status for a caller who needs only the paths.
func (r Repo) Uncommitted(kinds Kind, pathspecs ...string) (paths []string, _ error) {
	files, err := r.Status(kinds, pathspecs...)
	for _, file := range files {
		paths = append(paths, file.Path)
	}
	return paths, err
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
func (r Repo) IgnoredAmong(paths []string) map[string]bool { return r.ignored(paths, "check-ignore") }

// ExcludedAmong is IgnoredAmong for a program that ignores tracked files too, and has a file of
// patterns in place of the user's global one.
func (r Repo) ExcludedAmong(paths []string, patterns string) map[string]bool {
	return r.ignored(paths, "-c", "core.excludesFile="+patterns, "check-ignore", "--no-index")
}

func (r Repo) ignored(paths []string, args ...string) map[string]bool {
	if len(paths) == 0 {
		return nil
	}
	out, _ := r.gitWith(strings.Join(paths, "\x00"), append(args, "-z", "--stdin")...) // It fails if there are none.
	ignored := map[string]bool{}
	for path := range strings.SplitSeq(out, "\x00") {
		ignored[path] = true
	}
	return ignored
}

// Worktrees lists the tops of all of the repository's working trees, also of deleted ones. It also
// has a bare repository's own directory.
func (r Repo) Worktrees() (roots []string, _ error) {
	separator := "\x00"
	list, err := r.Git("worktree", "list", "--porcelain", "-z")
	if err != nil { // git before 2.36
		separator = "\n"
		list, err = r.Git("worktree", "list", "--porcelain")
	}
	for field := range strings.SplitSeq(list, separator) {
		if root, ok := strings.CutPrefix(field, "worktree "); ok {
			roots = append(roots, filepath.FromSlash(root))
		}
	}
	return roots, err
}
