package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

func (a *app) attemptRun() *cobra.Command {
	var runID, user, reportPath string
	opts := attempt.Options{Logger: a.logger()}
	cmd := &cobra.Command{
		Use: "run [flags] -- COMMAND...", Short: "Recover a run's last attempt, then run the next",
		Long: `Run COMMAND as the next attempt of a run, once the attempt before it is proven
unable to write. Nothing is started while that one is held (exit 3) or
unresolved (exit 5).

COMMAND sees FENCEPOST_RUN_ID, FENCEPOST_EPOCH, FENCEPOST_FENCE (the fence's
identity) and FENCEPOST_WORKSPACE (a fresh, private directory). With --publish
it must create $FENCEPOST_OUTPUT. The attempt waits for the background work of
COMMAND. A daemon that has detached itself is stopped after 5 s, and the attempt
then fails.

If COMMAND has to be stopped, the attempt is held until each server that it was
connected to has hung up. With --cover, its statements or containers are stopped
instead, however it has ended.

A run id has up to 128 letters, digits, dots, underscores and hyphens, and
starts with a letter or digit. The default is "auto-" and 20 hex digits. A once
key has up to 256 bytes, and needs --run-id. Only you may be able to write to a
--workspace-root. With --in-workspace, a relative program is still found from
your directory.

With --user, COMMAND and --verify get that user's groups, HOME, USER and LOGNAME.
The workspace is that user's until the attempt is settled. It is made beside the
path of --publish, or else under /var/tmp, since the user cannot enter the store.

The file of --report describes the last try, the attempt that made --once skip,
or the one that was in the way. It is replaced in one step, as "fencepost write"
does it. If it cannot be created, nothing starts, and if it cannot be written
later, a success exits with 1. A wrapper that is killed or fails early leaves
the old file, so check its startedAt.`,
		Example: `  fencepost attempt run --run-id build -- make
  fencepost attempt run --run-id build --wait 5m -- make
  fencepost attempt run --run-id backup --once-key "$(date +%F)" --retries 3 --quiet -- ./backup`,
	}
	cmd.Flags().StringVar(&runID, "run-id", "", "the run's `ID` (default: a fresh one)")
	recoveryFlags(cmd, &opts)
	cmd.Flags().BoolVar(&opts.Once, "once", false, "start nothing if the last attempt finished with 0")
	durationFlag(cmd, &opts.Expire, "expire", 0, "on etcd: let another host go on after this long without a renewal, and stop the command before that")
	cmd.Flags().BoolVar(&opts.InWorkspace, "in-workspace", false, "run the command in the attempt's workspace")
	cmd.Flags().StringVar(&opts.WorkspaceRoot, "workspace-root", "", "make the workspace under `DIR` (default: in the store)")
	cmd.Flags().StringVar(&user, "user", "", "as root: run the command as `USER[:GROUP]`, who cannot touch the store")
	var confinement confine.Confinement
	confinementFlags(cmd, &confinement, "its workspace")
	linger := lingerFlag(cmd)
	jobFlags(cmd, &opts)
	cmd.Flags().StringVar(&reportPath, "report", "", "write the last attempt's JSON to `FILE`")
	cmd.Flags().StringVar(&opts.Publish, "publish", "", "on success, put the file or directory $FENCEPOST_OUTPUT in the place of `PATH`")
	cmd.Flags().StringVar(&opts.Verify, "verify", "", "publish only if this shell `COMMAND` accepts $FENCEPOST_OUTPUT, whatever its size")
	var q quiet
	a.wrapper(cmd, nil, func(_ []string, command keeper.Command) error {
		report, err := a.prepareJob(&opts, runID, reportPath)
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("verify") && (opts.Verify == "" || opts.Publish == "") {
			return usageError{errors.New("--verify needs a command, and --publish")}
		}
		if err := a.resolvePublish(cmd, &opts, report); err != nil {
			return err
		}
		if err := a.checkConfinement(&confinement); err != nil {
			return err
		}
		program := &exec.Cmd{Args: command.Args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
		if cmd.Flags().Changed("user") {
			if err := runAs(program, user); err != nil {
				return fmt.Errorf("%w: --user: %w", attempt.ErrInvalidInput, err)
			}
		}
		opts.Sandbox, opts.AllowWrite, opts.Isolate = confinement.Sandbox, confinement.Writable, confinement.Isolate
		store, err := a.attempts(a.storeToRun(runID, opts.Once || opts.OnceKey != ""))
		if err == nil {
			opts.WorkspaceRoot, err = a.absolute(opts.WorkspaceRoot)
		}
		if err != nil {
			return err
		}
		opts.Timeout, opts.Grace, opts.Signals = command.Timeout, exactly(command.Grace), command.Signals
		opts.StopSignal, opts.Drain = command.StopSignal, command.Drain
		if cmd.Flags().Changed("every") {
			opts.Every = exactly(opts.Every)
		}
		if given := linger(); given != keeper.ByKind {
			opts.Linger = exactly(given)
		}
		opts.OnStart = onLastStart(opts.Retries, command.Started)
		q.silence(program, &opts)
		r, err := store.Run(context.Background(), runID, program, opts)
		outcome := a.explainRun(r, err, opts)
		if _, unexplained := errors.AsType[exitStatus](outcome); unexplained && q.on {
			a.Warn(err.Error()) // The log may be empty, and cron mails no status.
		}
		return a.writeReport(report, r, outcome)
	})
	return a.quietFlag(cmd, &q, &opts)
}

// explainRun tells the user what the exit status cannot, and returns that status.
func (a *app) explainRun(r attempt.Report, err error, opts attempt.Options) error {
	exit, began := errors.AsType[*attempt.ExitError](err)
	switch {
	case err != nil && !began && r.Err() != nil:
		return a.withAdvice(err, r, opts)
	case err != nil && !began:
		return err
	case r.Skipped && len(r.Stopped) > 0:
		a.Warn(fmt.Sprintf("%s has already finished, but these were stopped before they ended: %s; nothing was started", attemptName(r), describeStopped(r)))
	case r.Skipped:
		a.Warn(attemptName(r) + " has already finished; nothing was started")
	default:
		a.warnOfRemains(r, opts)
	}
	if !began {
		return nil
	}
	if r.Cause == attempt.CauseLeftovers {
		remedy := "start a daemon outside the attempt, or give --linger to allow more time or to accept this"
		if len(r.Covers) > 0 && !slices.ContainsFunc(r.Stopped, func(p attempt.Process) bool { return p.Pid != 0 }) {
			remedy = "have the command wait for it or end it, or give --linger 0 to accept this"
		}
		exit.Err = fmt.Errorf("%w; %s", exit.Err, remedy)
	}
	if !r.Settled() { // some of it may still be at work
		exit.Status = max(exit.Status, exitError)
	}
	return passOn(exit.Status, exit.Err)
}

// warnOfRemains names what an attempt that has just run left behind.
func (a *app) warnOfRemains(r attempt.Report, opts attempt.Options) {
	remedy := "raise --linger if it needs longer"
	if len(r.Covers) > 0 {
		remedy = "have the command wait for it if it needs longer"
	}
	// An interrupted attempt is known to be incomplete, and its leftovers get no time.
	if len(r.Stopped) > 0 && r.State != attempt.StateInterrupted && opts.Linger != attempt.None {
		a.Warn("stopped what the command left running: " + describeStopped(r) + "; check what that was writing, and " + remedy)
	}
	if err := r.Err(); err != nil {
		a.Warn(fmt.Sprintf("%v; `fencepost attempt recover %s%s` or the next attempt tries again", err, r.RunID, coverFlags(r)))
	} else if r.Workspace != nil && r.Workspace.State == attempt.WorkspaceQuarantined {
		until := "`fencepost attempt gc --purge` deletes old ones"
		if r.Publication != nil && !r.Publication.Published {
			until = "the next try deletes the output in it"
		}
		a.Warn(fmt.Sprintf("kept the workspace %s, because %s; %s", r.Workspace.Path, r.Workspace.Reason, until))
	}
}

func describeStopped(r attempt.Report) string {
	var names []string
	for _, p := range r.Stopped {
		if p.Pid == 0 {
			names = append(names, p.Command)
		} else {
			names = append(names, fmt.Sprintf("pid %d (%s)", p.Pid, p.Command))
		}
	}
	return strings.Join(names, ", ")
}

// jobFlags adds the flags for a job that nobody watches.
func jobFlags(cmd *cobra.Command, opts *attempt.Options) {
	flags := cmd.Flags()
	flags.StringVar(&opts.OnceKey, "once-key", "", "start nothing if an attempt with this `TEXT` as its key has finished with 0")
	flags.Var(positive{&opts.Keep, "N"}, "keep", "keep the run's newest N attempts, and remove older ones (default: as last time, at first 100)")
	durationFlag(cmd, &opts.Every, "every", 0, `how often a success is due; "jobs" shows the run as overdue a tenth of this later (default: as last time; 0 is never)`)
	flags.IntVar(&opts.Retries, "retries", 0, "try up to `N` more times after a failure or a timeout, each time after proof")
	durationFlag(cmd, &opts.Backoff, "backoff", time.Second, "the pause before the first retry; it doubles each time")
	flags.BoolVar(&opts.Log, "log", false, `also copy the command's output to the attempt, for "attempt logs"`)
	flags.Var((*byteSize)(&opts.LogLimit), "log-limit", "the most that the log takes, in bytes or with K, M or G, from 1K (default: 64M)")
}

// prepareJob checks the flags before anything starts. The result is nil without --report.
func (a *app) prepareJob(opts *attempt.Options, runID, reportPath string) (*reportFile, error) {
	opts.Backoff = exactly(opts.Backoff)
	switch {
	case opts.LogLimit != 0 && !opts.Log:
		return nil, usageError{errors.New("--log-limit needs --log or --quiet")}
	case opts.OnceKey != "" && runID == "":
		return nil, usageError{errors.New("--once-key needs --run-id, since each call would otherwise start a new run")}
	case opts.Once && runID == "":
		a.Warn("--once skips nothing without --run-id, since each call then starts a new run")
	}
	path, err := a.absolute(reportPath)
	if err != nil || path == "" {
		return nil, err
	}
	report, err := prepareReport(path)
	if err != nil {
		return nil, fmt.Errorf("%w: --report: %w", attempt.ErrInvalidInput, err)
	}
	return report, nil
}

// onLastStart calls started only for the last try that there can be. The wrapper lets go of
// its pipes then, and until then a retry needs them.
func onLastStart(retries int, started func(pid int)) func(attempt.Report) {
	return func(r attempt.Report) {
		if retries == 0 {
			started(r.Processes[0].Pid)
		}
		retries--
	}
}

// A byteSize is a flag that takes a number of bytes, or of KiB, MiB or GiB.
type byteSize int64

func (*byteSize) Type() string     { return "SIZE" }
func (b *byteSize) String() string { return strconv.FormatInt(int64(*b), 10) }

func (b *byteSize) Set(s string) error {
	shifts := map[string]int{"": 0, "K": 10, "KIB": 10, "M": 20, "MIB": 20, "G": 30, "GIB": 30}
	unit := strings.TrimLeft(s, "0123456789")
	shift, known := shifts[strings.ToUpper(unit)]
	n, err := strconv.ParseInt(strings.TrimSuffix(s, unit), 10, 64)
	if err != nil || !known || n == 0 || n > math.MaxInt64>>shift {
		return errors.New("want a size such as 500K, 64M or 2G")
	}
	*b = byteSize(n << shift)
	return nil
}

// resolvePublish makes the path of --publish absolute. An empty one is most often a shell
// variable that is not set, and must not mean a run that succeeds and publishes nothing.
func (a *app) resolvePublish(cmd *cobra.Command, opts *attempt.Options, report *reportFile) (err error) {
	if opts.Publish == "" && cmd.Flags().Changed("publish") {
		return usageError{errors.New("--publish needs a path")}
	}
	opts.Publish, err = a.absolute(opts.Publish)
	if err != nil || opts.Publish == "" || report == nil {
		return err
	}
	// A path that cannot be resolved is refused later, with the reason.
	if path, err := realpath.Of(opts.Publish); err == nil && path == report.path {
		return usageError{fmt.Errorf("--report and --publish both name %s, so the report would replace the result", path)}
	}
	return nil
}
