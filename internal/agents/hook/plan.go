package hook

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A plan is what a command is about to do, with the files that it puts at risk.
type plan struct {
	shellEffects
	git []*gitReach
	// required are the uncommitted files that it would discard: it is refused unless they are saved.
	// optional are the other files that it may change.
	required, optional []string
	// err says why required may be incomplete.
	err error
}

// maxDiscarded bounds the files that are saved for one command.
const maxDiscarded = 20000

// plan reads the call's command. From here until its files are saved, a failure refuses a command
// that discards changes.
func (c *call) plan() *plan {
	effects, err := c.effects()
	if err != nil && strings.Contains(c.Command, "git") {
		c.warnIf(fmt.Errorf("not all of this command was checked against claims: %w", err))
	}
	p := &plan{shellEffects: effects}
	p.Override = p.Override || claims.IsOverridden()
	strict := !p.Override && !c.WarnOnly
	for _, effect := range p.Git {
		for _, git := range reachesOf(effect) {
			p.git = append(p.git, git)
			if git.Discards {
				c.waiting()
				c.unsaved.Store(strict)
				p.err = cmp.Or(p.err, git.ask())
				p.required = append(p.required, git.discarded...)
			}
		}
	}
	if slices.ContainsFunc(p.Changes, func(change pathChange) bool { return change.Deletes }) {
		c.waiting()
		c.unsaved.Store(strict)
	}
	p.addChanges(cmp.Or(c.Project, c.Dir))
	slices.Sort(p.required)
	p.required = slices.Compact(p.required)
	c.unsaved.Store(strict && (len(p.required) > 0 || p.err != nil))
	return p
}

// addChanges adds the files that a command changes by other programs than git. In a directory, those
// are the uncommitted ones.
func (p *plan) addChanges(project string) {
	type group struct {
		tree    repo.Repo
		deletes bool
	}
	groups := map[group][]string{}
	for _, change := range p.Changes {
		path, err := realpath.Of(change.Path)
		info, statErr := os.Stat(path)
		if err != nil || statErr != nil {
			continue
		}
		tree := repo.Around(path)
		switch {
		case !info.IsDir():
			p.optional = append(p.optional, path)
		case tree.Root == "" && realpath.Within(project, path):
			p.optional = append(p.optional, filesBeneath(path)...)
		}
		if g := (group{tree, change.Deletes}); tree.Root != "" && (info.IsDir() || change.Deletes) {
			groups[g] = append(groups[g], ":(literal)"+tree.Name(path))
		}
	}
	for g, pathspecs := range groups {
		if len(pathspecs) > maxPaths {
			pathspecs, g.deletes = nil, false
		}
		// If git cannot read the repository, the files that are named are still saved.
		uncommitted, _ := g.tree.Uncommitted(repo.Tracked|repo.Untracked, pathspecs...)
		if g.deletes {
			p.required = append(p.required, expand(uncommitted)...)
		} else {
			p.optional = append(p.optional, expand(uncommitted)...)
		}
		// An ignored directory can be made again. An ignored file, such as .env, often cannot.
		ignored, _ := g.tree.Uncommitted(repo.Ignored, pathspecs...)
		for _, path := range ignored {
			if isCheckout := repo.Around(path).Root == path; isCheckout || !isDir(path) {
				p.optional = append(p.optional, expand([]string{path})...)
			}
		}
	}
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// expand puts their files in the place of directories.
func expand(paths []string) (files []string) {
	for _, path := range paths {
		if isDir(path) {
			files = append(files, filesBeneath(path)...)
		} else {
			files = append(files, path)
		}
	}
	return files
}

// filesBeneath lists a directory's files, but of another working tree in it only the uncommitted ones.
// It stops once they are too many.
func filesBeneath(dir string) (files []string) {
	// A directory that cannot be read cannot be emptied either.
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case len(files) > maxDiscarded:
			return fs.SkipAll
		case err != nil:
		case !entry.IsDir():
			files = append(files, path)
		case entry.Name() == ".git" || entry.Name() == ".fencepost":
			return fs.SkipDir
		case repo.Around(path).Root == path:
			if uncommitted, err := (repo.Repo{Root: path}).Uncommitted(repo.Tracked | repo.Untracked); err == nil {
				files = append(files, expand(uncommitted)...)
				return fs.SkipDir
			}
		}
		return nil
	})
	return files
}

