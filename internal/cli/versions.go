package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/fencepost/fencepost/internal/agents/claims"
	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
	"github.com/fencepost/fencepost/internal/termtext"
)

// locateVersions returns the store that has the versions at a path, and the path as that knows it.
// Like the hooks, it takes the file's own project's, or else this directory's. "" stands for all files.
func (a *app) locateVersions(path string) (store, located string, err error) {
	if err := a.chooseStore(); err != nil || path == "" {
		return a.chosen.Dir, "", err
	}
	if path, err = a.absolute(path); err != nil {
		return "", "", err
	}
	store = a.chosen.Dir
	if place, err := realpath.Resolve(path); err == nil && a.store == "" {
		if own, err := local.Choose(storedir.Options{Workdir: place.Dir()}); err == nil && own.Rule != storedir.ByDefault {
			store = own.Dir
		}
	}
	located, err = versions.In(store).Locate(path)
	return store, located, err
}

// upToDate saves the changes that no hook has seen yet. Whoever may only read the store sees it without them.
func upToDate(store string) versions.Store {
	saved := versions.In(store)
	saved.LookAtAll(saved.Suspect(nil))
	return saved
}

// pathShortener returns a function that shows a path from the current directory, if it is in the same project.
func (a *app) pathShortener() func(string) string {
	dir, _ := a.physical(".") // Without it, paths stay whole.
	top := cmp.Or(storedir.WorktreeOf(dir).Root, dir)
	return func(path string) string {
		if relative, err := filepath.Rel(dir, path); err == nil && realpath.Within(top, path) {
			return relative
		}
		return path
	}
}

func (a *app) log() *cobra.Command {
	cmd := &cobra.Command{
		Use: "log [PATH] [flags]", Short: "List the saved versions of files", GroupID: groupAgents, Args: cobra.MaximumNArgs(1),
		Long: `List the versions that the agents' hooks have saved of a file, of the files in a
directory, or of all files, newest first. A version is lost if something that
had not seen it has replaced it.

The JSON has id, path, at (in UTC), by (a holder's id, or ""), how (edit,
command, restore or found), bytes, and lost where it applies.`,
		Example: `  fencepost log src/main.go
  fencepost log --json`,
	}
	return a.verb(cmd, func(args []string) error {
		if len(args) > 0 && args[0] == "" {
			return usageError{errors.New("PATH is empty")}
		}
		store, path, err := a.locateVersions(cmp.Or(args...))
		if err != nil {
			return err
		}
		list, damaged, err := upToDate(store).Log(path)
		if err != nil {
			return err
		}
		if damaged > 0 {
			a.Warn(fmt.Sprintf("%d damaged records of versions are left out", damaged))
		}
		a.result(list, a.versionTable(list))
		return nil
	})
}

func (a *app) versionTable(list []versions.Version) string {
	if len(list) == 0 {
		return "no saved versions"
	}
	var rows [][]string
	short := a.pathShortener()
	for _, v := range list {
		how := string(v.How)
		if v.Lost {
			how += ", lost"
		}
		rows = append(rows, []string{v.ID, v.At.Local().Format(time.DateTime), holders.OwnerOf(v.By), how, strconv.FormatInt(v.Bytes, 10), short(v.Path)})
	}
	return table([]string{"ID", "SAVED", "BY", "HOW", "BYTES", "PATH"}, rows)
}

func (a *app) show() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show ID [flags]", Short: "Print a saved version", GroupID: groupAgents, Args: takes("the version's id"),
		Long:    "Print the version with an id from `fencepost log`, byte for byte. On a terminal,\ncontrol characters are escaped. A damaged version is an error.",
		Example: "  fencepost show 3f9a0c41d2e7 | diff - src/main.go",
	}
	return a.runs(cmd, func(args []string) error {
		if err := a.chooseStore(); err != nil {
			return err
		}
		content, err := versions.In(a.chosen.Dir).Show(args[0])
		if text := string(content); term.IsTerminal(int(os.Stdout.Fd())) {
			a.print(escapeLines(text))
		} else {
			a.print(text)
		}
		return err
	})
}

// escapeLines makes a file's text safe for a terminal, and keeps its lines and tabs.
func escapeLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		cells := strings.Split(strings.TrimSuffix(line, "\r"), "\t")
		for j := range cells {
			cells[j] = termtext.Escape(cells[j])
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}

