package cli

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// wrapper finishes a command that wraps another, which follows "--". before names
// the wrapper's own arguments.
func (a *app) wrapper(cmd *cobra.Command, before []string, do func(args []string, command keeper.Command) error) *cobra.Command {
	var command keeper.Command
	durationFlag(cmd, &command.Timeout, "timeout", 0, "stop the command after this long, and exit with 124")
	graceFlag(cmd, &command.Grace)
	stopSignalFlag(cmd, &command.StopSignal, "TERM")
	durationFlag(cmd, &command.Drain, "drain", math.MaxInt64, "how long the servers of a stopped command get to hang up")
	cmd.Flags().Var(&a.conflictCode, conflictFlag, "exit with this status, in place of 3, when nothing is started")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		if dash < 0 || dash == len(args) {
			return errors.New(`the command to run is missing, and belongs after "--"`)
		}
		return takes(before...)(cmd, args[:dash])
	}
	return a.runs(cmd, func(args []string) error {
		a.stderr = &impatientWriter{to: childproc.BlockingWriter(a.stderr)}
		caught, done := signals.StandIn()
		defer done()
		command.Args, command.Signals = args[len(before):], caught
		command.Drain = cmp.Or(command.Drain, keeper.NoDrain)
		command.Started = func(int) { signals.StepBack() }
		return do(args[:len(before)], command)
	})
}

// lingerFlag returns a function that gives the flag's value, or keeper.ByKind if it is absent.
func lingerFlag(cmd *cobra.Command) func() time.Duration {
	var value time.Duration
	durationFlag(cmd, &value, "linger", 0, "in place of waiting for the command's own work, give all that it leaves running this long")
	return func() time.Duration {
		if !cmd.Flags().Changed("linger") {
			return keeper.ByKind
		}
		return value
	}
}

const conflictFlag = "conflict-exit-code"

func isWrapper(cmd *cobra.Command) bool { return cmd.Flags().Lookup(conflictFlag) != nil }

// confinementFlags adds the flags that confine a command. writable names what its sandbox
// allows without being asked.
func confinementFlags(cmd *cobra.Command, c *confine.Confinement, writable string) {
	cmd.Flags().BoolVar(&c.Sandbox, "sandbox", false, "let the command write only to "+writable+" and a private TMPDIR")
	cmd.Flags().StringArrayVar(&c.Writable, "allow-write", nil, "with --sandbox, also let it write to `PATH`; may repeat")
	cmd.Flags().BoolVar(&c.Isolate, "isolate", false, "run the command in a PID namespace of its own, which no process outlives")
}

// checkConfinement refuses flags that cannot be honoured, before anything is created.
func (a *app) checkConfinement(c *confine.Confinement) (err error) {
	if len(c.Writable) > 0 && !c.Sandbox {
		return usageError{errors.New("--allow-write needs --sandbox; without that, the command can write anywhere")}
	}
	if err := a.makeAbsolute(c.Writable); err != nil {
		return err
	}
	*c, err = c.Checked()
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return service.Invalid(err)
	}
	return err
}
