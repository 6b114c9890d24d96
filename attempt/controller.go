package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
)

// A controller takes one attempt through its steps:
//
//	intent → create fence → record identity → hold → provision → record workspace
//	       → keeper → record exit → release → fence → dispose → record proof
//
// From "release" on it is just another reconciler.
type controller struct {
	job
	run     journal.Run
	attempt journal.Attempt
	setup   journal.Setup
	hold    *attemptfence.Hold
	// wrapper is nil until the keeper has had its order.
	wrapper *keeper.Wrapper[task]
	// timedOut is set if the command was stopped at its timeout, and expired if for want of a renewal.
	timedOut, expired bool
	// In a shared store, ownHead is the head once that is this attempt, and takeUnsure
	// says that the swap got no answer.
	ownHead    head.Entry
	takeUnsure bool
}

// control runs the job as one epoch of a run.
func (j job) control(ctx context.Context, run journal.Run, epoch int) (Report, error) {
	target, err := j.target()
	if err != nil {
		return Report{RunID: run.ID}, err
	}
	attempt, prepared, err := run.Take(epoch)
	if errors.Is(err, journal.ErrTaken) {
		return Report{}, errOvertaken
	} else if err != nil {
		return Report{RunID: run.ID}, fmt.Errorf("start run %s epoch %d: %w", run.ID, epoch, err)
	}
	prepared = sync.OnceFunc(prepared)
	defer prepared()

	c := &controller{job: j, run: run, attempt: attempt}
	c.setup = journal.Setup{Marks: c.command.NewMarks().StoredIn(attempt.Dir).WithRoster(attempt.RosterPath()), Controller: childproc.Self(), WorkspaceRoot: j.WorkspaceRoot}
	c.setup.About, c.setup.Publish = j.about(), target
	// The keeper starts up while we wait for the disk. It does nothing without an order.
	var wrapper *keeper.Wrapper[task]
	keeperStarted := inBackground(func() (err error) {
		wrapper, err = c.duty().Start(c.command, c.setup.Marks, c.call)
		return err
	})
	defer func() {
		if c.hold != nil {
			_ = c.hold.Release() // It has been released already, unless OnStart or the Logger has panicked.
		}
	}()
	status := 1
	if err = cmp.Or(c.enter(), keeperStarted()); err == nil {
		prepared()
		status, err = c.work(ctx, wrapper)
	}
	if wrapper != nil && c.wrapper == nil {
		wrapper.Dismiss()
	}
	records, r := read(attempt) // while the hold still keeps gc away
	if c.wrapper != nil && c.wrapper.Unseen && isInit(c.setup.Controller) {
		c.hold = nil // Others take its end for the end of the container, so it must last until then.
	}
	if c.hold != nil {
		if releaseErr := c.hold.Release(); err == nil && releaseErr != nil {
			c.Warn(releaseErr.Error())
		}
	}

	r, overtaken := c.conclude(context.WithoutCancel(ctx), records, r)
	r, untold := c.tellHosts(context.WithoutCancel(ctx), r)
	if c.wrapper == nil {
		if attempt.WasStopped() {
			_, r = read(attempt)
			err = errStoppedEarly
		} else if overtaken || errors.Is(err, errOvertaken) || c.superseded() {
			// Two stale controllers can meet in one directory, and make each other fail.
			return Report{}, errOvertaken
		}
		err = fmt.Errorf("start %s: %w", r.name(), err)
	}
	if untold != nil {
		return r, c.notShared(r, status, err, untold)
	}
	if r.Succeeded() && !c.streams.failed.Load() {
		return r, nil
	}
	if target != nil && status == 0 && err == nil {
		status, err = 1, j.notPublished(r)
	}
	switch r.Cause {
	case CauseLeftovers:
		status, err = 1, keeper.Failure(err, r.Reason)
	case CauseKilled: // unlike a signal, that was not the caller's own doing
		status = max(status, 1)
	}
	return r, &ExitError{Status: status, Err: err, verdict: r.verdict(), signalled: c.signalled(r)}
}

// inBackground starts f, and returns a function that waits for its result, once.
func inBackground(f func() error) (wait func() error) {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return func() error { return <-result }
}

