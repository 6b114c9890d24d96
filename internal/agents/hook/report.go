package hook

import (
	"fmt"
	"os"
	"os/exec"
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
			c.warnIf(s.versions.LookAt(s.versions.Suspect(nil), c.self.ID())...)
		}
		if !heard {
			continue
		}
		losses, err := s.versions.TakeLosses(c.self.ID())
		c.warnIf(err)
		c.tellOf(s, losses)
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

// A wording has the headline and the advice for one kind of loss.
type wording struct{ headline, advice string }

// wordingOf tells apart what only looks like a loss, and what a restore would make worse.
func (c *call) wordingOf(loss versions.Loss) (w wording) {
	switch loss.Author {
	case c.self.ID():
		w = wording{"uncommitted work of yours was destroyed", "Run that unless the change was meant. If the user may have meant it, ask first."}
	case "": // It may be a person's work, or as well some program's output.
		w = wording{"your call removed uncommitted content that no agent is known to have written",
			"If that was the user's work, and they did not ask for this, bring it back and tell them. Otherwise do nothing."}
	default:
		w = wording{"your call destroyed the uncommitted work of others", "Run that unless the user asked for this, and tell the user either way."}
	}
	switch {
	case loss.MovedTo != "":
		w = wording{"uncommitted work was moved", "That would only make a second copy, so go on with the new path."}
	case loss.Overtaken:
		w.advice = "But that would replace newer work in the file. So read the saved version with `fencepost show ID`, and edit in what is still missing."
	case strings.Contains(c.Command, "stash") && loss.By == c.self.ID():
		w.advice = "But if it is in your stash, bring it back with `git stash pop` instead, before you end your turn."
	}
	return w
}

// tellOf tells the model and the user of losses, in one message for each kind.
func (c *call) tellOf(s *store, losses []versions.Loss) {
	var kinds []wording
	byKind := map[wording][]versions.Loss{}
	for _, loss := range losses {
		w := c.wordingOf(loss)
		if byKind[w] == nil {
			kinds = append(kinds, w)
		}
		byKind[w] = append(byKind[w], loss)
	}
	for _, w := range kinds {
		clauses := make([]string, len(byKind[w]))
		for i := range min(len(clauses), mostListed) { // join only counts the others.
			clauses[i] = c.describeLoss(byKind[w][i])
		}
		what := fmt.Sprintf("%s; `%s` brings the work back", join(clauses), c.restoreCommand(s, byKind[w]))
		c.answer.Notes = append(c.answer.Notes, fmt.Sprintf("Fencepost: %s: %s. %s %s", w.headline, what, w.advice, quotedIsData))
		if byKind[w][0].MovedTo == "" {
			c.Warn("uncommitted work was destroyed: " + what)
		}
	}
}

func (c *call) describeLoss(loss versions.Loss) string {
	var facts []string
	if loss.Author != "" {
		facts = append(facts, "edited by "+quote(holders.OwnerOf(loss.Author)))
	}
	if loss.MovedTo != "" {
		facts = append(facts, "now at "+quote(c.relative(loss.MovedTo)))
	}
	if loss.By != "" {
		facts = append(facts, "gone during a call of "+quote(holders.OwnerOf(loss.By)))
	}
	return fmt.Sprintf("%s (%s)", quote(c.relative(loss.Path)), strings.Join(facts, ", "))
}

// relative shortens a path in the agent's directory.
func (c *call) relative(path string) string {
	if dir := nearestDir(c.Dir); realpath.Within(dir, path) {
		path, _ = filepath.Rel(dir, path)
	}
	if strings.HasPrefix(path, "-") || strings.HasPrefix(path, "~") || path == "fencepost" {
		path = "./" + path
	}
	return filepath.ToSlash(path)
}

// mostRestored is the most files that a command names. For more, it names their directory.
const mostRestored = 10

// restoreCommand returns the command that undoes the losses. If a file has several, it undoes the last.
func (c *call) restoreCommand(s *store, losses []versions.Loss) string {
	var paths, ids []string
	dir, known := filepath.Dir(losses[0].Path), map[string]bool{}
	for _, loss := range slices.Backward(losses) {
		for !realpath.Within(dir, loss.Path) && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
		}
		if !known[loss.Path] {
			known[loss.Path], paths, ids = true, append(paths, loss.Path), append(ids, loss.Version)
		}
	}
	slices.Reverse(paths)
	slices.Reverse(ids)
	if len(paths) > mostRestored {
		if all, err := s.versions.IDForAll(ids); err == nil {
			paths, ids = []string{dir}, []string{all}
		}
	}
	args := []string{"fencepost", "restore"}
	for _, path := range paths {
		args = append(args, c.relative(path))
	}
	args = append(args, "--version", strings.Join(ids, ","))
	if c.Store != "" {
		args = append(args, "--store", c.home.choice.Dir)
	}
	// Where npm has installed this program, it is on no PATH, and npx would fetch another if it had gone.
	program, _ := os.Executable()
	if _, err := exec.LookPath("fencepost"); err != nil || strings.Contains(program, "node_modules") {
		args[0] = c.relative(program)
	}
	for i, arg := range args {
		args[i], _ = syntax.Quote(arg, syntax.LangBash) // It fails only for a NUL, which no path has.
	}
	return strings.Join(args, " ")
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
