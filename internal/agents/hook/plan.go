package hook

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A plan is what a command is about to do, with the files that it puts at risk.
type plan struct {
	shellEffects
	git []*gitReach
	// discards says that it deletes files or discards changes, so that it is refused if the store fails.
	discards bool
	// reached are the uncommitted files that it would discard: it is refused unless each is saved.
	// suspected are those that it may discard, and changed the other files that it may replace.
	reached, suspected, changed []string
	// inGit are uncommitted contents that only git's index or a stash has.
	inGit []versions.Content
	// doomed are the directories that it would delete, with any store in them.
	doomed []string
	// err says why these lists may be incomplete.
	err error
}

// maxDiscarded bounds the files that are saved for one command, and maxOutsideGit those of a directory
// that is no repository, where nothing says which of them matter.
const (
	maxDiscarded  = 20000
	maxOutsideGit = 2000
)

// plan reads the call's command. From here until its files are saved, a failure refuses a command
// that discards changes.
func (c *call) plan() *plan {
	effects, err := readShell(c.Command, c.commandDir())
	if err != nil && strings.Contains(c.Command, "git") {
		c.warnIf(fmt.Errorf("not all of this command was checked against claims: %w", err))
	}
	p := &plan{shellEffects: effects}
	p.Override = p.Override || claims.IsOverridden()
	p.discards = len(p.DeletesUnknown) > 0 || slices.ContainsFunc(p.Git, func(git gitEffect) bool { return git.Discards }) ||
		slices.ContainsFunc(p.Changes, func(change pathChange) bool { return change.Deletes })
	if p.discards {
		c.waiting() // It has no holder to wait for, and may need that time for many files.
		c.unsaved.Store(!p.Override && !c.WarnOnly)
	}
	for _, effect := range p.Git {
		p.addGit(effect)
	}
	project := nearestDir(cmp.Or(c.Project, c.Dir))
	p.addChanges(project)
	for _, dir := range p.DeletesUnknown {
		p.suspect(nearestDir(dir), project, true)
	}
	if len(p.reached)+len(p.suspected)+len(p.changed)+len(p.inGit) == 0 && p.err == nil {
		c.unsaved.Store(false)
	}
	return p
}

func (p *plan) addGit(effect gitEffect) {
	dir, err := realpath.Of(effect.Dir)
	git := &gitReach{gitEffect: effect, tree: repo.Around(dir)}
	if err != nil || git.tree.Root == "" {
		return // Nor will git run there.
	}
	git.tree.Dir = nearestDir(dir)
	if git.Merges {
		p.changed = append(p.changed, ignoredSettings(git.tree)...)
	}
	if p.git = append(p.git, git); !git.Discards {
		return
	}
	p.err = cmp.Or(p.err, git.ask())
	if git.Guess {
		p.suspected = append(p.suspected, git.discarded...)
	} else {
		p.reached = append(p.reached, git.discarded...)
	}
	if git.Unsure {
		p.suspect(git.tree.Root, "", git.Anywhere)
	}
	if git.Verb == "clean" {
		p.doomed = append(p.doomed, git.touched...)
	} else if git.Kinds != 0 {
		// git's settings may send it into submodules, and it does not list a file that it was told to assume unchanged.
		p.suspected = append(p.suspected, expand(slices.Concat(git.withoutGenerated(git.touched[:git.listed]), git.tree.AssumedUnchanged()))...)
	}
	p.addCopies(git)
}

// addCopies adds what a git command discards of the index, or of the stashes.
func (p *plan) addCopies(git *gitReach) {
	var copies []repo.Copy
	if git.Stash != "" {
		copies = git.tree.Stashed(git.Stash)
	}
	if git.Kinds&repo.Staged != 0 || git.Unsure {
		copies = append(copies, git.tree.OnlyStaged()...)
	}
	var sources []repo.Source
	for _, copied := range copies {
		sources = append(sources, copied.Source)
	}
	contents := git.tree.Contents(sources, versions.MaxFile)
	for _, copied := range copies {
		if content, ok := contents[copied.Source]; ok {
			p.inGit = append(p.inGit, versions.Content{Path: copied.Path, Bytes: content})
		}
	}
}

// suspect adds all uncommitted files of the working tree around dir, or of all of the repository's.
// Outside git it adds the files of the agent's project.
func (p *plan) suspect(dir, project string, everywhere bool) {
	tree := repo.Around(dir)
	if tree.Root == "" {
		if realpath.Within(project, dir) {
			p.suspected = append(p.suspected, filesBeneath(project, maxOutsideGit)...)
		}
		return
	}
	roots := []string{tree.Root}
	if everywhere {
		all, _ := tree.Worktrees() // If git cannot list them, only this one is known.
		roots = append(roots, slices.DeleteFunc(all, func(root string) bool { return root == tree.Root })...)
	}
	for _, root := range roots {
		uncommitted, _ := repo.Repo{Root: root}.Uncommitted(repo.Tracked | repo.Untracked) // A working tree may be gone.
		p.suspected = append(p.suspected, expand(uncommitted)...)
		p.changed = append(p.changed, ignoredSettings(repo.Repo{Root: root})...)
	}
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
		case tree.Root == "" && change.Deletes && realpath.Within(project, path):
			p.suspected = append(p.suspected, filesBeneath(path, maxOutsideGit)...)
		case !info.IsDir():
			p.changed = append(p.changed, path)
		}
		if info.IsDir() && change.Deletes {
			p.doomed = append(p.doomed, path)
		}
		if g := (group{tree, change.Deletes}); tree.Root != "" && (info.IsDir() || change.Deletes) {
			groups[g] = append(groups[g], ":(literal)"+tree.Name(path))
		}
	}
	for g, all := range groups {
		for pathspecs := range slices.Chunk(all, maxPaths) {
			// If git cannot read the repository, the files that are named are still saved.
			uncommitted, _ := g.tree.Uncommitted(repo.Tracked|repo.Untracked, pathspecs...)
			if g.deletes {
				p.reached = append(p.reached, expand(uncommitted)...)
			} else {
				p.changed = append(p.changed, expand(uncommitted)...)
			}
			p.changed = append(p.changed, ignoredFiles(g.tree, pathspecs...)...)
		}
	}
}
