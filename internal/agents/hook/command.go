package hook

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/repo"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// maxClaimed bounds the claimed files that are looked at around each command.
const maxClaimed = 2000

func (c *call) commandDir() string { return absolute(c.Dir, cmp.Or(c.CommandDir, ".")) }

func (c *call) beforeCommand(p *plan) error {
	// Whatever has changed until now is not this command's doing.
	c.lookAtAll(nil)
	if !p.Override && c.refuseCommand(p) {
		return nil
	}
	if err := c.saveFor(p); err != nil {
		if c.unsaved.Load() {
			return err
		}
		c.Warn(cannotSave(err))
	}
	c.unsaved.Store(false)
	return c.begin(p)
}

// refuseCommand reports whether it has refused a command that is sure to hurt another holder.
func (c *call) refuseCommand(p *plan) bool {
	for _, git := range p.git {
		harm := "take in"
		if git.Discards {
			harm = "discard or disturb"
		}
		if held := c.heldInReach(git); len(held) > 0 && c.refuse(fmt.Sprintf("`git %s` would %s the work of others: %s", git.Verb, harm, describe(held)), gitAdvice) {
			return true
		}
	}
	sure := slices.DeleteFunc(slices.Clone(p.Changes), func(change pathChange) bool { return change.Guess })
	held := c.heldChanges(sure)
	if len(held) > 0 && c.refuse("this command would change, move or remove another's file: "+describe(held), "Nothing was run. "+heldAdvice+" "+overrideAdvice) {
		for _, o := range held[:min(len(held), mostListed)] {
			c.warnIf(c.entry(c.home).Want(o.path))
		}
		return true
	}
	unread := c.overwritten(sure)
	return len(unread) > 0 && c.refuse(join(unread), staleAdvice+" "+overrideAdvice)
}

// heldChanges lists the claims of others on the paths that a command plainly changes.
func (c *call) heldChanges(changes []pathChange) (held []obstacle) {
	for _, change := range changes {
		f, err := c.locate(change.Path)
		if err != nil {
			continue // The command will say what is wrong with the path.
		}
		leases, err := f.store.live()
		if f.store != c.home { // a failure of the home store is reported by begin
			c.warnIf(err)
		}
		for _, l := range leases {
			for key := range claims.Files(&l) {
				reaches := rules.Covers(key, f.key) || change.Beneath && rules.Covers(f.key, key)
				if reaches && !isOwn(&l, c.self.ID()) && !c.ignores(&l, key, f.tree) && !c.rival(f.store).Take(&l) {
					held = append(held, obstacle{key.Label, &l})
					break
				}
			}
		}
	}
	return held
}

// heldInReach lists the claims of others on the files that a git command would touch. It asks git
// only if there are any.
func (c *call) heldInReach(git *gitReach) []obstacle {
	s, err := c.storeFor(git.tree.Root)
	if err != nil || git.Guess {
		c.warnIf(err)
		return nil
	}
	leases, _ := s.live()
	leases = slices.DeleteFunc(slices.Clone(leases), func(l service.Lease) bool {
		return isOwn(&l, c.self.ID()) || l.Shared && !git.Discards || !l.Shared && l.Token == c.wrapperToken()
	})
	if len(leases) == 0 {
		return nil
	}
	if err := git.ask(); err != nil {
		c.warnIf(fmt.Errorf("this command was not checked against claims: %w", err))
	}
	return heldAmong(leases, git.tree.Root, git.touched, git.Beneath, c.rival(s).Take)
}

// begin records the versions of some files before a command runs, so that afterCommand can see
// which have changed. They are the files that the command names, and all claimed files.
func (c *call) begin(p *plan) error {
	leases, err := c.home.live()
	call := holders.Call{Kind: holders.Running, Dir: c.commandDir(), Versions: map[string]string{}}
	call.Discards = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.reached, p.suspected))))
	for _, key := range claims.KeysOf(slices.Concat(p.Named, p.Shown)) {
		if call.Versions[key.Label] = versionOf(key.Label); call.Versions[key.Label] != "" && !slices.Contains(p.Shown, key.Label) {
			call.Mentioned = append(call.Mentioned, key.Label)
		}
	}
	for _, key := range changedKeys(p.shellEffects) {
		call.Versions[key.Label] = versionOf(key.Label)
		call.Named = append(call.Named, key.Label)
	}
	for _, git := range p.git {
		for _, path := range git.discarded[:min(len(git.discarded), maxPaths)] {
			// After a stash, the holder knows where its own edits have gone.
			if git.Verb == "stash" || slices.ContainsFunc(git.Pathspecs, func(spec string) bool { return under(git.tree.Dir, spec) == path }) {
				call.Named = append(call.Named, path)
			}
		}
	}
	for _, l := range slices.Backward(leases) {
		for held := range claims.Files(&l) {
			if len(call.Versions) < maxClaimed {
				call.Versions[held.Label] = versionOf(held.Label)
			}
		}
	}
	return cmp.Or(err, c.entry(c.home).Begin(c.Command, call))
}

