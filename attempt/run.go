package attempt

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"

	"github.com/fencepost/fencepost/internal/attempt/control"
	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/streams"
)

// Run recovers the last attempt of a run, and then runs cmd as the next. It returns once
// the command and all that it started are gone. A run id has up to 128 letters, digits,
// dots, dashes and underscores; an empty one stands for a new run with a random id.
//
// A nil error means that the attempt finished with 0, and is proven unable to write again.
// If the last attempt is in the way, nothing is started, the report is that attempt's, and
// the error matches [ErrHeld] or [ErrUnresolved]. Once an attempt has begun, the report is
// its own, and any error is an [*ExitError].
//
// If ctx ends, Run stops the command's processes, settles the attempt as interrupted, and
// returns an error that also matches ctx.Err(). If this program is killed instead, the
// command goes on, and its attempt stays held until its last process has ended.
//
// A command that was stopped may have left a server at work. If that outlasts the grace, the error
// matches [ErrHeld] and the report has Connections. See Options.Drain and Options.Covers.
//
// With Options.Retries, the report and the error are those of the last try. Nothing is
// retried after a signal from Options.Signals, the end of ctx, a stream's failure, or another
// process's Kill, and a retry stops nobody else's attempt. Each try reads Stdin from where the first began,
// so that must be a file or an [io.Seeker]. If Stdin is a pipe, the retries end once a try
// has read from it. They also end once a try has used a pipe or a file with input in it that is
// in ExtraFiles, or that the command inherits. Before each retry, a regular file that the command
// was given for writing is cut back to where the first try began, unless it is in append mode or
// is also Stderr. If another process opens and writes it during the pause, the retries end. Any other
// output gets what every try writes.
//
// cmd is only a description: Run does not start or change it, and it can be used again.
// Path, Args, Dir, Env, Stdin, Stdout, Stderr and ExtraFiles mean what they do in package
// exec, and so does SysProcAttr.Credential, with which root can run a job that cannot touch the
// store. Any other setting is refused with [ErrInvalidInput]. If Path is empty, Args[0]
// is looked up as a shell would, and the attempt finishes with 127 if it is not found. If
// Stdin cannot be read or an output cannot be written, the attempt is interrupted. A stream
// that is not an [*os.File] breaks if this program dies, and then the attempt is interrupted
// too, unless that is an output and Options.Log has a copy.
// Run waits for each Write to an output, whatever ctx does.
//
// Unless its Stdin is a terminal, the command runs in a session of its own. So this program's
// Ctrl-C does not reach it, and its `kill 0` reaches neither this program nor another job.
//
// The command also gets FENCEPOST_RUN_ID, FENCEPOST_EPOCH, FENCEPOST_WORKSPACE, which is
// its private directory, and FENCEPOST_FENCE, which is for [Join]. With Options.Publish it
// gets FENCEPOST_OUTPUT, and a nil error also means that the output is published.
func (s *Store) Run(ctx context.Context, runID string, cmd *exec.Cmd, opts Options) (Report, error) {
	l, spec, err := s.prepare(ctx, cmd, opts)
	if err != nil {
		return Report{RunID: runID}, err
	}
	retries := control.Retries{Count: opts.Retries, Backoff: orDefault(opts.Backoff, defaultBackoff)}
	r, err := control.Run(ctx, l, runID, spec, retries)
	return export(r), exportError(err)
}

// prepare checks the arguments of Run or Start, and turns them into what a controller runs.
func (s *Store) prepare(ctx context.Context, cmd *exec.Cmd, opts Options) (l ledger.Ledger, spec control.Spec, err error) {
	if l, err = s.use(ctx); err != nil {
		return nil, spec, err
	}
	if err := cmp.Or(opts.check(), checkCommand(cmd, opts)); err != nil {
		return nil, spec, fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	if err := cmp.Or(opts.checkRecovery(), l.Supports(opts.Expire, opts.Publish != "")); err != nil {
		return nil, spec, err
	}
	spec = control.Spec{
		Streams:  streams.Spec{Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr, ExtraFiles: cmd.ExtraFiles},
		Recovery: opts.recovery(), Wait: opts.Wait, Once: opts.Once, OnceKey: opts.OnceKey, Keep: opts.Keep, Every: opts.Every, Expire: opts.Expire,
		InWorkspace: opts.InWorkspace, WorkspaceRoot: opts.WorkspaceRoot, Publish: opts.Publish, Verify: opts.Verify, OnStart: opts.started,
	}
	if opts.Log {
		spec.LogLimit = cmp.Or(opts.LogLimit, defaultLogLimit)
	}
	spec.Command, err = describe(cmd, opts)
	for i, c := range spec.Recovery.Covers {
		spec.Recovery.Covers[i] = cover.As(c, func(client *cover.Client) { client.Env, client.User = cmd.Environ(), spec.Command.Credential })
	}
	return l, spec, err
}
