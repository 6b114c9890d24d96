package attempt

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc"
)

// settle tries once to prove that an attempt cannot write again. Any number of
// processes may run it at once, and die anywhere in it.
func (c call) settle(a journal.Attempt) Report {
	records, r := read(a)
	if r.State == StateOpen && records.Workspace == nil {
		a.AwaitPreparation()
		records, r = read(a)
	}
	return c.settleFrom(a, records, r)
}

func (c call) settleFrom(a journal.Attempt, records journal.Records, r Report) (now Report) {
	if r.State == StateOpen {
		defer func() {
			if now.Settled() {
				a.GiveRoomBack()
			}
		}()
	}
	if r.State == StateOpen && records.Identity == nil {
		// Whoever loses this race starts nothing: the controller holds only after it wins.
		if err := a.Publish(journal.Identity{}); err != nil && !errors.Is(err, journal.ErrTaken) {
			return failed(a, err)
		}
		records, r = read(a)
	}
	if r.State != StateOpen {
		return durable(a, r)
	}
	if records.Identity == nil {
		return r.unresolved(errors.New("its identity record vanished"))
	}

	proof := journal.Proof{State: string(StateAborted), Basis: string(ProofTree)}
	if setup := records.Setup(); setup == nil {
		if err := finishAbort(a); err != nil {
			return failed(a, err)
		}
	} else if isCopy(a, setup) {
		return r.unresolved(fmt.Errorf("it was copied from another store, where its fence is %s", setup.Fence.Path()))
	} else if c.isAnotherHosts(a, setup) {
		return r.unresolved(errors.New("it may have been started by another host"))
	} else if isPublishing(records) {
		return c.completePublication(a, records)
	} else {
		proof, r = c.prove(a, *setup)
		if r.State != StateOpen {
			return r
		}
	}
	proof.At = time.Now().UTC()
	if c.interrupted != nil && proof.State == string(StateInterrupted) {
		proof.Cause = cmp.Or(proof.Cause, string(c.interrupted()))
	}
	err := a.Publish(proof)
	if err != nil && !errors.Is(err, journal.ErrTaken) {
		return failed(a, err)
	}
	records, r = read(a)
	if r.State == StateOpen && isPublishing(records) {
		return c.completePublication(a, records)
	} else if err != nil {
		return durable(a, r)
	}
	c.warnIfUnpublished(r)
	return r
}

// finishAbort makes the abort durable, which a dead rival may not have done, and
// removes what the controller left. A proof must not outlast its identity record.
func finishAbort(a journal.Attempt) error {
	if err := errors.Join(a.SyncEpoch(), a.Sync()); err != nil {
		return err
	}
	return a.DiscardFence()
}

// prove closes the fence, accounts for the tree and disposes of the workspace.
// The proof is valid only if the report's state is still Open.
func (c call) prove(a journal.Attempt, setup journal.Setup) (proof journal.Proof, _ Report) {
	fenceErr := closeFence(a, setup)
	if errors.Is(fenceErr, attemptfence.ErrUnavailable) && isRemounted(setup.Fence) && !setup.Marks.EndedByReboot(a.Dir) {
		fenceErr = fenceRemounted(setup)
	}
	// Only what is read after the fence has closed is the whole story.
	records, r := read(a)
	renumbered := false
	switch {
	case r.State != StateOpen:
		return proof, durable(a, r)
	case isHeld(fenceErr):
		return proof, heldReport(r, setup)
	case errors.Is(fenceErr, attemptfence.ErrUnavailable) && setup.Marks.EndedByReboot(a.Dir) && onAnotherDevice(setup.Fence):
		renumbered = true
	case fenceErr != nil:
		alive, _ := setup.Marks.Survivors()
		return proof, r.withProcesses(alive).unresolved(fenceErr)
	}

	switch {
	case renumbered:
		proof.Basis = string(ProofReboot)
	case records.TreeDrained():
		proof.Basis = string(proofFor(setup.Marks, ProofTree))
	case records.Workspace != nil && setup.Marks.EndedByReboot(a.Dir):
		proof.Basis = string(ProofReboot)
	default:
		alive, err := setup.Marks.Survivors()
		switch {
		case len(alive) > 0:
			return proof, r.held(alive, "its fence is closed, but "+childproc.Describe(alive)+" can still write")
		case err != nil && !errors.Is(err, childproc.ErrOutOfSight):
			return proof, failed(a, err)
		case records.Workspace == nil:
			proof.Basis = string(ProofTree)
		case err == nil:
			proof.Basis = string(proofFor(setup.Marks, ProofScan))
		case hasEndedContainer(setup):
			proof.Basis = string(ProofNamespace)
		case c.Strict || !c.Lenient && childproc.FollowsDescendants: // elsewhere there is no better proof
			return proof, r.unresolved(fmt.Errorf("its fence is closed, but %w, and the fence alone covers only the processes that held it", err))
		case errors.Is(err, childproc.ErrNoneFound) && records.Exit != nil && records.Exit.Status != nil:
			// The keeper followed the tree to the command's end. macOS has nothing better.
			proof.Basis = string(ProofHolders)
		default:
			proof.Basis = string(ProofHolders)
			c.Warn(fmt.Sprintf("%s is fenced, but %v; the proof covers only processes that held the fence", r.name(), err))
		}
	}

	c.removeTempDir(setup.Marks, Proof(proof.Basis))
	proof.State, proof.ExitCode = string(c.endOf(records)), r.ExitCode
	if c.mayPublish(records) {
		proof = c.stage(a, records, proof)
	}
	if proof.State == journal.Publishing {
		return proof, r
	}
	var err error
	if proof.Workspace, err = dispose(records, renumbered); err != nil {
		return proof, failed(a, err)
	}
	return proof, r
}