// A gitReach is a git command in one working tree.
type gitReach struct {
	gitEffect
	tree repo.Repo

	// ask sets these. touched are the paths that it would change or take in, and discarded the
	// uncommitted files among them.
	asked              bool
	touched, discarded []string
	err                error
}

// reachesOf returns a command in each working tree that it may run in.
func reachesOf(effect gitEffect) (reaches []*gitReach) {
	dir, err := realpath.Of(effect.Dir)
	if err != nil {
		return nil // Nor can the shell go there.
	}
	tree := repo.Around(dir)
	if tree.Dir = nearestDir(dir); tree.Root == "" {
		return nil
	}
	if effect.Anywhere {
		tree.Dir = tree.Root
		for _, root := range tree.Worktrees() {
			if root != tree.Root && isDir(root) {
				elsewhere := effect
				elsewhere.Guess = true
				reaches = append(reaches, &gitReach{gitEffect: elsewhere, tree: repo.Repo{Root: root, Dir: root}})
			}
		}
	}
	return append(reaches, &gitReach{gitEffect: effect, tree: tree})
}

// ask finds out from git, once, which files the command reaches.
func (g *gitReach) ask() error {
	if g.asked {
		return g.err
	}
	g.asked = true
	if g.MayBeTarget {
		if g.commit(g.Pathspecs[0]) != "" {
			g.Target, g.Pathspecs = g.Pathspecs[0], g.Pathspecs[1:]
		}
		g.Kinds |= when(len(g.Pathspecs) > 0, repo.Modified|when(g.Target != "", repo.Staged))
	}
	switch {
	case g.Verb == "clean":
		g.touched, g.err = g.tree.Cleaned(slices.Concat(g.Flags, []string{"--"}, g.Pathspecs)...)
	case g.Kinds != 0:
		g.touched, g.err = g.tree.Uncommitted(g.Kinds, g.Pathspecs...)
	}
	if g.discarded = slices.DeleteFunc(slices.Clone(g.touched), isDir); g.Beneath {
		g.discarded = expand(g.touched)
	}
	if target := g.commit(g.Target); target != "" {
		g.addTarget(target)
	}
	return g.err
}

// addTarget adds the files that differ in the commit that the command goes to. An untracked or ignored
// file is overwritten if that commit has one of its name.
func (g *gitReach) addTarget(target string) {
	compared := slices.Concat([]string{"HEAD", target, "--"}, g.Pathspecs)
	// Without a first commit these fail, and git has nothing to go back to.
	differing, _ := g.tree.Differing(compared...)
	arriving, _ := g.tree.Differing(append([]string{"--diff-filter=A"}, compared...)...)
	g.touched, g.discarded = append(g.touched, differing...), append(g.discarded, expand(arriving)...)
	if g.Kinds&repo.Modified == 0 && len(differing) > 0 {
		changed, _ := g.tree.Uncommitted(repo.Tracked, g.Pathspecs...)
		g.discarded = append(g.discarded, slices.DeleteFunc(changed, func(path string) bool { return !slices.Contains(differing, path) })...)
	}
}

// commit returns the commit that git would take a name for, or "". That may be a remote's branch.
func (g *gitReach) commit(name string) string {
	if name == "-" {
		name = "@{-1}"
	} else if !isPath(name) {
		return ""
	}
	id, err := g.tree.Git("rev-parse", "--quiet", "--verify", name+"^{commit}")
	if err != nil && !strings.ContainsAny(name, "*?[") {
		id, _ = g.tree.Git("for-each-ref", "--count=1", "--format=%(objectname)", "refs/remotes/*/"+name)
	}
	return strings.TrimSpace(id)
}
