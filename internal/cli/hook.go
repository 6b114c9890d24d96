package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/agents/dialect"
	"github.com/fencepost/fencepost/internal/agents/hook"
)

func (a *app) hook() *cobra.Command {
	options := hook.Options{Patience: hook.DefaultPatience}
	cmd := &cobra.Command{
		Use: "hook NAME [EVENT] [flags]", Short: "Answer a coding agent's hook, or one of git's", GroupID: groupAgents,
		Long: `Read an agent's hook payload from stdin, claim the files that it is about to
edit, refuse the call if another holder has one, and save versions of the files.
"fencepost init" sets agents up to call this.

NAME is claude, codex, gemini, copilot, opencode or cursor; copilot and opencode
need EVENT too. The answer is JSON in that agent's form, and the exit status is
0, or 1 where that is how to let Cursor's call through. Unknown flags are
ignored.

If the hook itself fails, it lets the call through and warns, but it refuses a
command that would discard changes which it could not save. It takes at most 4 s
more than --wait, and init has agents allow 15 s, so raise that with a longer
wait. Start it through nothing but a shell, env or timeout, since it takes its
next ancestor for the agent.

With NAME git, EVENT is pre-commit. Exit with 3 if the commit has another
holder's file.`,
		Example: `  fencepost hook claude PreToolUse
  fencepost hook git pre-commit`,
		// Some agents refuse every edit if a hook fails, so a newer configuration must not fail this one.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("the agent's name is missing")
			}
			if _, known := dialect.Named(args[0]); !known && args[0] != "git" {
				return fmt.Errorf("unknown agent %q; it must be one of %s", args[0], strings.Join(hookNames(), ", "))
			}
			return nil
		},
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return hookNames(), cobra.ShellCompDirectiveNoFileComp
		},
	}
	cmd.Flags().BoolVar(&options.WarnOnly, "warn", false, "report conflicts, and refuse nothing")
	durationFlag(cmd, &options.Wait, "wait", hook.DefaultWait, "how long an edit waits for a held file")
	return a.runs(cmd, func(args []string) error {
		options.Store = a.store
		if args[0] == "git" {
			return a.gitHook(args[1:], options)
		}
		agent, _ := dialect.Named(args[0])
		reply := hook.Run(agent, append(args, "")[1], a.stdin, options)
		for _, warning := range reply.Warnings {
			_, _ = fmt.Fprintln(a.stderr, warning)
		}
		if len(reply.Output) > 0 {
			_, _ = a.stdout.Write(reply.Output) // If the agent has stopped listening, a failure would tell it nothing.
		}
		if reply.Abstains {
			return exitStatus(exitError)
		}
		return nil
	})
}

func hookNames() []string {
	var names []string
	for _, d := range dialect.All() {
		names = append(names, d.Name)
	}
	return append(names, "git")
}

func (a *app) gitHook(args []string, options hook.Options) error {
	message, refused := hook.Git(args, options)
	if message != "" {
		_, _ = fmt.Fprintln(a.stderr, message)
	}
	if refused {
		return exitStatus(exitHeld)
	}
	return nil
}
