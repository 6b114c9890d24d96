package hook

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/setup"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/storedir"
)

// maxHashed is the size beyond which a file is not hashed, and its version serves as its digest.
const maxHashed = 4 << 20

// versionOf returns a regular file's size and modification time, and "" for anything else.
func versionOf(path string) string {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return fmt.Sprintf("%d@%d", info.Size(), info.ModTime().UnixNano())
}

// readState returns a file as it is now. Its digest is "" unless it is a regular file.
func readState(path string) holders.Seen {
	now := holders.Seen{Path: path, Version: versionOf(path)}
	if now.Version == "" {
		return now
	}
	now.Digest = now.Version
	if content, err := versions.ReadFile(path, maxHashed); err == nil {
		now.Digest = versions.Digest(content)
	}
	return now
}

// missed reports whether a file has a change that the holder has not seen, and who made
// it, if that is known.
func (c *call) missed(f file, seen holders.Seen, known bool) (by string, missed bool) {
	if known {
		now := readState(f.key.Label)
		if now.Digest == "" || !seen.Missed && (now.Digest == seen.Digest || c.isOwnFormatters(f, seen)) {
			return "", false
		}
		if change, isOthers := c.othersChange(f); isOthers && change.Version == now.Version {
			return change.By.Owner(), true
		}
		return seen.MissedBy, true
	}
	// The holder has not been seen to read the file, but may have. Only another holder's
	// edit counts then, and not one from a conversation that ended before this one began.
	change, isOthers := c.othersChange(f)
	if !isOthers || versionOf(f.key.Label) == "" {
		return "", false
	}
	self, _ := c.entry(c.home).Registered()
	_, goesOn := f.store.register.Entry(change.By).Registered()
	return change.By.Owner(), change.At.After(self.Since) || goesOn && !change.By.Process().Dead()
}

// formatterTime is how long after an edit the project's own hook may still change the file.
const formatterTime = 10 * time.Second

// isOwnFormatters reports whether a file's change since the holder's edit is a formatter's. Agents run
// a project's hooks beside this one, so the hook after the edit may have come too soon to see it. A change
// to more than the layout counts only where there is such a hook, and if it came soon and kept the edit.
func (c *call) isOwnFormatters(f file, seen holders.Seen) bool {
	change, isOthers := c.othersChange(f)
	info, err := os.Stat(f.key.Label)
	if err != nil || isOthers || change.Version != seen.Version {
		return false
	}
	return f.store.versions.Reformatted(seen.Digest, f.key.Label) ||
		!change.ByCommand && info.ModTime().Sub(change.At) < formatterTime &&
			setup.HasOtherHookAfterEdits(c.Agent.Name, cmp.Or(c.Project, f.tree.Root, c.Dir)) && f.store.versions.MostlyKept(seen.Digest, f.key.Label)
}

func changedBy(path, by string) string {
	if by == "" {
		return quote(path) + " has changed since you last read it"
	}
	return fmt.Sprintf("%s has a change by %s that you have not read", quote(path), quote(by))
}

// checkStale refuses to replace a whole file that has a change which the holder has not seen. For a
// partial edit it only records that, and the model is told after the edit, since not every agent
// accepts a note before a call.
func (c *call) checkStale(files []file) {
	var clauses []string
	for _, f := range files {
		seen, known := c.entry(f.store).Seen(f.key.Name)
		by, missed := c.missed(f, seen, known)
		if !missed {
			continue
		}
		if f.whole {
			clauses = append(clauses, changedBy(f.key.Label, by))
		}
		if !f.whole || c.WarnOnly {
			seen.Told = seen.Told && seen.Version == versionOf(f.key.Label)
			seen.Path, seen.Missed, seen.MissedBy, seen.Unread = f.key.Label, true, by, false
			c.warnIf(c.entry(f.store).Remember(f.key.Name, seen))
		}
	}
	if len(clauses) > 0 {
		c.refuse(join(clauses), staleAdvice)
	}
}