// closeFence is TryFence, which on a full volume gets the room that was set aside.
func closeFence(a journal.Attempt, setup journal.Setup) error {
	for {
		_, err := attemptfence.TryFence(setup.Fence)
		if !errors.Is(err, attemptfence.ErrStorage) || !journal.LacksRoom(a.Dir) { // SQLite does not tell
			return err
		}
		if alive, _ := setup.Marks.Survivors(); len(alive) > 0 {
			return attemptfence.ErrHeld
		} else if !a.MakeRoom() {
			return err
		}
	}
}

// hasEndedContainer is for an attempt whose fence is closed, and whose tree is not on record as
// gone. A controller that is process 1 keeps its hold until it has seen the tree end, or dies.
// And when process 1 dies, the kernel kills every other process of its PID namespace.
func hasEndedContainer(setup journal.Setup) bool {
	_, lives := setup.Marks.Find(setup.Controller)
	return isInit(setup.Controller) && !lives
}

func isInit(p childproc.Process) bool { return p.Pid == 1 }

// endOf says how an attempt ended, given that it is over.
func (c call) endOf(records journal.Records) State {
	switch {
	case records.Workspace == nil:
		return StateAborted
	case records.Exit != nil && records.Exit.OwnAccord && (c.interrupted == nil || c.interrupted() == ""):
		return StateFinished
	}
	return StateInterrupted
}

// isHeld reads the error of TryFence. With ErrInUse the lock is this process's own: another
// goroutine runs the attempt, recovers it, or has joined it.
func isHeld(fenceErr error) bool {
	return errors.Is(fenceErr, attemptfence.ErrHeld) || errors.Is(fenceErr, attemptfence.ErrInUse)
}

// heldReport names what keeps a fence from closing, as far as that can be seen.
func heldReport(r Report, setup journal.Setup) Report {
	alive, err := setup.Marks.Survivors()
	if controller, ok := setup.Marks.Find(setup.Controller); ok && controller.Pid != os.Getpid() {
		alive = slices.Insert(alive, 0, controller)
	}
	switch {
	case len(alive) > 0:
		return r.held(alive, childproc.Describe(alive)+" can still write")
	case errors.Is(err, childproc.ErrNoneFound):
		return r.held(nil, "a process that no scan finds has a lock on "+setup.Fence.Path())
	case err != nil:
		return r.held(nil, fmt.Sprintf("something holds its fence, and %v", err))
	}
	return r.held(nil, "a process outside its tree has a lock on "+setup.Fence.Path())
}

// durable makes sure that a verdict, whoever published it, outlasts a power failure.
func durable(a journal.Attempt, r Report) Report {
	if !r.Settled() {
		return r
	}
	err := a.Sync()
	if err == nil && r.State == StateAbandoned { // the decision may have brought the directory back
		err = a.SyncEpoch()
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = &journal.RecordError{Path: a.Dir, Err: journal.ErrGone}
	}
	if err != nil {
		return r.unresolved(err)
	}
	return r
}

// failed reports an error, unless gc has explained it by removing the attempt.
func failed(a journal.Attempt, cause error) Report {
	_, r := read(a)
	if r.gone() {
		return r
	}
	return r.unresolved(cause)
}