func (a *app) restore() *cobra.Command {
	var ids []string
	cmd := &cobra.Command{
		Use: "restore PATH... [--version ID] [flags]", Short: "Bring back a saved version of a file", GroupID: groupAgents,
		Long: `Bring back each file's newest saved version that differs both from the file and
from git's HEAD. For a directory, bring back the files in it that were lost
last. What is replaced is saved first, and log then lists it. If a version is
missing or damaged, nothing is changed.

Under another's claim, only that holder's own version is restored. Otherwise
exit with 3, unless FENCEPOST_OVERRIDE=1 is set. The JSON lists the restored
versions, as log does.`,
		Example: `  fencepost restore src/main.go
  fencepost restore src/main.go --version 3f9a0c41d2e7`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("PATH is missing; `fencepost log` lists what can be restored")
			}
			return nil
		},
	}
	cmd.Flags().StringSliceVar(&ids, "version", nil, "the `ID` of the version to restore; for several files, one for each, with commas between them")
	return a.verb(cmd, func(args []string) error {
		if cmd.Flags().Changed("version") && len(ids) == 0 {
			return usageError{errors.New("--version is empty")}
		}
		var store string
		req := versions.Request{IDs: ids}
		for _, arg := range args {
			if arg == "" {
				return usageError{errors.New("PATH is empty")}
			}
			own, path, err := a.locateVersions(arg)
			if err != nil {
				return err
			} else if store != "" && own != store {
				return usageError{errors.New("the paths are in several projects; restore those of one at a time")}
			}
			store, req.Paths = own, append(req.Paths, path)
		}
		return a.restoreIn(store, req)
	})
}

func (a *app) restoreIn(store string, req versions.Request) error {
	return a.withStore(store, func(leases *service.Store) error {
		register := holders.In(store)
		holder, _ := register.Caller()
		req.Caller = claims.Rival{Holder: holder, Owner: ownerOr(""), Leases: leases, Register: register}
		req.Tokens, req.Override = []service.Token{claims.InheritedToken()}, claims.IsOverridden()
		restored, err := versions.In(store).Restore(req)
		var lines []string
		short := a.pathShortener()
		for _, v := range restored {
			lines = append(lines, termtext.Escape(fmt.Sprintf("restored %s: version %s, saved %s", short(v.Path), v.ID, v.At.Local().Format(time.DateTime))))
		}
		if err == nil || !a.json {
			a.result(restored, strings.Join(lines, "\n"))
		}
		return err
	})
}

func (a *app) changes() *cobra.Command {
	var holder string
	var withDiff bool
	cmd := &cobra.Command{
		Use: "changes [--holder ID] [--diff] [flags]", Short: "Show who has which uncommitted edits", GroupID: groupAgents, Args: takes(),
		Long: `Show each agent's edits that are still in their files and not yet committed, in
every worktree, also after the agent has gone. A file that has uncommitted
changes in another worktree too is marked.

The JSON has a row for each holder and file, with path, by and at, and where
they apply worktree, deleted, alsoIn and diff.`,
		Example: `  fencepost changes
  fencepost changes --holder claude --diff`,
	}
	cmd.Flags().StringVar(&holder, "holder", "", "show only the edits of this `ID`, or of an agent such as claude")
	cmd.Flags().BoolVar(&withDiff, "diff", false, "also show each edit, as a unified diff")
	return a.verb(cmd, func([]string) error {
		if err := a.chooseStore(); err != nil {
			return err
		}
		changes, err := upToDate(a.chosen.Dir).Changes(holder, withDiff)
		if err == nil {
			a.result(changes, a.changesText(changes))
		}
		return err
	})
}

func (a *app) changesText(changes []versions.Change) string {
	if len(changes) == 0 {
		return "no uncommitted edits by agents"
	}
	var lines []string
	short, register := a.pathShortener(), holders.In(a.chosen.Dir)
	for i, c := range changes {
		if i == 0 || c.By != changes[i-1].By {
			heading := c.By
			if _, lives := register.Find(c.By); !lives && holders.OwnerOf(c.By) != c.By {
				heading += " (gone)"
			}
			lines = append(lines, termtext.Escape(heading))
		}
		line := fmt.Sprintf("  %s, %v ago", short(c.Path), time.Since(c.At).Round(time.Second))
		if c.Deleted {
			line += ", deleted"
		}
		for _, other := range c.AlsoIn {
			line += ", also changed in worktree " + other
		}
		if lines = append(lines, termtext.Escape(line)); c.Diff != "" {
			lines = append(lines, escapeLines(strings.TrimSuffix(c.Diff, "\n")))
		}
	}
	return strings.Join(lines, "\n")
}
