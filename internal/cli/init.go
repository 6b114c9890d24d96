package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/agents/setup"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/termtext"
)

func (a *app) initAgents() *cobra.Command {
	var opts setup.Options
	cmd := &cobra.Command{
		Use: "init [flags]", Short: "Make coding agents respect each other's claims in this project", Args: takes(), GroupID: groupAgents,
		Long: `Set up the agents' hooks, the MCP server and git's pre-commit hook, in every
working tree of this repository. Running it again changes nothing. It refuses to
run in your home directory, and changes nothing global. If a package.json names
Fencepost's npm package, the hooks look in node_modules as well as on the PATH.

Your settings keep their order, comments and formatting, and a symbolic link
stays a link. A server named fencepost that you wrote or changed stays as it is,
but a changed hook entry is written anew. A file that its agent cannot parse, is
read-only or links to global settings is left alone, and the exit status is 1.
A hook that git tracks is not edited either, except husky's.

--remove gives the files back as they were, and keeps the store. Outside git it
also deletes any list, object or file that it leaves empty. Run it before you
change core.hooksPath.

In the JSON, an action is created, updated, deleted, or renamed with a "to".
Rows of skipped have agent, path and reason, and steps lists what is left for
you to do.`,
		Example: "  fencepost init\n  fencepost init --agent claude --agent codex --dry-run",
	}
	cmd.Flags().StringSliceVar(&opts.Agents, "agent", nil, "an agent's `NAME`: "+strings.Join(setup.Names(), ", ")+"; repeat it for more (default: those found)")
	cmd.Flags().BoolVar(&opts.Warn, "warn", false, "have the hooks report conflicts without refusing")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "say what would change, and change nothing")
	cmd.Flags().BoolVar(&opts.Remove, "remove", false, "take out what init put in")
	_ = cmd.RegisterFlagCompletionFunc("agent", cobra.FixedCompletions(setup.Names(), cobra.ShellCompDirectiveNoFileComp))
	return a.verb(cmd, func([]string) error {
		switch {
		case a.store != "":
			return usageError{fmt.Errorf("--store would not reach the hooks; set %s where the agents start", storeVariable)}
		case opts.Warn && opts.Remove:
			return usageError{errors.New("give --warn or --remove, not both")}
		case cmd.Flags().Changed("agent") && len(opts.Agents) == 0:
			return usageError{errors.New("--agent is empty")}
		}
		return a.runInit(opts)
	})
}

func (a *app) findProject() (*setup.Project, error) {
	if err := a.checkCwd(); err != nil {
		return nil, err
	}
	return setup.Find(cmp.Or(a.cwd, "."))
}

func (a *app) runInit(opts setup.Options) error {
	project, err := a.findProject()
	if err != nil {
		return err
	}
	report, err := project.Apply(opts)
	if errors.Is(err, setup.ErrNoAgent) {
		err = fmt.Errorf("%w; name one with --agent", err)
	}
	if err != nil {
		return service.Invalid(err)
	}
	if !opts.Remove && !opts.DryRun {
		a.createStoreForAgents()
	}
	a.result(struct {
		Root   string `json:"root"`
		DryRun bool   `json:"dryRun"`
		setup.Report
	}{project.Root, opts.DryRun, report}, describeInit(project.Root, report, opts))
	for _, s := range report.Skipped {
		a.Warn(fmt.Sprintf("left %s alone: %s", relativeTo(project.Root, s.Path), s.Reason))
	}
	if len(report.Skipped) > 0 {
		return exitStatus(exitError)
	}
	return nil
}

// createStoreForAgents does not wait for the first claim. Outside git, files in different
// directories lead to one store only once it exists.
func (a *app) createStoreForAgents() {
	dir, err := a.storeToRead()
	if err == nil {
		err = storedir.Ensure(dir)
	}
	if err != nil {
		a.Warn(fmt.Sprintf("the hooks will have no store: %v", err))
	}
}

func describeInit(root string, report setup.Report, opts setup.Options) string {
	var lines []string
	for _, c := range report.Changes {
		what := fmt.Sprintf("%s %s", c.Action, relativeTo(root, c.Path))
		if c.To != "" {
			what += " to " + relativeTo(root, c.To)
		}
		if opts.DryRun {
			what = "would have " + what
		}
		lines = append(lines, c.Agent+": "+what)
	}
	if len(lines) == 0 {
		lines = append(lines, "nothing was changed")
	}
	if len(report.Steps) > 0 {
		lines = append(lines, "Left for you to do:")
	}
	for _, step := range report.Steps {
		lines = append(lines, "  "+strings.TrimPrefix(step.Agent+": "+step.Text, ": "))
	}
	return escapedLines(lines)
}

func escapedLines(lines []string) string {
	for i, line := range lines {
		lines[i] = termtext.Escape(line)
	}
	return strings.Join(lines, "\n")
}

// relativeTo shortens a path that lies beneath root.
func relativeTo(root, path string) string {
	if relative, err := filepath.Rel(root, path); err == nil && filepath.IsLocal(relative) {
		return relative
	}
	return path
}
