package hook

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/storedir"
)

// maxWatched bounds the files that are looked at around each command.
const maxWatched = 2000

func (c *call) effects() (shellEffects, error) {
	return readShell(c.Command, absolute(c.Dir, cmp.Or(c.CommandDir, ".")))
}

func (c *call) beforeCommand() error {
	effects, err := c.effects()
	if err != nil && strings.Contains(c.Command, "git") {
		c.warnIf(fmt.Errorf("not all of this command was checked against claims: %w", err))
	}
	var failure error
	for _, cmd := range effects.Git {
		clauses, err := c.workInReach(cmd)
		failure = cmp.Or(failure, err)
		harm := "take in"
		if cmd.Discards {
			harm = "discard or disturb"
		}
		if len(clauses) > 0 && c.refuse(fmt.Sprintf("`git %s` would %s the work of others in this worktree: %s", cmd.Verb, harm, join(clauses)), gitAdvice) {
			return nil
		}
	}
	held := c.heldChanges(slices.Concat(effects.Changes, c.removedWorktrees(effects.Removals)))
	if len(held) > 0 && c.refuse("this command would change, move or remove another's file: "+join(held), "Nothing was run. "+heldAdvice) {
		return nil
	}
	if unread := c.overwritten(effects.Changes); len(unread) > 0 && c.refuse(join(unread), staleAdvice) {
		return nil
	}
	return cmp.Or(failure, c.watch(effects))
}

// removedWorktrees returns the working trees that `git worktree remove` would delete. Like git, it
// matches a name against the ends of their paths.
func (c *call) removedWorktrees(removals []worktreeRemoval) (changes []pathChange) {
	for _, removal := range removals {
		// If git cannot list them, it removes none either.
		list, _ := (&repository{ctx: c.ctx, root: removal.Dir}).git("worktree", "list", "--porcelain")
		for line := range strings.SplitSeq(list, "\n") {
			if path, ok := strings.CutPrefix(line, "worktree "); ok && strings.HasSuffix(path, "/"+removal.Name) {
				changes = append(changes, pathChange{Path: path, Beneath: true})
			}
		}
	}
	return changes
}

// heldChanges describes the claims of others on the paths that a command plainly changes.
func (c *call) heldChanges(changes []pathChange) (clauses []string) {
	for _, change := range changes {
		f, err := c.locate(change.Path)
		if err != nil {
			continue // The command will say what is wrong with the path.
		}
		leases, err := f.store.live()
		if f.store != c.home { // a failure of the home store is reported by watch
			c.warnIf(err)
		}
		for _, l := range leases {
			for held := range filesOf(&l) {
				reaches := rules.Covers(held, f.key) || change.Beneath && rules.Covers(f.key, held)
				if reaches && !isOwn(&l, c.self.ID()) && !c.ignores(&l, held, f.tree) {
					clauses = append(clauses, heldBy(held.Label, &l))
					break
				}
			}
		}
	}
	slices.Sort(clauses)
	return slices.Compact(clauses)
}

// workInReach describes the claims and the uncommitted edits of others that a git command would
// touch.
func (c *call) workInReach(cmd gitEffect) (clauses []string, err error) {
	dir, err := resolve.Path(cmd.Dir)
	if err != nil {
		return nil, err
	}
	tree := storedir.WorktreeOf(nearestDir(dir.Label))
	if tree.Root == "" {
		return nil, nil
	}
	s, err := c.storeFor(tree.Root)
	if err != nil {
		return nil, err
	}
	if len(cmd.Paths) == 0 {
		cmd.Paths = []string{tree.Root}
	}
	reach := keysOf(cmd.Paths)
	reaches := func(key rules.Key) bool {
		if !slices.ContainsFunc(reach, func(r rules.Key) bool { return rules.Overlaps(r, key) }) {
			return false
		}
		// git does not go into a working tree that lies within its own, unless it is forced to.
		return cmd.Nested || rules.Covers(key, rules.FileKey(tree.Root, key.Folded)) || storedir.WorktreeOf(nearestDir(key.Label)).Root == tree.Root
	}
	leases, err := s.live()
	for _, l := range leases {
		if isOwn(&l, c.self.ID()) || l.Shared && !cmd.Discards {
			continue
		}
		for key := range filesOf(&l) {
			if !c.ignores(&l, key, tree) && reaches(key) {
				clauses = append(clauses, heldBy(key.Label, &l))
				break // One file of each lease is enough for the message.
			}
		}
		if len(clauses) > mostListed {
			break
		}
	}
	if len(clauses) > 0 {
		return clauses, nil
	}
	clauses, gitErr := c.uncommitted(s, tree, cmd, func(key rules.Key) bool {
		// Let a command stage or commit a file that it names, even if another has edited it too.
		// Otherwise neither of two agents could commit a file that both have edited.
		isNamed := slices.ContainsFunc(reach, func(r rules.Key) bool { return r.Name == key.Name })
		return reaches(key) && (cmd.Discards || !isNamed)
	})
	return clauses, cmp.Or(err, gitErr)
}

