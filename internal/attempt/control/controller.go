package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/streams"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/pin"
)

// A controller takes one attempt through its steps:
//
//	take the epoch → create the fence → record it → hold → begin in the ledger → provision
//	  → record the workspace → run the command under a keeper → release → settle → tell the ledger
//
// From "release" on it does what any recovery would. So it may die at any step.
type controller struct {
	spec    Spec
	ledger  ledger.Ledger
	turn    ledger.Turn
	attempt journal.Attempt
	setup   journal.Setup
	hold    *attemptfence.Hold
	streams *streams.Streams
	keeper  *keeper.Wrapper[keep.Task]
	task    keep.Task
	// launch sets keeper, unless it fails or the attempt is a chore.
	launch errgroup.Group
	// leave releases the lock that shows `fencepost jobs` that the attempt still has its controller.
	leave func()
	// ordered says that the keeper has been told to start the command.
	ordered bool
	// unseen says that the keeper died, and the tree was not seen to end.
	unseen bool
	// draining says that the keeper has outlived the tree, to wait for servers. signalledInDrain says
	// that a signal has ended our own wait for those.
	draining, signalledInDrain bool
	// awaitTrim is set while old attempts are being removed.
	awaitTrim func()
	// stop has the keeper stop the command.
	stop context.CancelCauseFunc

	// first is the report of the attempt as it began. started is closed once the command runs.
	first   report.Report
	started chan struct{}
	// done is closed once final and err are set.
	done  chan struct{}
	final report.Report
	err   error
}

// startEpoch starts the attempt that turn allows. Its results are those of startNextEpoch.
func startEpoch(starting, running context.Context, l ledger.Ledger, turn ledger.Turn, run journal.Run, spec Spec) (Job, report.Report, error) {
	running, stop := context.WithCancelCause(running)
	c := &controller{spec: spec, ledger: l, turn: turn, stop: stop, leave: func() {}, started: make(chan struct{}), done: make(chan struct{})}
	var err error
	if c.streams, err = streams.Open(spec.Streams, stop); err != nil {
		stop(nil)
		return nil, report.Report{RunID: run.ID}, err
	}
	defer func() {
		if !c.ordered {
			c.letGo()
		}
	}()
	prepared, err := c.takeEpoch(run)
	if err != nil {
		return nil, report.Report{RunID: run.ID}, err
	}
	c.leave = c.attempt.Attend()
	if err := c.prepare(starting, prepared); err != nil {
		r, err := c.conclude(running, 1, err)
		return nil, r, err
	}

	c.ordered = true
	ended, announced := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(c.done)
		defer c.letGo()
		defer c.watchCovers()()
		status, err := c.supervise(running)
		close(ended)
		<-announced // The attempt must stay open until OnStart has returned.
		if c.final, c.err = c.first, err; !errors.Is(err, keeper.ErrDetached) {
			c.final, c.err = c.conclude(running, status, err)
		}
	}()
	keepStarting := context.AfterFunc(starting, func() { stop(whyEnded(starting)) })
	select {
	case <-c.started:
	case <-ended:
	}
	calledOff, runs := !keepStarting(), c.first.State != ""
	func() {
		defer close(announced) // even if OnStart panics
		if runs {
			spec.OnStart(c.first)
		}
	}()
	if calledOff || !runs {
		if <-c.done; c.err != nil {
			return nil, c.final, c.err
		}
	}
	return c, c.first, nil
}

// letGo frees all that the controller still has.
func (c *controller) letGo() {
	if c.awaitTrim != nil {
		c.awaitTrim()
	}
	if c.keeper != nil && !c.ordered {
		c.keeper.Dismiss()
	} else if c.draining {
		c.keeper.Leave()
	}
	if c.hold != nil {
		_ = c.hold.Release()
	}
	c.streams.Finish()
	c.leave()
	c.stop(nil)
}

// takeEpoch makes the attempt's directory. Until prepared is called, other processes wait a moment
// before they take the attempt for dead and abort it.
func (c *controller) takeEpoch(run journal.Run) (prepared func(), err error) {
	if path := c.spec.Publish; path != "" {
		if c.setup.Publish, err = journal.NewTarget(path); err != nil {
			return nil, fmt.Errorf("cannot publish to %s: %w", path, err)
		}
		c.setup.Publish.DespiteLeftovers = c.spec.Command.Linger == 0
	}
	late := !c.spec.use.HasBegun() // There was no journal to lock, or no id yet.
	if late {
		if err := run.CreateJournal(); err != nil {
			return nil, fmt.Errorf("start run %s: %w", run.ID, err)
		} else if err := ledger.Using(c.spec.use.Begin, run); err != nil {
			return nil, err
		}
	}
	epoch, err := c.turn.Epoch()
	if late && epoch > 1 { // What was read without the lock may be of a run that has been forgotten since.
		return nil, ledger.ErrOvertaken
	} else if err == nil {
		c.attempt, prepared, err = run.Take(epoch)
	}
	if errors.Is(err, journal.ErrTaken) {
		return nil, ledger.ErrOvertaken
	} else if err != nil {
		return nil, fmt.Errorf("start run %s epoch %d: %w", run.ID, epoch, err)
	}
	return prepared, nil
}

