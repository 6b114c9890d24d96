package setup

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A Project is a repository with its worktrees, or a directory outside git. Its paths
// are absolute and free of links.
type Project struct {
	// Root is the top of the working tree in which the search began.
	Root string

	// trees are Root, and then the repository's other working trees.
	trees []string
	// gitDir is shared by the trees, or is "" outside git.
	gitDir string
	// home is the user's home directory, or "" if that is unknown.
	home string
	// launcher says how the agents are to find Fencepost.
	launcher launcher
	// hasConfigHooks says that git can take a hook from its config.
	hasConfigHooks bool
}

// Find returns the project around dir. It asks git, whose settings say where hooks are.
func Find(dir string) (*Project, error) {
	root, err := realpath.Of(dir)
	if err != nil {
		return nil, err
	}
	p := &Project{Root: root}
	if home, err := os.UserHomeDir(); err == nil {
		p.home, _ = realpath.Of(home)
	}
	top, err := gitPath(root, "--show-toplevel")
	switch {
	case err == nil:
		p.Root = top
		p.launcher, p.hasConfigHooks = p.findLauncher(root), gitHasConfigHooks()
		return p, p.findTrees()
	case errors.Is(err, exec.ErrNotFound), strings.Contains(err.Error(), "not a git repository (or any"):
		p.trees, p.launcher = []string{root}, p.findLauncher(root)
		return p, nil
	}
	return nil, err
}

func (p *Project) findTrees() (err error) {
	p.gitDir, err = gitPath(p.Root, "--git-common-dir")
	if err != nil {
		return err
	}
	roots, err := repo.Repo{Root: p.Root}.Worktrees()
	p.trees = []string{p.Root}
	for _, path := range roots {
		if tree, err := realpath.Of(path); err == nil && exists(filepath.Join(tree, ".git")) && !slices.Contains(p.trees, tree) {
			p.trees = append(p.trees, tree)
		}
	}
	return err
}

// IsHome reports whether the project is the user's home directory, which cannot be set up.
func (p *Project) IsHome() bool { return p.Root == p.home }

// contains reports whether path, which has no links in it, belongs to the project.
func (p *Project) contains(path string) bool {
	return slices.ContainsFunc(p.trees, func(tree string) bool { return realpath.Within(tree, path) }) ||
		p.gitDir != "" && realpath.Within(p.gitDir, path)
}

// gitPath returns the path that `git rev-parse` prints for args.
func gitPath(dir string, args ...string) (string, error) {
	path, err := git(dir, append([]string{"rev-parse"}, args...)...)
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return realpath.Of(path)
}

func git(dir string, args ...string) (string, error) {
	out, err := repo.Repo{Dir: dir}.Git(args...)
	return strings.TrimSuffix(out, "\n"), err
}
