// Package storedir finds and creates the directory that holds a project's
// leases and attempts. docs/cli.md gives the rules.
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
	// vacancy is where the repository would keep a store, if Dir stands in for that.
	vacancy string
}

// Locate chooses the store for workdir, and creates nothing. An empty workdir is the
// current directory. Before anything is granted in that store, the caller must also
// ask whether a former one is in use.
func Locate(workdir string) (Choice, error) {
	if dir := os.Getenv(Variable); dir != "" {
		c, err := Named(dir, "")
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
		if store := filepath.Join(dir, nameInTree); isDir(store) && !planted(store, start) {
			return Choice{Dir: store, Rule: ByNearest, Former: formerStores(store, start, dir), start: start, top: dir}, nil
		}
	}
	return Choice{Dir: filepath.Join(start, nameInTree), Rule: ByDefault, start: start, top: start}, nil
}

func searchGit(start string, repo repository) (Choice, error) {
	own := filepath.Join(repo.gitDir, nameInGit)
	c := Choice{Dir: own, Rule: ByGit, start: start, top: repo.tree}
	c.Former = formerStores(own, start, repo.tree)
	if main := repo.mainTree(); main != repo.tree {
		c.Former = distinct(own, append(c.Former, formerStores(own, main, main)...))
	}
	if target, err := os.Readlink(own); err == nil && isStoreName(target) {
		return c.throughLink(repo)
	}
	if !isMissing(own) {
		return c, nil
	}
	if repo.stray && len(c.Former) == 0 {
		c.Former = formerStores(own, start, filepath.VolumeName(start)+string(filepath.Separator))
	}
	if len(c.Former) > 0 {
		c.Dir, c.Former, c.Rule = c.Former[0], c.Former[1:], ByEarlier
		if !repo.stray {
			c.vacancy = own
		}
	}
	return c, nil
}

// throughLink follows the link that Remember left in the repository. A store that
// `git clean` took from the working tree is simply made again. One that lay outside
// may only be out of sight, as from a container.
func (c Choice) throughLink(repo repository) (Choice, error) {
	store, err := realpath.Of(c.Dir)
	if err != nil {
		return Choice{}, err
	}
	if isMissing(store) && (filepath.Base(store) != nameInTree || !within(repo.mainTree(), store)) {
		return Choice{}, fmt.Errorf("%s leads to %s, which is not there; put that store back, or remove the link if nothing uses it", c.Dir, store)
	}
	c.Dir, c.Rule = store, ByEarlier
	return c, nil
}

func isStoreName(path string) bool {
	return filepath.Base(path) == nameInTree || filepath.Base(path) == nameInGit
}