// prepare takes every step up to the start of the command.
func (c *controller) prepare(ctx context.Context, prepared func()) error {
	a, spec, command := c.attempt, c.spec, c.spec.Command
	command.Files = c.streams.Files
	c.describe()

	// The keeper starts up while we wait for the disk. It does nothing without an order.
	role, shared := c.turn.Keeper()
	marks := c.setup.Marks
	c.launch.Go(func() (err error) {
		c.keeper, err = role.Launch(command, marks, spec.Recovery.Listener)
		return err
	})
	err := cmp.Or(c.holdNewFence(), c.launch.Wait())
	prepared()
	if err == nil {
		err = c.keeper.Ready(ctx) // Once the workspace is on record, a refusal would look like a command that was cut short.
	}
	if err == nil {
		err = c.turn.Begin(ctx, c.setup, spec.Expire)
	}
	if err != nil {
		return err
	}
	c.noteStart(ctx)
	c.startTrimming(ctx)
	if spec.LogLimit > 0 {
		if err := a.CreateLog(); err != nil {
			return fmt.Errorf("create the log: %w", err)
		}
	}
	workspace, err := c.provision()
	if err != nil {
		return err
	}
	shared.Expire, shared.Strict = spec.Expire, spec.Recovery.Strict
	c.task = keep.Task{
		ID: keep.Identity{Fence: c.setup.Fence}, Dir: a.Dir, LogLimit: spec.LogLimit, Shared: shared,
		Verify: spec.Verify, Relayed: c.streams.CanLoseData(spec.LogLimit > 0),
		Docker: cover.ProxyFor(spec.Recovery.Covers, c.setup.Fence.Nonce()),
	}
	if err := cmp.Or(c.completeCommand(workspace), ctx.Err()); err != nil || spec.retry == nil {
		return err
	}
	return spec.retry.outputs.CutBack()
}

// describe fills in the setup, but for the fence and the control group.
func (c *controller) describe() {
	c.setup.Marks = c.spec.Command.NewMarks().StoredIn(c.attempt.Dir).WithRoster(c.attempt.RosterPath())
	c.setup.Controller, c.setup.WorkspaceRoot, c.setup.About = proctree.Self(), c.spec.WorkspaceRoot, c.spec.about()
	if user := c.spec.otherUser(); user != nil {
		c.setup.User = &user.UID
	}
}

// holdNewFence creates the fence, records it, and takes a hold on it. From then on no later epoch
// can be taken, because this one cannot be settled.
func (c *controller) holdNewFence() (err error) {
	a := c.attempt
	// The epoch and the fence are synced side by side. The identity record needs both to be durable.
	var epochSync errgroup.Group
	epochSync.Go(func() error { return a.Run().Secure(a.Epoch) })
	if err = a.SetRoomAside(); err != nil {
		err = explainNoRoom(a.Journal(), err)
	} else {
		c.setup.Fence, err = attemptfence.Create(a.FencePath(), attemptfence.Owner{RunID: a.RunID, Epoch: a.Epoch, Worker: "fencepost/" + strconv.Itoa(c.setup.Controller.Pid)})
	}
	if _ = c.launch.Wait(); c.keeper != nil {
		c.setup.Marks = c.keeper.Marks()
	}
	if err = cmp.Or(epochSync.Wait(), err); err == nil {
		err = a.Publish(journal.Identity{Setup: &c.setup})
	}
	if err == nil {
		c.hold, err = attemptfence.TryAcquire(c.setup.Fence)
	}
	// Each of these means that somebody is recovering the attempt. With ErrInUse, it is another
	// goroutine of this process.
	if errors.Is(err, journal.ErrTaken) || errors.Is(err, attemptfence.ErrFenced) || errors.Is(err, attemptfence.ErrBusy) || errors.Is(err, attemptfence.ErrInUse) {
		return ledger.ErrOvertaken
	} else if err != nil {
		return err
	}
	// If this process was frozen, its epoch may be an old one whose number gc has freed meanwhile.
	latest, err := a.Run().Latest()
	if err == nil && latest != a.Epoch {
		return ledger.ErrOvertaken
	}
	return err
}