// overwritten describes the edits of others that a command would replace unread. Only
// those by edit tools count here, since any other may be to a log that each run replaces.
func (c *call) overwritten(changes []pathChange) (clauses []string) {
	for _, change := range changes {
		f, err := c.locate(change.Path)
		if err != nil || !change.Whole || f.tree.Root == "" {
			continue
		}
		last, _ := c.othersChange(f)
		seen, known := c.entry(f.store).Seen(f.key.Name)
		if by, missed := c.missed(f, seen, known); missed && by != "" && !last.ByCommand {
			clauses = append(clauses, changedBy(f.key.Label, by))
		}
	}
	return clauses
}

// wrote records the holder's own edit. After a partial edit, a change that the holder had not read
// still counts as unread.
func (c *call) wrote(f file) error {
	e := c.entry(f.store)
	before, _ := e.Seen(f.key.Name)
	now := readState(f.key.Label)
	now.Edit = holders.Edit{Edited: true}
	if before.Missed && !before.Told {
		c.note(changedBy(f.key.Label, before.MissedBy) + ". Read it again, and check that your edit still fits.")
	}
	if before.Missed && !f.whole {
		now.Missed, now.MissedBy, now.Told = true, before.MissedBy, true
	}
	return cmp.Or(c.enter(f.store), e.Remember(f.key.Name, now), e.Changed(f.key.Name, now.Version, false))
}

// commandWrote records that the holder's own command, such as a formatter, has changed a file.
// before is the file's earlier version. If the holder knew the file as it was, it counts as knowing
// the result too.
func (c *call) commandWrote(f file, before string) {
	e, now := c.entry(f.store), readState(f.key.Label)
	if now.Digest == "" || !c.keepsMemoryOf(f) {
		return
	}
	seen, known := e.Seen(f.key.Name)
	knewIt := before == "" || known && seen.Version == before && !seen.Missed
	last, isOthers := c.othersChange(f)
	switch {
	case !known:
		seen.Path, seen.Unread = now.Path, true
	case knewIt:
		now.Edit = seen.Edit
		seen = now
	case isOthers && last.Version == before:
		seen.MissedBy = last.By.Owner()
	}
	seen.Edit = holders.Edit{Edited: true, ByCommand: seen.ByCommand || !seen.Edited}
	c.warnIf(cmp.Or(c.enter(f.store), e.Remember(f.key.Name, seen)))
	// Keep another's edit on record if the holder has not read it, so that every agent is still
	// warned of it.
	if knewIt || !isOthers {
		c.warnIf(e.Changed(f.key.Name, now.Version, seen.ByCommand))
	}
}

// othersChange returns a file's last edit, and whether another holder made it.
func (c *call) othersChange(f file) (holders.Change, bool) {
	change, ok := f.store.register.LastChange(f.key.Name)
	return change, ok && change.By.ID() != c.self.ID()
}

// keepsMemoryOf reports whether to record what the holder has seen of a file. It is false where
// that would create a store in someone else's repository.
func (c *call) keepsMemoryOf(f file) bool {
	return f.store == c.home || !storedir.IsMissing(f.store.choice.Dir)
}

func (c *call) beforeRead() {
	if f, err := c.locate(c.Reads); err == nil {
		c.warnIf(c.entry(c.home).Begin(c.Reads, holders.Call{Kind: holders.Reading, Versions: map[string]string{f.key.Label: versionOf(f.key.Label)}}))
	}
}

// sawFiles records that the model has been shown these paths, where they are files. before has
// their versions from the start of the call. If another holder has edited a file since then, the
// model may have been shown the old content, so that edit counts as unread. Any other change may be
// the command's own.
func (c *call) sawFiles(before map[string]string, paths ...string) {
	for _, path := range paths {
		f, err := c.locate(path)
		if err != nil || !c.keepsMemoryOf(f) {
			continue
		}
		now := readState(f.key.Label)
		seen, _ := c.entry(f.store).Seen(f.key.Name)
		if version, watched := before[f.key.Label]; watched && version != versionOf(f.key.Label) {
			// An edit is recorded only after it has landed. Until then its claim shows it.
			last, isOthers := c.othersChange(f)
			now.Missed = isOthers && last.Version == versionOf(f.key.Label) || c.has(f, isAnothersEdit)
		}
		now.Edit = seen.Edit
		if now.Digest != "" && now != seen {
			c.warnIf(cmp.Or(c.enter(f.store), c.entry(f.store).Remember(f.key.Name, now)))
		}
	}
}