// conclude settles the controller's own attempt, once it has released its hold. records
// and last are what it read just before.
func (c *controller) conclude(ctx context.Context, records journal.Records, last Report) (_ Report, overtaken bool) {
	if c.wrapper == nil && (last.gone() || records.Identity != nil && records.Setup() == nil) {
		// These may have been created after the reconciler's own sweep.
		_ = c.attempt.DiscardFence()
		c.attempt.GiveRoomBack()
		return last, true
	}
	if c.isNotOurs(last) {
		return c.replaced(), false
	}
	own := c.call
	own.Kill, own.waitUntil = false, time.Now().Add(settleWait)
	own.interrupted = c.interruption
	r := own.settleFrom(c.attempt, records, last)
	if r.State == StateHeld {
		r = own.reconcile(ctx, c.attempt)
	}
	if c.isNotOurs(r) {
		return c.replaced(), false
	}
	if r.State == StateUnresolved && last.State == StateOpen && (c.superseded() || r.gone() && isFresh(c.run.ID)) {
		// Another process has settled it, and gc has removed the proof. Only the keeper's
		// word that the tree was gone can still make it a success.
		r = last
		r.State, r.Workspace = StateInterrupted, nil
		if records.TreeDrained() {
			r.State, r.Proof = own.endOf(records), proofFor(c.setup.Marks, ProofTree)
		}
	}
	return r, false
}

// isNotOurs reports whether r is of another attempt with our epoch, after our command has
// run. That takes a store that was deleted or replaced meanwhile.
func (c *controller) isNotOurs(r Report) bool {
	return c.wrapper != nil && r.Fence != nil && *r.Fence != c.setup.Fence
}

func (c *controller) replaced() Report {
	r := Report{RunID: c.attempt.RunID, Epoch: c.attempt.Epoch, Fence: new(c.setup.Fence)}
	return r.unresolved(errors.New("its records are gone, and another attempt has taken its epoch"))
}

// superseded reports whether the run has gone on to a later epoch.
func (c *controller) superseded() bool {
	latest, err := c.run.Latest()
	return err == nil && latest > c.attempt.Epoch
}

// enter ends with a hold on a recorded fence. From then on no later epoch can be
// taken, because this one cannot be settled.
func (c *controller) enter() (err error) {
	// The epoch and the fence need no order, but the identity needs both to be durable.
	secured := inBackground(func() error { return c.run.Secure(c.attempt.Epoch) })
	if err := c.attempt.SetRoomAside(); err != nil {
		return cmp.Or(secured(), c.explainNoRoom(err))
	}
	owner := attemptfence.Owner{RunID: c.attempt.RunID, Epoch: c.attempt.Epoch, Worker: "fencepost/" + strconv.Itoa(c.setup.Controller.Pid)}
	c.setup.Fence, err = attemptfence.Create(c.attempt.FencePath(), owner)
	if err = cmp.Or(secured(), err); err != nil {
		return err
	}
	if err = c.attempt.Publish(journal.Identity{Setup: &c.setup}); errors.Is(err, journal.ErrTaken) {
		return errOvertaken
	} else if err != nil {
		return err
	}
	// Each of these means a reconciler at work; ErrInUse, one in this process.
	c.hold, err = attemptfence.TryAcquire(c.setup.Fence)
	if errors.Is(err, attemptfence.ErrFenced) || errors.Is(err, attemptfence.ErrBusy) || errors.Is(err, attemptfence.ErrInUse) {
		return errOvertaken
	} else if err != nil {
		return err
	}
	// Our epoch may be an old one whose name gc has freed while we were frozen.
	latest, err := c.run.Latest()
	if err == nil && latest != c.attempt.Epoch {
		return errOvertaken
	}
	return err
}