// uncommitted describes the edits of other living conversations that git does not have yet. An
// untracked file that only a shell command wrote may be a log, so it counts only if cmd touches
// untracked files.
func (c *call) uncommitted(s *store, tree storedir.Worktree, cmd gitEffect, reaches func(rules.Key) bool) (clauses []string, err error) {
	repo := repository{ctx: c.ctx, root: tree.Root}
	for _, e := range s.register.All() {
		if e.ID() == c.self.ID() {
			continue
		}
		for _, edit := range e.Edited() {
			if key, err := resolve.Path(edit.Path); err != nil || !reaches(key) {
				continue
			}
			pending, err := repo.isUncommitted(edit)
			if err != nil {
				return clauses, err
			} else if pending && (cmd.Untracked || !edit.ByCommand || !repo.isUntracked(edit.Path)) {
				clauses = append(clauses, fmt.Sprintf("%s has an uncommitted edit by %s", quote(edit.Path), quote(e.Owner())))
			}
		}
	}
	return clauses, nil
}

// watch records the versions of some files before a command runs, so that afterCommand can see
// which have changed. They are the files that the command plainly changes or prints, all claimed
// files, and the files that it names in claimed directories.
func (c *call) watch(effects shellEffects) error {
	leases, err := c.home.live()
	if err != nil || len(leases)+len(effects.Changes)+len(effects.Shown) == 0 {
		return err
	}
	versions := map[string]string{}
	for _, key := range slices.Concat(changedKeys(effects), keysOf(effects.Shown)) {
		versions[key.Label] = versionOf(key.Label)
	}
	named := keysOf(effects.Named)
newestFirst:
	for _, l := range slices.Backward(leases) {
		for held := range filesOf(&l) {
			versions[held.Label] = versionOf(held.Label)
			for _, key := range named {
				if rules.Covers(held, key) {
					versions[key.Label] = versionOf(key.Label)
				}
			}
			if len(versions) >= maxWatched {
				break newestFirst
			}
		}
	}
	return c.entry(c.home).BeforeCommand(c.Command, versions)
}

// keysOf resolves the paths, and leaves out any that cannot be resolved.
func keysOf(paths []string) (keys []rules.Key) {
	for _, path := range paths {
		if key, err := resolve.Path(path); err == nil {
			keys = append(keys, key)
		}
	}
	return keys
}

func changedKeys(effects shellEffects) []rules.Key {
	var paths []string
	for _, change := range effects.Changes {
		paths = append(paths, change.Path)
	}
	return keysOf(paths)
}

func (c *call) afterCommand() error {
	effects, _ := c.effects() // The hook before the command has warned.
	meant := changedKeys(effects)
	versions := c.entry(c.home).AfterCommand(c.Command)
	for _, path := range slices.Sorted(maps.Keys(versions)) {
		if versionOf(path) == versions[path] {
			continue
		}
		isMeant := slices.ContainsFunc(meant, func(key rules.Key) bool { return key.Label == path })
		if f, err := c.locate(path); err == nil && c.isCommandsChange(f, isMeant) {
			c.commandWrote(f, versions[path])
			delete(versions, path) // If the command also shows the file, that counts as reading it.
		}
	}
	c.sawFiles(versions, effects.Shown...)
	return nil
}

// isCommandsChange reports whether a file that changed during a command counts as the holder's
// own edit, and tells the model if the file is another's. meant says that the command line
// plainly changes it.
func (c *call) isCommandsChange(f file, meant bool) bool {
	if change, ok := f.store.register.LastChange(f.key.Name); ok && change.Version == versionOf(f.key.Label) {
		return false // An edit tool did it, or another's command.
	}
	if c.has(f, isOwn) {
		return true
	}
	leases, _ := f.store.live()
	for _, l := range leases {
		if hasFile(&l, func(key rules.Key) bool { return rules.Covers(key, f.key) && !c.ignores(&l, key, f.tree) }) {
			c.note("a file changed while your command ran, and " + heldBy(f.key.Label, &l) +
				". If your command changed it, tell the user, and leave the file alone.")
			return false
		}
	}
	return meant
}
