package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/keeper"
)

// DefaultGrace is the time between TERM and KILL where none is given.
const DefaultGrace = 5 * time.Second

// A Job is a handle on one attempt. Its methods are those of attempt.Job.
type Job interface {
	// First is the report from when the handle was made.
	First() report.Report
	Report() report.Report
	Signal(sig syscall.Signal) error
	Stop(ctx context.Context) error
	Wait(ctx context.Context) (report.Report, error)
	Detach()
}

// A controller is the Job of the process that has started the attempt.

func (c *controller) First() report.Report { return c.first }

func (c *controller) Report() report.Report {
	select {
	case <-c.done:
	default:
		return c.first
	}
	if errors.Is(c.err, keeper.ErrDetached) || c.leftDraining() {
		return unlessReplaced(c.first, report.Read(c.attempt)).WithAlive()
	}
	return c.final
}

func (c *controller) Signal(sig syscall.Signal) error { return c.keeper.Signal(sig) }

func (c *controller) Stop(ctx context.Context) error {
	c.stop(nil)
	c.keeper.Cancel()
	r, err := c.Wait(ctx)
	if r.Settled() {
		return nil
	}
	return err
}

func (c *controller) Wait(ctx context.Context) (report.Report, error) {
	select {
	case <-c.done:
	case <-ctx.Done():
	}
	select { // A result is better news than the end of ctx.
	case <-c.done:
	default:
		return c.first, ctx.Err()
	}
	if c.leftDraining() && !report.Read(c.attempt).WithAlive().IsAlive() { // Its servers have hung up since.
		later := &attached{ledger: c.ledger, run: c.attempt.Run(), first: c.first, covers: c.spec.Recovery.Covers}
		if r, err := later.Wait(ctx); r.Settled() {
			return r, err
		}
	}
	return c.final, c.err
}

// leftDraining reports whether a controller that is done has left its attempt held by a server.
func (c *controller) leftDraining() bool { return c.draining && c.final.State == verdict.Held }

// Detach leaves the attempt to its keeper, as this process's death would. There are two cases in
// which the controller goes on instead, unwatched: the command's streams pass through it, or it
// is process 1, whose hold tells others that its container still runs.
func (c *controller) Detach() {
	if !c.streams.AreCopied() && c.setup.Controller.Pid != 1 {
		c.keeper.Detach()
		<-c.done
	}
}

// An attached is the Job of a process that did not start the attempt. It has only the attempt's
// records to go by, so Wait recovers the attempt, and Stop recovers it with Options.Kill.
type attached struct {
	ledger ledger.Ledger
	run    journal.Run
	first  report.Report
	covers []cover.Cover
	// settled keeps the verdict once that is known, since gc may remove the attempt.
	settled atomic.Pointer[report.Report]
}

// Attach returns a handle on a run's last attempt.
func Attach(ctx context.Context, l ledger.Ledger, run journal.Run, covers []cover.Cover) (Job, error) {
	r, err := ledger.Find(ctx, l, run, 0)
	if err == nil && r.Epoch == 0 {
		err = r.Err()
	}
	if err != nil {
		return nil, err
	}
	job := &attached{ledger: l, run: run, first: r, covers: covers}
	// Keep a verdict before gc can remove it, and wait until an attempt that is just beginning can be told
	// from others. If this fails, Wait tries again.
	if unknown := r.State == verdict.Open && !isKnown(r); r.Settled() || unknown {
		if now, _ := job.settle(ctx, reconcile.Options{}); unknown && isKnown(now) {
			job.first = report.Read(r.Attempt)
		}
	}
	return job, nil
}

// isKnown reports whether r has what tells its attempt from any other with that epoch.
func isKnown(r report.Report) bool { return r.Setup() != nil || !r.About.StartedAt.IsZero() }

var errReplaced = errors.New("its records are gone, and another attempt has taken its epoch")

// unlessReplaced returns now, unless that is of another attempt than first, as after the run was forgotten and begun again.
func unlessReplaced(first, now report.Report) report.Report {
	same := first.About.StartedAt.Equal(now.About.StartedAt) && (first.Setup() == nil || now.Setup() == nil || first.Setup().Fence == now.Setup().Fence)
	// Records that are gone or damaged show no other attempt.
	unreadable := !isKnown(now) && (now.State == "" || now.State == verdict.Unresolved || now.State == verdict.Abandoned)
	if same || !isKnown(first) || unreadable {
		return now
	}
	return first.Unresolved(errReplaced)
}

