package hook

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/repo"
)

// A gitReach is a git command in one working tree.
type gitReach struct {
	gitEffect
	tree repo.Repo

	// ask sets these. touched are the paths that it would change or take in, and discarded the
	// uncommitted files among them. The first listed of touched are those that git lists as uncommitted.
	asked              bool
	touched, discarded []string
	listed             int
	err                error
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
	g.listed = len(g.touched)
	if g.discarded = slices.DeleteFunc(slices.Clone(g.touched), isDir); g.Beneath {
		g.discarded = expand(g.withoutGenerated(g.touched))
	}
	if target := g.commit(g.Target); target != "" {
		g.addTarget(target)
	}
	return g.err
}

// withoutGenerated leaves out the ignored directories that a tool must have filled: node_modules, and any
// with more files than a person would write.
func (g *gitReach) withoutGenerated(paths []string) []string {
	ignored := g.tree.IgnoredAmong(slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !isDir(path) }))
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return ignored[path] && (filepath.Base(path) == "node_modules" || len(filesBeneath(path, maxOutsideGit)) > maxOutsideGit)
	})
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
		slices.Sort(differing)
		for _, path := range changed {
			if _, differs := slices.BinarySearch(differing, path); differs {
				g.discarded = append(g.discarded, path)
			}
		}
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
