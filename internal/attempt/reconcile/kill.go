package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/pin"
)

// A killer stops one attempt for Options.Kill.
//
// It never kills the controller, which may be a program with other work. It writes the exit
// record first, so that no keeper starts the command or records a success. Then it stops the
// tree, and resumes a suspended controller so that this lets go of the fence.
type killer struct {
	attempt journal.Attempt
	how     Options
	// leftDraining says that all is stopped but a keeper that waits for servers.
	leftDraining bool
	// These keep a warning from being repeated.
	warnedResumed, warnedUnrecorded bool
}

// stop reports whether it has stopped all that it could see. It is worth repeating while the
// attempt stays held, since the controller may be suspended again.
func (k *killer) stop(ctx context.Context) bool {
	r := report.Read(k.attempt)
	setup := r.Setup()
	if setup == nil || r.Settled() || r.IsCopy() || ctx.Err() != nil {
		return false
	}
	cannot := func(cause error) bool {
		k.how.Listener.Warn(fmt.Sprintf("cannot stop %s: %v", r.Name(), cause))
		return false
	}
	alive, err := setup.Marks.Survivors()
	if err != nil && !errors.Is(err, proctree.ErrNoneFound) {
		return cannot(err)
	}
	if _, controlled := setup.Marks.Find(setup.Controller); len(alive) == 0 && !controlled {
		return true
	}
	if r.Records.Exit == nil {
		if err := k.recordStop(r, alive); err != nil {
			return cannot(err)
		}
	}
	if setup.Marks.Resume(setup.Controller) && !k.warnedResumed {
		k.warnedResumed = true
		k.how.Listener.Warn(fmt.Sprintf("resumed pid %d, the stopped controller of %s, so that it can let go", setup.Controller.Pid, r.Name()))
	}

	// The stop goes on even if ctx ends the call, so that no tree is left half stopped.
	stopped, marks := make(chan error, 1), setup.Marks
	marks.StopSignal = cmp.Or(k.how.StopSignal, marks.StopSignal)
	go func() {
		left, err := marks.Stop(k.how.Grace)
		if proctree.OnlyDraining(left) {
			err = errLeftDraining
		} else if err == nil && len(left) > 0 {
			err = fmt.Errorf("%s refused or outlasted the signals, or this command runs beneath it", proctree.Describe(left))
		}
		stopped <- err
	}()
	select {
	case <-ctx.Done():
		return false
	case err := <-stopped:
		if k.leftDraining = errors.Is(err, errLeftDraining); k.leftDraining {
			return false
		}
		// ErrOutOfSight here means that all that could be seen has ended.
		return err == nil || errors.Is(err, proctree.ErrOutOfSight) || cannot(err)
	}
}

var errLeftDraining = errors.New("its keeper waits for servers")

// recordStop writes the exit record before a stop, so that a command which then exits with 0 does
// not pass for a success. If the disk is full or failing, it flags the keeper directly instead, and
// the stop goes ahead. An error means that the attempt is not ours to stop.
func (k *killer) recordStop(r report.Report, alive []proctree.Process) error {
	err := k.attempt.PublishBesideTree(journal.Exit{})
	if err == nil || errors.Is(err, journal.ErrTaken) {
		return nil
	} else if pin.Refused(err) {
		return err
	}
	proctree.FlagKeepers(alive)
	if !k.warnedUnrecorded {
		k.warnedUnrecorded = true
		k.how.Listener.Warn(fmt.Sprintf("cannot record that %s is being stopped: %v; stopping it anyway", r.Name(), err))
	}
	return nil
}

// forbidRetry records that an attempt which has just been aborted was stopped on purpose. Its
// controller may only be suspended, and would otherwise begin again with the next epoch when it wakes.
func (k *killer) forbidRetry(r report.Report) {
	err := k.attempt.Publish(journal.Exit{})
	if err != nil && !errors.Is(err, journal.ErrTaken) && !errors.Is(err, fs.ErrNotExist) {
		k.how.Listener.Warn(fmt.Sprintf("cannot record that %s was stopped: %v; if its controller lives, it may begin again", r.Name(), err))
	}
}