func (j *attached) First() report.Report { return j.first }

func (j *attached) Report() report.Report {
	if j.first.Settled() {
		return j.first
	} else if r := j.settled.Load(); r != nil {
		return *r
	}
	ctx := context.Background() // A call to etcd has a limit of its own.
	r, err := j.ledger.At(ctx, j.run, j.first.Epoch)
	if err != nil || r.State == "" {
		return j.first.Unresolved(cmp.Or(err, journal.ErrGone))
	}
	return unlessReplaced(j.first, ledger.Observe(ctx, j.ledger, r))
}

func (j *attached) Signal(sig syscall.Signal) error {
	r := j.Report()
	switch {
	case r.Settled() || r.Alive != nil && !*r.Alive:
		return os.ErrProcessDone
	case r.State != verdict.Open:
		return r.Err()
	case r.Alive == nil:
		return fmt.Errorf("the processes of %s cannot be seen from here", r.Name())
	}
	pid, err := r.Attempt.CommandPid()
	if err != nil {
		return fmt.Errorf("the command of %s cannot be signalled, only stopped: %w", r.Name(), err)
	}
	return signalFromOutside(r.Setup().Marks, pid, signals.Signal{Number: sig})
}

// signalFromOutside does what a keeper does with a signal that it is asked to forward: that goes
// to the command or, once the command has exited, to all that it left.
func signalFromOutside(marks proctree.Marks, commandPid int, sig signals.Signal) error {
	tree, _ := marks.Survivors()
	command := slices.IndexFunc(tree, func(p proctree.Process) bool { return p.Pid == commandPid })
	if sig.AsksToEnd() || command < 0 && sig.Fatal() { // No exit with 0 may pass for a success now.
		proctree.FlagKeepers(tree)
	}
	if sig.AsksToEnd() || sig.Fatal() && (command < 0 || !tree[command].Handles(sig.Number)) {
		proctree.AskKeepersToCopy(tree)
	}
	if command < 0 {
		marks.Signal(sig.Number, 0)
	} else if err := tree[command].Signal(sig.Number); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

func (j *attached) Stop(ctx context.Context) error {
	how := reconcile.Options{Kill: true, Grace: DefaultGrace}
	if grace := j.first.About.Grace; grace != nil {
		how.Grace = *grace
	}
	_, err := j.settle(ctx, how)
	return err
}

func (j *attached) Wait(ctx context.Context) (report.Report, error) {
	r, err := j.settle(ctx, reconcile.Options{Until: time.Now().Add(reconcile.Forever)})
	switch {
	case r.Succeeded():
		return r, nil
	case r.State == "" || r.State == verdict.Held: // The store has failed, or ctx has ended.
		return j.first, cmp.Or(ctx.Err(), err)
	}
	status := 1
	if r.ExitCode != nil {
		status = *r.ExitCode
	}
	// These are the causes that Run also reports as errors.
	return r, failureOf(r, status, map[verdict.Cause]error{verdict.CauseTimeout: keeper.ErrTimedOut, verdict.CauseExpired: keeper.ErrLost}[r.Cause])
}

func (j *attached) settle(ctx context.Context, how reconcile.Options) (report.Report, error) {
	if r := j.settled.Load(); r != nil {
		return *r, nil
	}
	var use journal.Use
	defer use.End()
	if err := ledger.Using(use.Begin, j.run); err != nil {
		return report.Report{RunID: j.run.ID}, err
	}
	r, err := j.ledger.At(ctx, j.run, j.first.Epoch)
	if err != nil {
		return report.Report{RunID: j.run.ID}, err
	} else if r.State == "" || r.Gone() { // Whatever takes its epoch from now on is not ours to stop.
		how = reconcile.Options{}
	}
	if r = unlessReplaced(j.first, r); !errors.Is(r.Failure, errReplaced) {
		how.Strict, how.Covers = j.first.About.Strict, j.covers
		r, err = j.ledger.Settle(ctx, j.run, j.first.Epoch, how)
	}
	if r = unlessReplaced(j.first, r); errors.Is(r.Failure, errReplaced) { // Another host can forget the run during a wait.
		return r.WithErr()
	} else if err == nil {
		j.settled.Store(&r)
	}
	return r, err
}

func (*attached) Detach() {}
