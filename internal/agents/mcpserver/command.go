// Package mcpserver is the fencepost-server command, which offers leases to a coding agent as MCP
// tools over stdio. Each client starts a server of its own, and the servers share only the store.
package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/fencepost/fencepost/internal/sys/buildinfo"
	"github.com/fencepost/fencepost/internal/termtext"
)

const (
	commandName = "fencepost-server"
	// maxOwner is the store's limit. Past it, the server would start and then fail every claim.
	maxOwner = 1 << 10
)

// options are the command's flags.
type options struct{ root, store, owner string }

// Main runs the command line args, and returns the exit status.
func Main(args []string) int {
	cmd := Command()
	cmd.SetArgs(args[1:])
	if err := cmd.Execute(); err != nil {
		warn(err.Error())
		return 1
	}
	return 0
}

// Command returns the command and its flags. Its manual page is made from them too.
func Command() *cobra.Command {
	var opts options
	cmd := &cobra.Command{
		Use:   commandName + " [--root DIR] [--store DIR] [--owner NAME]",
		Short: "Serve Fencepost's leases to a coding agent, over MCP",
		Long: `Serve claims and fenced writes to one coding agent, as MCP tools over stdio:
claim, assert, renew, release, write, status, history, changes and restore.

An MCP client starts this command. The server's claims end when it does.`,
		Example: `  {"mcpServers": {"fencepost": {"command": "fencepost-server", "args": ["--root", "/path/to/project"]}}}`,
		Version: buildinfo.Read().String(),
		Args:    checkUsage,
		RunE:    func(*cobra.Command, []string) error { return run(opts) },

		DisableFlagsInUseLine: true, SilenceErrors: true, SilenceUsage: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	cmd.Flags().StringVar(&opts.root, "root", "", "the project's `DIR`, which no path may leave (default: the current directory)")
	cmd.Flags().StringVar(&opts.store, "store", "", "the store's `DIR` (default: the one that fencepost finds from the root)")
	cmd.Flags().StringVar(&opts.owner, "owner", "", "the holder's `NAME` (default: $FENCEPOST_OWNER, else the client's name and a unique suffix)")
	cmd.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return fmt.Errorf("%w; see `%s --help`", err, commandName) })
	return cmd
}

func checkUsage(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; give the project's directory as --root DIR", args[0])
	}
	// An empty value is most often an unset variable, and the default would protect the wrong thing.
	for _, name := range []string{"root", "store"} {
		if f := cmd.Flags().Lookup(name); f.Changed && f.Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	return nil
}

func run(opts options) error {
	owner := cmp.Or(opts.owner, os.Getenv("FENCEPOST_OWNER"))
	if len(owner) > maxOwner {
		return fmt.Errorf("the owner's name has %d bytes; the limit is %d", len(owner), maxOwner)
	}
	p, err := openProject(opts.root, opts.store)
	if err != nil {
		return err
	}
	if term.IsTerminal(int(os.Stdin.Fd())) {
		warn("waiting for an MCP client on stdin; see `" + commandName + " --help`")
	}
	// Parsing a large message leaves several copies of it behind. This limit is soft:
	// it only has them collected sooner.
	debug.SetMemoryLimit(min(debug.SetMemoryLimit(-1), 256<<20))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return serve(ctx, p, owner, os.Stdin, os.Stdout)
}

func warn(message string) {
	_, _ = fmt.Fprintln(os.Stderr, commandName+": "+termtext.Escape(termtext.Cut(message)))
}