func changedKeys(effects shellEffects) []rules.Key {
	var paths []string
	for _, change := range effects.Changes {
		if !change.Guess {
			paths = append(paths, change.Path)
		}
	}
	return claims.KeysOf(paths)
}

func (c *call) afterCommand() {
	call := c.entry(c.home).Finish(holders.Running, c.Command)
	if len(call.Discards) > 0 {
		c.waiting() // for the time that many files take
	}
	// The command may have left the agent in another directory. The hook before it has warned of any error.
	effects, _ := readShell(c.Command, cmp.Or(call.Dir, c.commandDir()))
	meant, named := changedKeys(effects), claims.KeysOf(slices.Concat(effects.Named, effects.Shown))
	changed := arrivals(call)
	for _, path := range slices.Sorted(maps.Keys(call.Versions)) {
		if versionOf(path) == call.Versions[path] {
			continue
		}
		isPath := func(key rules.Key) bool { return key.Label == path }
		isMeant := slices.ContainsFunc(meant, isPath)
		if isMeant || slices.ContainsFunc(named, isPath) {
			changed = append(changed, path)
		}
		if f, err := c.locate(path); err == nil && c.isCommandsChange(f, isMeant) {
			c.commandWrote(f, call.Versions[path])
			delete(call.Versions, path) // If the command also shows the file, that counts as reading it.
		}
	}
	c.sawFiles(call.Versions, effects.Shown...)

	blame := func(s *store) versions.Blame {
		suspect := s.versions.Suspect(&call)
		return func(path string) versions.Cause {
			// A script that is part of the command can name a file too.
			cause := suspect(path)
			cause.Mentioned = cause.Mentioned || cause.By == call.By && strings.Contains(c.Command, filepath.Base(path))
			return cause
		}
	}
	c.warnIf(c.save(blame, changed)...)
	c.lookAtAll(blame)
}

// arrivals lists the uncommitted files in the directories that a command has moved or copied something to.
func arrivals(call holders.Call) (files []string) {
	for _, dir := range call.Named {
		if !isDir(dir) {
			continue
		}
		if tree := repo.Around(dir); tree.Root != "" {
			uncommitted, _ := tree.Uncommitted(repo.Tracked|repo.Untracked, ":(literal)"+tree.Name(dir)) // The sources are still saved.
			files = append(files, uncommitted[:min(len(uncommitted), maxPaths)]...)
		}
	}
	return files
}

// isCommandsChange reports whether a file that changed during a command counts as the holder's
// own edit, and tells the model if the file is another's. meant says that the command line
// plainly changes it.
func (c *call) isCommandsChange(f file, meant bool) bool {
	// Another's call records its change before it ends, so look at the calls first.
	if cause := f.store.versions.Suspect(nil)(f.key.Label); !meant && (cause.How == versions.Edit || cause.Named) {
		return false
	}
	if change, ok := f.store.register.LastChange(f.key.Name); ok && change.Version == versionOf(f.key.Label) {
		return false // An edit tool did it, or another's command.
	}
	if c.has(f, isOwn) {
		return true
	}
	leases, _ := f.store.live()
	for _, l := range leases {
		if claims.HasFile(&l, func(key rules.Key) bool { return rules.Covers(key, f.key) && !c.ignores(&l, key, f.tree) }) {
			// A tool such as lint-staged may have put the same content back.
			if versionOf(f.key.Label) == "" || !f.store.versions.IsSaved(f.key.Label) {
				c.note("a file changed while your command ran, and " + heldBy(f.key.Label, &l) + ". If your command changed it, tell the user.")
			}
			return false
		}
	}
	return meant
}