// provision makes the workspace, and returns it once it is on record.
func (c *controller) provision() (ref attemptworkspace.Ref, err error) {
	if err := ensureRoot(c.setup.WorkspaceRoot, c.spec.rootMode()); err != nil {
		return ref, fmt.Errorf("create the workspace root: %w", err)
	}
	if ref, err = attemptworkspace.Provision(c.setup.WorkspaceRoot, c.setup.Fence, c.hold); err == nil {
		err = c.attempt.Publish(journal.Workspace{Ref: ref, Setup: c.setup})
	}
	if err == nil {
		err = attemptworkspace.CheckHold(c.setup.Fence, c.hold)
	}
	return ref, err
}

// FenceVariable is the variable in which a command finds the identity of its attempt's fence.
const FenceVariable = "FENCEPOST_FENCE"

// completeCommand tells the command which attempt it is, and where it is to write.
func (c *controller) completeCommand(ref attemptworkspace.Ref) error {
	command, workspace := &c.keeper.Command, ref.Path()
	identity, err := c.setup.Fence.MarshalJSON()
	if err != nil {
		return err
	}
	command.Confinement.Writable = append(slices.Clip(command.Confinement.Writable), workspace)
	command.Env = append(slices.Clip(command.Env),
		"FENCEPOST_RUN_ID="+c.attempt.RunID,
		"FENCEPOST_EPOCH="+strconv.Itoa(c.attempt.Epoch),
		"FENCEPOST_WORKSPACE="+workspace,
		FenceVariable+"="+string(identity),
	)
	for _, each := range c.spec.Recovery.Covers {
		command.Env = append(command.Env, each.Env(c.setup.Fence.Nonce())...)
	}
	if c.spec.InWorkspace {
		command.Env, command.Dir = append(command.Env, "PWD="+workspace), workspace
	}
	if c.spec.Publish != "" {
		publication := publish.Publication{Workspace: workspace, Path: c.spec.Publish}
		if err := publication.Prepare(); err != nil {
			return fmt.Errorf("the output cannot be given the access that files get in %s: %w; use a new workspace root in that directory", filepath.Dir(c.spec.Publish), err)
		}
		command.Env, c.task.Output = append(command.Env, "FENCEPOST_OUTPUT="+publication.Output()), publication.Output()
	}
	if user := c.setup.User; user != nil { // Whoever settles the attempt takes the workspace back.
		if err := pin.SetOwner(workspace, pin.ID{Dev: ref.Dev(), Ino: ref.Ino()}, int(*user)); err != nil {
			return fmt.Errorf("give the workspace to user %d: %w", *user, err)
		}
	}
	command.Started = func(pid int) {
		c.first = report.Of(c.attempt, journal.Records{Identity: &journal.Identity{Setup: new(c.setup)}, Workspace: &journal.Workspace{Ref: ref}}, nil)
		c.first.Processes = []proctree.Process{{Pid: pid, Command: proctree.CommandLine(command.Args)}}
		close(c.started)
	}
	return nil
}

// supervise has the keeper run the command, and returns once its tree is gone and its output delivered.
func (c *controller) supervise(ctx context.Context) (status int, err error) {
	c.streams.Begin()
	result := c.keeper.Run(ctx, c.task)
	status, err, c.unseen, c.draining = result.Status, result.Err, result.Unseen, result.Draining
	if errors.Is(err, keeper.ErrDetached) {
		return status, err
	}
	c.turn.KeepOpen(c.streams.Finish)
	if c.task.Relayed && !c.streams.Failed() {
		err = cmp.Or(err, c.confirmStreams())
	}
	if errors.Is(err, context.Canceled) || err == nil && c.streams.Failed() {
		err = whyEnded(ctx)
	}
	if lost := attemptworkspace.CheckHold(c.setup.Fence, c.hold); lost != nil && err == nil {
		return 1, fmt.Errorf("the command exited with %d, but its hold cannot be confirmed: %w", status, lost)
	}
	return status, err
}

// confirmStreams records that the streams which pass through this process arrived whole. Until then
// the keeper's exit record does not count: if this process dies, the command sees an early end of
// its input and loses its last output, and may still exit with 0.
func (c *controller) confirmStreams() error {
	exit := report.Read(c.attempt).Records.Exit // The settling that follows reports a damaged record.
	if exit == nil || !exit.ToConfirm {
		return nil
	}
	task := c.task
	task.Relayed = false
	if err := c.attempt.Confirm(task.EndedByItself(*exit)); err != nil {
		return fmt.Errorf("record that the command's streams arrived whole: %w", err)
	}
	return nil
}

// whyEnded returns an error that matches both ctx.Err() and the cause of ctx's end. If the cause is
// a stream's failure, it is returned alone, since the caller cancelled nothing.
func whyEnded(ctx context.Context) error {
	cause := context.Cause(ctx)
	if _, ofStream := errors.AsType[streams.Error](cause); ofStream || cause == nil || errors.Is(cause, ctx.Err()) || errors.Is(cause, context.DeadlineExceeded) {
		return cmp.Or(cause, context.Canceled)
	}
	return fmt.Errorf("%w: %w", ctx.Err(), cause)
}
