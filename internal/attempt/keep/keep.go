// Package keep is what a keeper does for an attempt: it holds the fence, runs the command, and
// records how that ended.
package keep

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/outputlog"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
)

// Local is the keeper of an attempt in a local store.
const Local keeper.Role[Task] = "attempt"

func init() { Local.Serve(keepAttempt) }

// ErrStoppedEarly is the error of an attempt that was stopped while it was being prepared.
var ErrStoppedEarly = errors.New("another process stopped this attempt before its command started")

// A Task tells a keeper which attempt it keeps.
type Task struct {
	ID  Identity
	Dir string // of the attempt's records
	// LogLimit is 0 if no log is kept.
	LogLimit int64
	// Output, unless it is empty, is what must be published before an exit with 0 is a success.
	Output string
	// Verify is Options.Verify.
	Verify string
	// Relayed says that streams pass through the controller, so no exit counts until it confirms
	// that they arrived whole.
	Relayed bool
	// Docker is nil unless the attempt has that cover.
	Docker *cover.Proxy
	Shared Shared
}

// Shared is the part of a Task that only a keeper in a store on etcd needs.
type Shared struct {
	Address string
	Expire  time.Duration
	Strict  bool
}

// Attempt returns the attempt's directory.
func (t Task) Attempt() journal.Attempt {
	owner := t.ID.Fence.Owner()
	return journal.Attempt{RunID: owner.RunID, Epoch: owner.Epoch, Dir: t.Dir}
}

// keepAttempt holds the fence until this process exits.
func keepAttempt(k *keeper.Keeper, t Task) (status int, err error) {
	share, err := holdForLife(k.Starting, t.ID.Fence)
	if err != nil {
		return 1, err
	}
	lockRun(filepath.Dir(t.Dir))
	return RunHeld(k, t, share)
}

// RunHeld runs the command under a hold. It records how that ends, and then that its tree is gone.
// It returns once the servers of a tree that was stopped have hung up.
func RunHeld(k *keeper.Keeper, t Task, share *os.File) (status int, err error) {
	a := t.Attempt()
	k.Marks = k.Marks.WithRoster(a.RosterPath())
	// Whoever stops an attempt records that, and then looks for its processes. So either
	// we see the record here, or they see us.
	if a.WasStopped() || proctree.StoppedFromOutside() {
		return 1, ErrStoppedEarly
	}
	plan := keeper.Plan{Share: share, Leftovers: keeper.StopAll, Output: t.Output, Check: t.Verify, Started: a.NoteCommandPid}
	plan.Connections = func(state drain.State) error {
		err := a.RecordConnections(journal.Connections{State: state})
		if err != nil && len(state.GivenUp) > 0 {
			k.Warn(fmt.Sprintf("cannot record that %s: %v", drain.GaveUp(state.GivenUp), err))
		}
		return err
	}
	refuseContainers := func() {}
	if t.Docker != nil {
		if refuseContainers, err = t.Docker.Serve(a.NoteStarted); err != nil {
			return 1, fmt.Errorf("the cover docker cannot give the command a socket: %w", err)
		}
		plan.Writable = []string{t.Docker.Dir()}
	}
	defer refuseContainers()
	if t.LogLimit != 0 {
		if plan.Log, err = startLog(k, a, t.LogLimit); err != nil {
			return 1, err
		}
	}

	// The exit is recorded before the leftovers are stopped, so that the record can list them.
	var exit journal.Exit
	var exitErr error
	plan.Conclude = func(o keeper.Outcome) error {
		exit, status, err = t.exitRecord(o, time.Now()), o.Status, o.Err
		exitErr = a.PublishBesideTree(exit)
		return nil
	}
	o := k.Supervise(plan)
	if o.Unfit {
		_ = plan.Conclude(o)
	} else if !o.Started {
		status, err = o.Status, o.Err
	}
	if errors.Is(err, keeper.ErrOutputLost) {
		status = 1
	}
	if journal.IsFull(exitErr) { // Now no process can take the room that was set aside.
		exitErr = a.Publish(exit)
	}
	// ErrTaken means that a reconciler wrote the exit record first, as it does before it stops a tree.
	if errors.Is(exitErr, journal.ErrTaken) || exit.Cause == string(verdict.CauseKilled) {
		k.Warn("another process stopped this attempt; it counts as interrupted")
	} else if exitErr != nil {
		k.Warn(fmt.Sprintf("cannot record the command's exit: %v; the attempt may count as interrupted", exitErr))
	}
	if o.ProvenEmpty && (!exit.Drained || exitErr != nil) {
		if err := a.Publish(journal.Drained{Usage: usageOf(o)}); err != nil {
			k.Warn(fmt.Sprintf("cannot record that the command's processes are gone: %v; recovery will scan for them", err))
		}
	}
	refuseContainers()
	k.AwaitServers(status, err, nil)
	return status, err
}

// startLog starts copying the command's output to the log. The keeper does this, so that it goes on
// if the controller dies.
func startLog(k *keeper.Keeper, a journal.Attempt, limit int64) (keeper.Log, error) {
	file, err := a.OpenLog(os.O_WRONLY | os.O_APPEND)
	if err != nil {
		return nil, fmt.Errorf("open the log: %w", err)
	}
	tee, err := outputlog.Start(&k.Streams, file, limit, k.Warn, k.LoseOutput, k.WrapperLives)
	if err != nil {
		return nil, fmt.Errorf("connect the log: %w", err)
	}
	return tee, nil
}
