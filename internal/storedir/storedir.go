// Package storedir finds and creates the directory that holds a project's leases and attempts.
//
// The command, the MCP server, the hooks and both libraries get their store from [Open], so they
// all agree on which one it is. The methods of the [Choice] then say whether work may begin there.
package storedir

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// Variable is the environment variable that names the store.
const Variable = "FENCEPOST_STORE"

const (
	nameInGit  = "fencepost"
	nameInTree = ".fencepost"
)

// A Rule says why a store was chosen.
type Rule string

// The rules, in the order in which they are tried.
const (
	ByFlag     Rule = "flag"        // the caller named it
	ByVariable Rule = "environment" // Variable names it
	ByGit      Rule = "git"         // it is in git's common directory
	ByEarlier  Rule = "earlier"     // it was in use before the repository appeared
	ByNearest  Rule = "nearest"     // it is the nearest .fencepost
	ByDefault  Rule = "default"     // there is none yet, so it would be made here
)

// A Choice is the store for a working directory.
type Choice struct {
	// Dir is absolute, and need not exist.
	Dir  string
	Rule Rule
	// Former lists the other stores that have served the same directory, nearest
	// first. A job or a lease from that time may still be in one.
	Former []string

	// start is where the search began, and top the directory whose .git or .fencepost
	// ended it. Both are empty for a store that was named.
	start, top string
	// linkPath is set if Dir was in use before the repository appeared. It is the path at which the
	// repository would otherwise keep its store.
	linkPath string
	// repo is set if the rule is ByGit. linked says that the store's entry in the git directory is
	// a symbolic link.
	repo   repository
	linked bool

	hasLeases func(store string) bool
}

// Dirs returns the chosen store, and then the former ones.
func (c Choice) Dirs() []string { return append([]string{c.Dir}, c.Former...) }

// Options say which store to open.
type Options struct {
	// Path is the store as a user wrote it. If it is empty, the store is the one that
	// [Variable] names, or else the one that a search from Workdir finds.
	Path string
	// Named says that the caller meant to give a Path, so an empty one is refused.
	Named bool
	// Workdir is where a relative Path or the search starts. Empty means the current directory.
	Workdir string
	// KeepLinks leaves the symbolic links in the result's paths. It is for a caller that keeps
	// the path for long, and must follow a link that is pointed elsewhere meanwhile.
	KeepLinks bool
	// HasLeases reports whether a store may have a lease or a waiter, and says yes if it cannot
	// tell. A caller that takes no leases leaves it nil.
	HasLeases func(store string) bool
}

// Open chooses a store, and creates nothing. A path that cannot be a store is refused with
// [ErrBadPath]. Before work begins in the store, the caller must pass [Choice.BeginClaim],
// [Choice.BeginRun] or [Choice.CheckIdle].
func Open(opts Options) (c Choice, err error) {
	if opts.Named || opts.Path != "" {
		c, err = named(opts.Path, opts.Workdir)
	} else {
		c, err = locate(opts.Workdir)
	}
	if err == nil && !opts.KeepLinks {
		err = c.resolveLinks()
	}
	if err != nil {
		return Choice{}, err
	}
	c.hasLeases = opts.HasLeases
	return c, nil
}

// resolveLinks gives each store one spelling, by which callers can tell stores apart.
func (c *Choice) resolveLinks() error {
	var paths []*string
	// The search has resolved git's directory already. Skipping it saves time in every call of an agent's hook.
	if c.Rule != ByGit || c.linked {
		paths = append(paths, &c.Dir)
	}
	for i := range c.Former {
		paths = append(paths, &c.Former[i])
	}
	for _, path := range paths {
		resolved, err := realpath.Of(*path)
		if err != nil {
			return fmt.Errorf("resolve %q: %w", *path, err)
		}
		*path = resolved
	}
	return nil
}

// locate chooses the store of a caller who names none.
func locate(workdir string) (Choice, error) {
	if dir := os.Getenv(Variable); dir != "" {
		c, err := named(dir, "")
		if err != nil {
			return Choice{}, fmt.Errorf("%s: %w", Variable, err)
		}
		c.Rule = ByVariable
		return c, nil
	}
	c, err := search(workdir)
	if err != nil {
		return Choice{}, fmt.Errorf("find the store: %w", err)
	}
	return c, nil
}

func search(workdir string) (Choice, error) {
	workdir, err := realpath.ExpandHome(workdir)
	if err != nil {
		return Choice{}, err
	}
	start, err := physical(workdir)
	if err != nil {
		return Choice{}, err
	}
	repo, err := findRepository(start)
	switch {
	case err != nil:
		return Choice{}, err
	case repo.gitDir != "":
		return searchGit(start, repo)
	}
	for dir := range upward(start) {
		if store := filepath.Join(dir, nameInTree); isDir(store) && !isUntrusted(store, start) {
			return Choice{Dir: store, Rule: ByNearest, Former: formerStores(store, start, dir), start: start, top: dir}, nil
		}
	}
	return Choice{Dir: filepath.Join(start, nameInTree), Rule: ByDefault, start: start, top: start}, nil
}

func searchGit(start string, repo repository) (Choice, error) {
	own := filepath.Join(repo.gitDir, nameInGit)
	c := Choice{Dir: own, Rule: ByGit, start: start, top: repo.tree, repo: repo}
	c.Former = formerStores(own, start, repo.tree)
	if main := repo.mainTree(); main != repo.tree {
		c.Former = distinct(own, append(c.Former, formerStores(own, main, main)...))
	}
	target, err := os.Readlink(own)
	if c.linked = err == nil; c.linked && isStoreName(target) {
		return c.throughLink(repo)
	}
	if !IsMissing(own) {
		return c, nil
	}
	if repo.stray && len(c.Former) == 0 {
		c.Former = formerStores(own, start, filepath.VolumeName(start)+string(filepath.Separator))
	}
	if len(c.Former) > 0 {
		c.Dir, c.Former, c.Rule = c.Former[0], c.Former[1:], ByEarlier
		if !repo.stray {
			c.linkPath = own
		}
	}
	return c, nil
}

// throughLink follows the link that remember left in the repository. If the store is missing and
// lay in the working tree, `git clean` took it, and it is simply made again. If it lay outside, it
// may only be hidden from this process, as in a container, and that is an error.
func (c Choice) throughLink(repo repository) (Choice, error) {
	store, err := realpath.Of(c.Dir)
	if err != nil {
		return Choice{}, err
	}
	if IsMissing(store) && (filepath.Base(store) != nameInTree || !realpath.Within(repo.mainTree(), store)) {
		return Choice{}, fmt.Errorf("%s leads to %s, which is not there; put that store back, or remove the link if nothing uses it", c.Dir, store)
	}
	c.Dir, c.Rule = store, ByEarlier
	return c, nil
}

func isStoreName(path string) bool {
	return filepath.Base(path) == nameInTree || filepath.Base(path) == nameInGit
}
