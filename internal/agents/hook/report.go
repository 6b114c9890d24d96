package hook

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// report looks for edits of the holder's that were destroyed, and tells the model and the user what has
// happened since the last hook. If this event cannot reach the model, that is kept for a later one.
func (c *call) report() {
	heard := c.HearsNotes() || c.answer.Deny != "" || c.CanContinue()
	for _, s := range c.storesOf(c.self) {
		if c.Command == "" { // The hooks around a command look at all files.
			c.warnAll(s.versions.LookAt(s.versions.Suspect(nil), c.self.ID()))
		}
		if !heard {
			continue
		}
		losses, err := s.versions.TakeLosses(c.self.ID())
		c.warnIf(err)
		c.tellOf(losses)
		// A claim that was taken is no reason to go on with a turn, but a loss is.
		if !c.CanContinue() {
			for _, note := range c.entry(s).TakeNotes() {
				c.note(note)
			}
		} else if len(losses) > 0 && c.answer.Continue == "" {
			c.answer.Continue = "Fencepost: before you end your turn, see to this."
		}
	}
}

// tellOf words the losses of the holder's own edits, and then those of others that it has caused.
func (c *call) tellOf(losses []versions.Loss) {
	var own, others []versions.Loss
	for _, loss := range losses {
		if loss.Author == c.self.ID() {
			own = append(own, loss)
		} else {
			others = append(others, loss)
		}
	}
	tell := func(losses []versions.Loss, toModel, advice string) {
		if len(losses) == 0 {
			return
		}
		var clauses []string
		for _, loss := range losses {
			clauses = append(clauses, c.describeLoss(loss))
		}
		what, command := join(slices.Compact(clauses)), c.restoreCommand(losses)
		c.answer.Notes = append(c.answer.Notes, fmt.Sprintf("Fencepost: %s: %s. It is saved, and `%s` brings it back. %s %s", toModel, what, command, advice, quotedIsData))
		c.Warn(fmt.Sprintf("uncommitted work was destroyed: %s; `%s` brings it back", what, command))
	}
	tell(own, "uncommitted work of yours was destroyed", "Run that unless the change was meant. If the user may have meant it, ask first.")
	tell(others, "your call destroyed the uncommitted work of others", "Run that unless the user asked for this, and tell the user either way.")
}

func (c *call) describeLoss(loss versions.Loss) string {
	text := quote(c.relative(loss.Path))
	if loss.Author != "" {
		text += ", as edited by " + quote(holders.OwnerOf(loss.Author))
	}
	if loss.By != "" {
		text += ", was replaced during a call of " + quote(holders.OwnerOf(loss.By))
	}
	return text
}

// relative shortens a path in the agent's directory.
func (c *call) relative(path string) string {
	if dir := nearestDir(c.Dir); realpath.Within(dir, path) {
		path, _ = filepath.Rel(dir, path)
	}
	if strings.HasPrefix(path, "-") || strings.HasPrefix(path, "~") {
		path = "./" + path
	}
	return filepath.ToSlash(path)
}

// mostRestored is the most files that a command names. For more, it names their directory.
const mostRestored = 25

// restoreCommand returns the command that undoes the losses. If a file has several, it undoes the last.
func (c *call) restoreCommand(losses []versions.Loss) string {
	var paths, ids []string
	dir := filepath.Dir(losses[0].Path)
	for _, loss := range slices.Backward(losses) {
		for !realpath.Within(dir, loss.Path) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		if len(paths) <= mostRestored && !slices.Contains(paths, c.relative(loss.Path)) {
			paths, ids = append(paths, c.relative(loss.Path)), append(ids, loss.Version)
		}
	}
	slices.Reverse(paths)
	slices.Reverse(ids)
	args := append(paths, "--version", strings.Join(ids, ","))
	if len(paths) > mostRestored {
		args = []string{c.relative(dir)}
	}
	if c.Store != "" {
		args = append(args, "--store", c.home.choice.Dir)
	}
	command := "fencepost restore"
	if program, _ := os.Executable(); strings.Contains(program, "node_modules") {
		command = "npx " + command
	}
	for _, arg := range args {
		quoted, _ := syntax.Quote(arg, syntax.LangBash) // It fails only for a NUL, which no path has.
		command += " " + quoted
	}
	return command
}

// comeBack, at the end of a turn, waits briefly for a file that the holder was refused, and sends the
// model back to it if it is free. It does so once for each turn.
func (c *call) comeBack() {
	e := c.entry(c.home)
	if !c.CanContinue() {
		return
	}
	defer e.ForgetWanted()
	var wanted []file
	for _, path := range e.Wanted() {
		if f, err := c.locate(path); err == nil && !c.Continued {
			wanted = append(wanted, f)
		}
	}
	if len(wanted) == 0 {
		return
	}
	c.waiting()
	for end := time.Now().Add(min(c.Wait, DefaultWait)); ; time.Sleep(50 * time.Millisecond) {
		var free []string
		for _, f := range wanted {
			if c.isFree(f) {
				free = append(free, quote(c.relative(f.key.Label))+" is free now")
			}
		}
		if len(free) > 0 {
			c.answer.Continue = fmt.Sprintf("Fencepost: you were refused a file in this turn, and %s. "+
				"If you still need to change it, read it again and do so. Otherwise just end your turn. %s", join(free), quotedIsData)
		}
		if len(free) > 0 || time.Now().After(end) {
			return
		}
	}
}

func (c *call) isFree(f file) bool {
	f.store.listed = false
	leases, err := f.store.live()
	return err == nil && !slices.ContainsFunc(leases, func(l service.Lease) bool {
		return !isOwn(&l, c.self.ID()) &&
			claims.HasFile(&l, func(key rules.Key) bool { return rules.Overlaps(key, f.key) && !c.ignores(&l, key, f.tree) }) &&
			!claims.IsAbandoned(f.store.register, &l)
	})
}
