// Package cli is the fencepost command. It parses the flags of each verb, calls the package that
// does the work, and prints the result as text or JSON.
package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/agents/holders"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/buildinfo"
)

// An app is one run of the command.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	store, cwd   string
	json         bool
	conflictCode exitCode
	// running is set once the arguments have been accepted.
	running bool
	// broken is the first failure to write to stdout.
	broken error
	// wraps is set for a verb that wraps a command.
	wraps bool
	etcd  Etcd
	// url is set if the store is on etcd. No directory is then chosen.
	url string
	// chosen is the store, once a verb has asked for it.
	chosen storedir.Choice
	// creating is set while the user has yet to hear that a default store is being made.
	creating bool
}

// Main runs the command line args, and returns the exit status.
func Main(args []string, etcd Etcd) int {
	a := &app{etcd: etcd, stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, conflictCode: exitHeld}
	holders.DieWithLauncher()
	root := a.rootFor(args)
	if len(args) > 1 && args[1] == "--version" {
		args = slices.Concat(args[:1], []string{"version"}, args[2:])
	}
	started := time.Now()
	cmd, err := execute(root, args[1:])
	if err != nil && !a.running {
		// Parsing stops at the first mistake, which may come before --json.
		own := args
		if dash := slices.Index(args, "--"); dash >= 0 {
			own = args[:dash]
		}
		a.json = a.json || slices.Contains(own, "--json") && !isWrapper(cmd)
		err = usageError{fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())}
	}
	status := a.finish(a.explainStore(err))
	if a.isRefusal(err) {
		a.explainWait(cmd, time.Since(started))
	}
	signals.EchoInterrupt(status)
	return status
}

// execute returns the verb that the arguments name, and its outcome.
func execute(root *cobra.Command, args []string) (*cobra.Command, error) {
	// A hook takes what it is given, since some agents refuse every edit if one fails. So does
	// a shell's request for completions, which is no verb yet.
	if cmd, _, err := root.Find(args); err == nil && cmd != root && cmd.Name() != "hook" {
		if err := checkValues(cmd, args); err != nil {
			return cmd, err
		}
	}
	root.SetArgs(args)
	return root.ExecuteC()
}

// Tree returns the command's verbs and flags, for its manual and the tests of its contract.
func Tree() *cobra.Command { return (&app{conflictCode: exitHeld}).root() }

const (
	groupAttempts = "attempts"
	groupLeases   = "leases"
	groupAgents   = "agents"
)

func (a *app) root() *cobra.Command {
	return a.rootOf(a.attempt(), a.jobs(), a.fence(),
		a.run(), a.claim(), a.check(), a.renew(), a.write(), a.release(), a.breakLease(), a.status(), a.history(),
		a.initAgents(), a.doctor(), a.changes(), a.log(), a.show(), a.restore(), a.hook(),
		a.showStore(), a.version())
}

// rootFor builds only the verb that is called, for those whose start has to be quick.
func (a *app) rootFor(args []string) *cobra.Command {
	quick := map[string]func() *cobra.Command{"hook": a.hook, "run": a.run, "attempt": a.attempt}
	if len(args) > 1 && quick[args[1]] != nil {
		return a.rootOf(quick[args[1]]())
	}
	return a.root()
}

func (a *app) rootOf(verbs ...*cobra.Command) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := group("fencepost", "Can the old worker still write?", verbs...)
	root.Long = `Fencepost answers one question: can the old worker still write?

An attempt is retried only after the one before it is proven unable to write.
A lease comes with a token, which is refused once the lease has ended.

Exit status:
  0    success
  1    an error, bad usage included
  3    held, stale or fenced, or a job needs attention (jobs --check)
  4    a lease was lost while its command ran, or an attempt on etcd expired
       or was abandoned
  5    an attempt is unresolved
  124  --timeout stopped the command

A wrapped command's own status passes through, with 126, 127 and 128+n as in a
shell.

Results go to stdout, and messages to stderr. With --json, a command prints
exactly one JSON value, even for a refusal or an error. An error's code is
usage, invalid-input, held, stale, not-covered, exists, command-failed,
unavailable, unresolved, unsupported or storage.

Flags may come before or after arguments. A duration has a unit, as in 200ms,
30s, 5m, 2h or 7d. A bare number for --ttl or --wait is milliseconds. A leading
~/ in a path is the home directory, even where no shell has expanded it.`
	root.Example = `  fencepost attempt run --run-id build -- make
  fencepost run --lock db:migrations -- ./migrate`
	root.AddGroup(&cobra.Group{ID: groupAttempts, Title: "Attempts:"}, &cobra.Group{ID: groupLeases, Title: "Leases:"}, &cobra.Group{ID: groupAgents, Title: "Coding agents:"})
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		if err := a.checkFlags(cmd, args); err != nil {
			return err
		}
		return a.routeStore(cmd)
	}
	root.PersistentFlags().StringVar(&a.store, "store", "", "the store's `DIR`, or etcd://HOST:PORT/PREFIX (default: $FENCEPOST_STORE, else in git's directory, else .fencepost)")
	root.PersistentFlags().StringVar(&a.cwd, "cwd", "", "the `DIR` from which relative paths and the search for the store start; a wrapped command still runs here")
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(a.completion())
	return root
}

// group returns a command that only has verbs.
func group(use, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, SuggestionsMinimumDistance: 2, DisableFlagsInUseLine: true,
		// A mistyped verb is the mistake to report, and not the flags that it would take.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			if like := cmd.SuggestionsFor(args[0]); len(like) > 0 {
				return fmt.Errorf("unknown command %q, perhaps for %q", args[0], like[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SetOut(cmd.ErrOrStderr())
			_ = cmd.Help()
			return errors.New("a command is missing")
		},
	}
	// The search for the verb must know that --json takes no value.
	cmd.Flags().Bool("json", false, "")
	_ = cmd.Flags().MarkHidden("json")
	cmd.AddCommand(verbs...)
	return cmd
}

// verb finishes a command that wraps none, and so takes --json.
func (a *app) verb(cmd *cobra.Command, do func(args []string) error) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print one JSON value")
	return a.runs(cmd, do)
}

func (a *app) runs(cmd *cobra.Command, do func(args []string) error) *cobra.Command {
	cmd.DisableFlagsInUseLine = true
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		a.running, a.wraps = true, isWrapper(cmd)
		return do(args)
	}
	return cmd
}

// takes checks that there is one argument for each name.
func takes(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s is missing", names[len(args)])
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

func (a *app) version() *cobra.Command {
	return a.verb(&cobra.Command{
		Use: "version", Short: "Print the version and the build", Args: takes(),
		Example: "  fencepost version --json",
	}, func([]string) error {
		build := buildinfo.Read()
		a.result(build, "fencepost "+build.String())
		return nil
	})
}

func (a *app) completion() *cobra.Command {
	cmd := &cobra.Command{
		Use: "completion bash|zsh|fish|powershell", Short: "Print a shell's completion script",
		Example:   "  source <(fencepost completion bash)",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      cobra.MatchAll(takes("the shell's name"), cobra.OnlyValidArgs),
	}
	return a.runs(cmd, func(args []string) error {
		switch root := cmd.Root(); args[0] {
		case "bash":
			return root.GenBashCompletionV2(a.stdout, true)
		case "zsh":
			return root.GenZshCompletion(a.stdout)
		case "fish":
			return root.GenFishCompletion(a.stdout, true)
		default:
			return root.GenPowerShellCompletionWithDesc(a.stdout)
		}
	})
}
