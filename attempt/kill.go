package attempt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/pin"
)

// A killer ends one attempt for Options.Kill.
//
// It never kills the controller, which may be a program with other work. It takes the
// name of the exit record, so that no keeper starts the command or records a success,
// stops the tree, and resumes a stopped controller so that it lets go of the fence.
type killer struct {
	call
	attempt journal.Attempt
	// resumed and unrecorded keep a warning from being repeated.
	resumed, unrecorded bool
}

// strike reports whether it has stopped all that it could see. It is worth repeating
// while the attempt stays held: a controller may be stopped again.
func (k *killer) strike(ctx context.Context) bool {
	records, r := read(k.attempt)
	setup := records.Setup()
	if setup == nil || r.Settled() || isCopy(k.attempt, setup) || ctx.Err() != nil {
		return false
	}
	cannot := func(cause error) bool {
		k.Warn(fmt.Sprintf("cannot stop %s: %v", r.name(), cause))
		return false
	}
	alive, err := setup.Marks.Survivors()
	if err != nil && !errors.Is(err, childproc.ErrNoneFound) {
		return cannot(err)
	}
	if _, controlled := setup.Marks.Find(setup.Controller); len(alive) == 0 && !controlled {
		return true
	}
	if records.Exit == nil {
		if err := k.recordStop(r, alive); err != nil {
			return cannot(err)
		}
	}
	if setup.Marks.Resume(setup.Controller) && !k.resumed {
		k.resumed = true
		k.Warn(fmt.Sprintf("resumed pid %d, the stopped controller of %s, so that it can let go", setup.Controller.Pid, r.name()))
	}

	// A tree is not left half stopped, so this goes on even if ctx ends the call.
	stopped := make(chan error, 1)
	go func() {
		left, err := setup.Marks.Stop(k.Grace)
		if err == nil && len(left) > 0 {
			err = fmt.Errorf("%s refused or outlasted the signals, or this command runs beneath it", childproc.Describe(left))
		}
		stopped <- err
	}()
	select {
	case <-ctx.Done():
		return false
	case err := <-stopped:
		// ErrOutOfSight here means that all that could be seen has ended.
		return err == nil || errors.Is(err, childproc.ErrOutOfSight) || cannot(err)
	}
}

// recordStop keeps a command that exits with 0 when it is told to stop from passing for
// a success. A full or failing disk is no reason to leave it running, so then its keeper
// is told directly. An error means that the attempt is not ours to stop.
func (k *killer) recordStop(r Report, alive []childproc.Process) error {
	err := k.attempt.PublishBesideTree(journal.Exit{})
	if err == nil || errors.Is(err, journal.ErrTaken) {
		return nil
	} else if pin.Refused(err) {
		return err
	}
	childproc.ForestallSuccess(alive)
	if !k.unrecorded {
		k.unrecorded = true
		k.Warn(fmt.Sprintf("cannot record that %s is being stopped: %v; stopping it anyway", r.name(), err))
	}
	return nil
}

// forbidRetry is for an attempt that has just been aborted. Its controller may only be
// stopped, and would begin again with the next epoch when it wakes.
func (k *killer) forbidRetry(r Report) {
	err := k.attempt.Publish(journal.Exit{})
	if err != nil && !errors.Is(err, journal.ErrTaken) && !errors.Is(err, fs.ErrNotExist) {
		k.Warn(fmt.Sprintf("cannot record that %s was stopped: %v; if its controller lives, it may begin again", r.name(), err))
	}
}
