package storedir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A repository is the git project around a directory.
type repository struct {
	// gitDir is shared by every worktree and submodule, or is "" outside git.
	gitDir string
	// tree is the directory whose .git led there.
	tree string
	// stray marks a .git directory with no HEAD, which git itself rejects.
	stray bool
}

// mainTree returns the working tree that the worktrees and submodules belong to.
func (r repository) mainTree() string {
	if filepath.Base(r.gitDir) == ".git" {
		return filepath.Dir(r.gitDir)
	}
	return r.tree
}

func findRepository(start string) (repo repository, err error) {
	var stray repository
	for dir := range upward(start) {
		// A submodule can keep its own .git directory. Only .gitmodules tells it
		// from an unrelated repository nested in this one.
		if repo.gitDir != "" && !listsSubmodule(dir, repo.tree) {
			continue
		}
		found, err := gitDirOf(dir, start)
		switch {
		case err != nil:
			return repository{}, err
		case found == "":
		case IsMissing(filepath.Join(found, "HEAD")) && isDir(filepath.Join(dir, ".git")):
			stray = cmp.Or(stray, repository{found, dir, true}) // git looks past it, to a repository above
		default:
			repo = repository{gitDir: found, tree: dir}
		}
	}
	repo = cmp.Or(repo, stray)
	if repo.gitDir != "" {
		repo.gitDir, err = outermost(repo.gitDir)
	}
	return repo, err
}

// gitDirOf returns the git directory of the working tree or bare repository at dir, or "".
// start is where the search began.
func gitDirOf(dir, start string) (string, error) {
	dotGit := filepath.Join(dir, ".git")
	if isUntrusted(dotGit, start) {
		return "", nil
	}
	info, err := os.Stat(dotGit)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if isGitDir(dir) && !isUntrusted(filepath.Join(dir, "HEAD"), start) {
			return dir, nil
		}
		return "", nil
	case err != nil:
		return "", err
	case info.IsDir():
		return realpath.Of(dotGit) // unlike filepath.EvalSymlinks, it follows a junction
	}
	return follow(dotGit, "gitdir: ")
}

// outermost climbs from a worktree's git directory to the common one, and from
// a submodule's, which lies under modules/, to its superproject's.
func outermost(gitDir string) (string, error) {
	if pointer := filepath.Join(gitDir, "commondir"); isFile(pointer) {
		var err error
		if gitDir, err = follow(pointer, ""); err != nil {
			return "", err
		}
	}
	for dir := range upward(gitDir) {
		parent := filepath.Dir(dir)
		if name := filepath.Base(dir); (name == "modules" || name == "worktrees") && hasHead(parent) {
			gitDir = parent
		}
	}
	return gitDir, nil
}

// follow reads a file in which git names a directory. A broken one is an error, since falling back
// on another store would let two workers hold one resource.
func follow(file, prefix string) (string, error) {
	if !isFile(file) {
		return "", fmt.Errorf("%s is not a regular file", file)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return "", err
	}
	dir, ok := strings.CutPrefix(strings.TrimRight(string(data), "\r\n"), prefix)
	if !ok || dir == "" {
		return "", fmt.Errorf("%s does not name a git directory; repair it or set %s", file, Variable)
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(filepath.Dir(file), dir)
	}
	if dir, err = physical(dir); err != nil {
		return "", fmt.Errorf("%s names a git directory that is not there (%w); repair it or set %s", file, err, Variable)
	}
	return dir, nil
}

func listsSubmodule(dir, tree string) bool {
	file := filepath.Join(dir, ".gitmodules")
	if !isFile(file) || isUntrusted(file, tree) {
		return false
	}
	data, _ := os.ReadFile(file)
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(line, "=")
		if strings.TrimSpace(key) == "path" && filepath.Join(dir, strings.Trim(value, " \t\r\n\"")) == tree {
			return true
		}
	}
	return false
}

// InGitDir reports whether path lies in the git directory that holds store. It is for a git
// directory with another name than .git, such as a bare repository; the caller checks for .git
// itself. A worktree kept inside a bare repository does not count. Both paths must be absolute and
// free of links.
func InGitDir(store, path string) bool {
	gitDir := filepath.Dir(store)
	if filepath.Base(store) != nameInGit || filepath.Base(gitDir) == ".git" || !isGitDir(gitDir) {
		return false
	}
	want, err := os.Stat(gitDir)
	if err != nil {
		return false
	}
	for dir := range upward(filepath.Dir(path)) {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, want) {
			return true
		}
		if isFile(filepath.Join(dir, ".git")) {
			break
		}
	}
	return false
}

func isGitDir(dir string) bool {
	return hasHead(dir) && isDir(filepath.Join(dir, "objects")) && isDir(filepath.Join(dir, "refs"))
}

func hasHead(dir string) bool { return isFile(filepath.Join(dir, "HEAD")) }

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// A Worktree is one of a repository's working trees, with its submodules.
type Worktree struct {
	// Root is its top directory, and Main that of the repository's first working tree.
	// Both are "" outside git.
	Root, Main string
}

// WorktreeOf returns the working tree around dir, which exists and is free of links.
func WorktreeOf(dir string) Worktree {
	repo, err := findRepository(dir)
	if err != nil || repo.gitDir == "" {
		return Worktree{}
	}
	return Worktree{repo.tree, repo.mainTree()}
}

// Worktree is like WorktreeOf, for the directory that c was chosen for. It reuses the search that
// found the store, where it can.
func (c Choice) Worktree(dir string) Worktree {
	if c.Rule != ByGit {
		return WorktreeOf(dir)
	}
	return Worktree{c.top, c.repo.mainTree()}
}

// IsNested reports whether w lies inside the main working tree.
func (w Worktree) IsNested() bool { return w.Root != w.Main && realpath.Within(w.Main, w.Root) }