// work provisions the workspace and runs the command in the keeper's care.
func (c *controller) work(ctx context.Context, wrapper *keeper.Wrapper[task]) (status int, err error) {
	if err := c.takeHead(ctx); err != nil {
		return 1, err
	}
	if c.Log {
		if err := c.attempt.CreateLog(); err != nil {
			return 1, fmt.Errorf("create the log: %w", err)
		}
	}
	workspace, err := c.provision()
	if err == nil {
		err = c.prepareOutput(workspace)
	}
	if err == nil {
		err = c.place(&wrapper.Command, workspace)
	}
	if err == nil {
		err = ctx.Err()
	}
	if err == nil {
		err = c.outputs.cutBack()
	}
	if err != nil {
		return 1, err
	}
	c.wrapper = wrapper
	c.streams.begin()
	t := task{
		Fence: c.setup.Fence, Dir: keeper.Text(c.attempt.Dir), LogLimit: c.logLimit(), Shared: c.sharedTask(),
		Output: keeper.Text(c.output(workspace)), Verify: keeper.Text(c.Verify), Relayed: c.streams.canLoseData(c.Log),
	}
	status, err = wrapper.RunToEnd(ctx, t)
	if errors.Is(err, keeper.ErrKilled) && wrapper.Overdue() {
		err = keeper.ErrOverdue
	}
	c.finishStreams()
	if t.Relayed && !c.streams.failed.Load() {
		err = cmp.Or(err, c.confirmStreams(t))
	}
	c.timedOut, c.expired = errors.Is(err, ErrTimedOut), errors.Is(err, ErrLost)
	if errors.Is(err, context.Canceled) || err == nil && c.streams.failed.Load() {
		err = whyEnded(ctx)
	}
	if lost := attemptworkspace.CheckHold(c.setup.Fence, c.hold); lost != nil && err == nil {
		return 1, fmt.Errorf("the command exited with %d, but its hold cannot be confirmed: %w", status, lost)
	}
	return status, err
}

// confirmStreams lets the keeper's record of the exit count. Had this process died instead,
// the command would have taken that for the end of its input, and its last output would be lost.
func (c *controller) confirmStreams(t task) error {
	records, _ := read(c.attempt) // the settling that follows reports a damaged record
	if records.Exit == nil || !records.Exit.ToConfirm {
		return nil
	}
	t.Relayed = false
	if err := c.attempt.Confirm(t.endedByItself(*records.Exit)); err != nil {
		return fmt.Errorf("record that the command's streams arrived whole: %w", err)
	}
	return nil
}

// whyEnded returns an error that matches both ctx.Err() and its cause, unless that is a
// stream's failure and so not the caller's doing.
func whyEnded(ctx context.Context) error {
	cause := context.Cause(ctx)
	if _, ofStream := errors.AsType[streamError](cause); ofStream || cause == nil || errors.Is(cause, ctx.Err()) {
		return cmp.Or(cause, context.Canceled)
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}

// provision makes the workspace, and returns its path once that is on record.
func (c *controller) provision() (string, error) {
	if err := ensureRoot(c.setup.WorkspaceRoot); err != nil {
		return "", fmt.Errorf("create the workspace root: %w", err)
	}
	ref, err := attemptworkspace.Provision(c.setup.WorkspaceRoot, c.setup.Fence, c.hold)
	if err != nil {
		return "", err
	}
	if err := c.attempt.Publish(journal.Workspace{Ref: ref, Setup: c.setup}); err != nil {
		return "", err
	}
	return ref.Path(), attemptworkspace.CheckHold(c.setup.Fence, c.hold)
}

// place tells the command which attempt it is.
func (c *controller) place(command *keeper.Command, workspace string) error {
	identity, err := c.setup.Fence.MarshalJSON()
	if err != nil {
		return err
	}
	command.Env = append(slices.Clip(command.Env),
		"FENCEPOST_RUN_ID="+c.attempt.RunID,
		"FENCEPOST_EPOCH="+strconv.Itoa(c.attempt.Epoch),
		"FENCEPOST_WORKSPACE="+workspace,
		fenceVariable+"="+string(identity),
	)
	command.Writable = append(slices.Clip(command.Writable), workspace)
	if output := c.output(workspace); output != "" {
		command.Env = append(command.Env, "FENCEPOST_OUTPUT="+output)
	}
	if c.InWorkspace {
		command.Env, command.Dir = append(command.Env, "PWD="+workspace), workspace
	}
	if c.OnStart != nil {
		command.Started = func(pid int) {
			fence := c.setup.Fence
			r := Report{
				RunID: c.attempt.RunID, Epoch: c.attempt.Epoch, State: StateOpen,
				Fence: &fence, Workspace: &Workspace{State: WorkspacePresent, Path: workspace},
				Processes: []Process{{pid, childproc.CommandLine(c.command.Args)}},
			}
			records := journal.Records{Identity: &journal.Identity{Setup: &c.setup}}
			c.OnStart(r.withAbout(c.attempt, records).withPublication(records))
		}
	}
	return nil
}
