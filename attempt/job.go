package attempt

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

	"github.com/fencepost/fencepost/internal/attempt/control"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// A Job is a handle on one attempt, from [Store.Start] or [Store.Attach]. It is safe for concurrent
// use. The attempt does not depend on the handle, and goes on if this program dies. Any number of
// handles, in any processes, may follow one attempt.
type Job struct {
	job control.Job
	// attached ends with Detach.
	attached context.Context
	detach   context.CancelFunc
}

var errDetached = fmt.Errorf("the job is detached: %w", fs.ErrClosed)

func newJob(job control.Job) *Job {
	attached, detach := context.WithCancel(context.Background())
	return &Job{job, attached, detach}
}

// Start is [Store.Run], but returns once the command runs. ctx covers only the start: if it ends
// first, no command is left running. If Options.Once finds the work done, the Job is the earlier
// attempt, and its report has Skipped set. A Job is one attempt, so Options.Retries is refused.
//
// The attempt is settled when its processes are gone, whether or not Wait is called. A job that is
// to outlive this program needs streams that are nil or an [*os.File]. Use Options.Log for its output.
func (s *Store) Start(ctx context.Context, runID string, cmd *exec.Cmd, opts Options) (*Job, error) {
	l, spec, err := s.prepare(ctx, cmd, opts)
	if err != nil {
		return nil, err
	} else if opts.Retries > 0 {
		return nil, fmt.Errorf("%w: Start makes one attempt; use Run for retries", ErrInvalidInput)
	}
	job, _, err := control.Start(ctx, context.WithoutCancel(ctx), l, runID, spec)
	if err != nil {
		return nil, exportError(err)
	}
	return newJob(job), nil
}

// Attach returns a handle on the last attempt of a run, whichever process has started it, and
// whether or not it is over. It changes nothing. The handle goes by the Grace and the Strict that
// the job was started with, and needs its covers to settle it. If the run has no attempt, the error
// matches [fs.ErrNotExist]. On etcd, another host's attempt can be waited for, but not signalled or stopped.
func (s *Store) Attach(ctx context.Context, runID string, covers ...Cover) (*Job, error) {
	l, run, err := s.useRun(ctx, runID)
	if err == nil {
		err = Options{Covers: covers}.checkRecovery()
	}
	if err != nil {
		return nil, err
	}
	job, err := control.Attach(ctx, l, run, coversOf(covers))
	if err != nil {
		return nil, err
	}
	return newJob(job), nil
}

// Report returns the attempt as it stands. Like [Store.List], it proves nothing of an open one.
func (j *Job) Report() Report { return export(j.job.Report()) }

// Signal sends a signal to the command or, once that has exited, to what it left running. After
// TERM, HUP, INT, QUIT or ABRT the attempt counts as interrupted, whatever the command exits with.
// If the command and all that it started have ended, the error is [os.ErrProcessDone].
func (j *Job) Signal(sig os.Signal) error {
	number, ok := sig.(syscall.Signal)
	if !ok || number < 0 || number > signals.Highest {
		return fmt.Errorf("%w: %v is no signal of this system", ErrInvalidInput, sig)
	} else if j.attached.Err() != nil {
		return errDetached
	}
	return j.job.Signal(number)
}

// Stop sends TERM, or the job's Options.StopSignal, to the command and all that it started, and KILL
// after its Options.Grace.
// A nil error means that the attempt is settled, so that nothing of it can write again. If it had
// ended already, it keeps its verdict. If ctx ends first, the error matches ctx.Err(), and a stop
// that has begun goes on. It matches [ErrHeld] if a server that the command was talking to is still at
// work after the grace. Stop or Wait settles the attempt once that has hung up.
//
// The cause of the interruption is [CauseCancelled] for a job from Start, and [CauseKilled] for
// one from Attach.
func (j *Job) Stop(ctx context.Context) error {
	return exportError(j.untilDetached(ctx, j.job.Stop))
}

// Wait returns once the attempt is over, with the report and the error that [Store.Run] would
// give. It may be called again. If ctx ends first, only the wait ends: the error matches
// ctx.Err(), and is no [*ExitError].
func (j *Job) Wait(ctx context.Context) (Report, error) {
	r := j.job.First()
	err := j.untilDetached(ctx, func(ctx context.Context) (err error) {
		r, err = j.job.Wait(ctx)
		return err
	})
	return export(r), exportError(err)
}

// Detach lets go of the job, which runs on under its keeper until it ends or times out. A later
// [Store.Attach], Recover or Run settles it. Signal, Stop and Wait then fail with [fs.ErrClosed],
// also where they are in progress. If the job has a stream that is not a file, this program goes
// on copying that for as long as it lives.
func (j *Job) Detach() {
	j.detach()
	j.job.Detach()
}

// untilDetached makes a call whose context also ends with Detach.
func (j *Job) untilDetached(ctx context.Context, call func(context.Context) error) error {
	if j.attached.Err() != nil {
		return errDetached
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(j.attached, cancel)()
	err := call(ctx)
	if err != nil && j.attached.Err() != nil {
		return errDetached
	}
	return err
}
