package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// Try makes one try to settle an attempt, and does not wait for one that is held. ctx is only for its covers.
func Try(ctx context.Context, a journal.Attempt, how Options) report.Report {
	r := report.Read(a)
	othersToPublish := r.Records.Exit != nil && r.Records.Exit.ToPublish && how.Interruption == nil
	if r.State == verdict.Open && (r.Records.Workspace == nil || othersToPublish) {
		a.AwaitController()
		r = report.Read(a)
	}
	return TryFrom(ctx, r, how)
}

// TryFrom is Try for a caller that has just read the records.
func TryFrom(ctx context.Context, r report.Report, how Options) report.Report {
	if r.State != verdict.Open {
		return durable(r)
	}
	if r = settleOpen(ctx, r, how); r.Settled() {
		r.Attempt.GiveRoomBack()
	}
	return r
}

func settleOpen(ctx context.Context, r report.Report, how Options) report.Report {
	a := r.Attempt
	if r.Records.Identity == nil {
		// Race the controller for the identity record. If it loses, it never takes a hold.
		if err := a.Publish(journal.Identity{}); err != nil && !errors.Is(err, journal.ErrTaken) {
			return failed(a, err)
		}
		r = report.Read(a)
	}
	switch setup := r.Setup(); {
	case r.State != verdict.Open:
		return durable(r)
	case r.Records.Identity == nil:
		return r.Unresolved(errors.New("its identity record vanished"))
	case setup == nil:
		// A reconciler won the race, and may have died before its sync. Sync its record, so that a
		// power failure cannot leave the proof without it.
		err := errors.Join(a.SyncEpoch(), a.Sync())
		if err == nil {
			err = a.DiscardFence()
		}
		if err != nil {
			return failed(a, err)
		}
		return record(r, how.observation(r, verdict.FenceClosed), how)
	case r.IsCopy():
		return r.Unresolved(fmt.Errorf("it was copied from another store, where its fence is %s", setup.Fence.Path()))
	case how.Shared && MayBeAnotherHosts(r):
		return r.Unresolved(errors.New("it may have been started by another host"))
	case r.Records.IsPublishing():
		return completePublication(r, how)
	}
	return prove(ctx, r, how)
}

// prove closes the fence, looks for the attempt's processes, and acts on the verdict.
func prove(ctx context.Context, r report.Report, how Options) report.Report {
	a, setup := r.Attempt, *r.Setup()
	fence, fenceErr := closeFence(a, setup)
	// Read the records again. Until the fence closed, the keeper could still add one, so the
	// earlier read may lack the command's exit.
	if r = report.Read(a); r.State != verdict.Open {
		return durable(r)
	} else if r.Records.IsPublishing() { // A rival has proven it meanwhile.
		return completePublication(r, how)
	}
	seen := how.observation(r, fence)
	var searchErr error
	if fence == verdict.FenceClosed && !r.Records.TreeDrained() {
		seen.Tree, r.Processes, searchErr = searchTree(r)
	}

	if fence == verdict.FenceHeld {
		return whileHeld(ctx, r, how)
	}
	var covered report.Report
	if len(r.Records.Covers()) > 0 && verdict.ProcessesAreGone(seen) {
		seen.Outside, covered = sweepCovers(ctx, r, how, true)
		if now := report.Read(a); now.State == verdict.Open && !now.Records.IsPublishing() {
			r, seen.Records = now, now.Records // which have what the covers found, ours or a rival's
		} else {
			return TryFrom(ctx, now, how)
		}
	}

	switch v := verdict.Decide(seen); {
	case v.Proof == "" && covered.State != "":
		return covered
	case v.State == verdict.Held:
		return r.Held(r.Processes, "its fence is closed, but "+proctree.Describe(r.Processes)+" can still write")
	case v.Proof == "" && fenceErr != nil:
		r.Processes, _ = setup.Marks.Survivors()
		return r.Unresolved(fenceErr)
	case v.Proof == "" && seen.Tree == verdict.TreeOutOfSight:
		return r.Unresolved(fmt.Errorf("its fence is closed, but %w, and the fence alone covers only the processes that held it", searchErr))
	case v.Proof == "":
		return failed(a, searchErr)
	case v.Proof != verdict.ProofHolders: // No process can be using what a killed keeper left of a sandbox.
		if err := setup.Marks.RemoveTempDir(); err != nil {
			how.Listener.Warn(err.Error())
		}
	case !errors.Is(searchErr, proctree.ErrNoneFound) || v.ExitCode == nil:
		// Warn of the weak proof, except in the usual case on macOS, where the keeper followed the
		// tree to its end.
		how.Listener.Warn(fmt.Sprintf("%s is fenced, but %v; the proof covers only processes that held the fence", r.Name(), searchErr))
	}
	return record(r, seen, how)
}

// observation returns what the options and the records contribute to a verdict.
func (o Options) observation(r report.Report, fence verdict.Fence) verdict.Observation {
	seen := verdict.Observation{
		Records: r.Records, Fence: fence, Boot: bootclock.System().Boot, HoldersIsBest: !proctree.FollowsDescendants,
	}
	seen.AcceptHolders = !o.Strict && (o.Lenient || seen.HoldersIsBest)
	if o.Interruption != nil {
		seen.ByController, seen.Interruption = true, o.Interruption()
	}
	return seen
}

// record stores the verdict on an attempt that is proven to be over, unless a rival is quicker.
func record(r report.Report, seen verdict.Observation, how Options) report.Report {
	a := r.Attempt
	if err := reclaimWorkspace(r.Records); err != nil && seen.Fence != verdict.FenceRenumbered {
		return failed(a, err)
	}
	var output *journal.Output
	if verdict.Decide(seen).State == verdict.Publishing {
		var err error
		// A sync that has failed may succeed next time, with the data lost. So no error is retried.
		if output, err = stageOutput(r); err != nil {
			seen.Publication = &journal.Publication{Refusal: err.Error()}
		}
	}
	v := verdict.Decide(seen)
	proof := proofOf(v, r.Records)
	var err error
	switch {
	case v.State == verdict.Publishing:
		proof.Output = output
	case seen.Fence == verdict.FenceRenumbered:
		proof.Workspace, err = leaveWorkspace(r.Records, "device numbers changed in a reboot")
	default:
		proof.Workspace, err = disposeOfWorkspace(r.Records)
	}
	proof.At = time.Now().UTC()
	if v.Refusal != "" {
		proof.Publication = &journal.Publication{Refusal: v.Refusal, At: proof.At}
	}
	if err == nil {
		err = a.Publish(proof)
	}
	if err != nil && !errors.Is(err, journal.ErrTaken) {
		return failed(a, err)
	}

	if r = report.Read(a); r.State == verdict.Open && r.Records.IsPublishing() {
		return completePublication(r, how)
	} else if err != nil {
		return durable(r)
	}
	tellOfRecovery(r, how)
	if slices.ContainsFunc(r.GivenUp, drain.Connection.WasSeen) && !how.Strict {
		how.Listener.Warn(fmt.Sprintf("%s is over, but %s", r.Name(), drain.GaveUp(r.GivenUp)))
	}
	return r
}

func proofOf(v verdict.Verdict, records journal.Records) journal.Proof {
	proof := journal.Proof{State: string(v.State), Basis: string(v.Proof), ExitCode: v.ExitCode, Nonce: records.Nonce()}
	if v.State == verdict.Interrupted {
		proof.Cause = string(v.Cause)
	}
	return proof
}

// closeFence tries to close an attempt's fence for good. The error says why it is not closed.
func closeFence(a journal.Attempt, setup journal.Setup) (verdict.Fence, error) {
	_, err := attemptfence.TryFence(setup.Fence)
	// SQLite does not say whether the volume is full. If it is, use the room that was set
	// aside, but only once the attempt's processes are gone and cannot take it.
	for errors.Is(err, attemptfence.ErrStorage) && journal.LacksRoom(a.Dir) {
		if alive, _ := setup.Marks.Survivors(); len(alive) > 0 {
			return verdict.FenceHeld, err
		} else if !a.MakeRoom() {
			break
		}
		_, err = attemptfence.TryFence(setup.Fence)
	}
	if errors.Is(err, attemptfence.ErrUnavailable) && onAnotherDevice(setup.Fence) {
		if setup.Marks.EndedByReboot(a.Dir) {
			return verdict.FenceRenumbered, err
		} else if isOnOverlay(setup.Fence) {
			err = closeRemountedFence(setup)
		}
	}
	switch {
	case err == nil:
		return verdict.FenceClosed, nil
	case isHeld(err):
		return verdict.FenceHeld, err
	}
	return verdict.FenceUnusable, err
}

// isHeld reports whether an error of TryFence means that the fence is held. With ErrInUse the lock
// is this process's own: another goroutine runs the attempt, recovers it, or has joined it.
func isHeld(fenceErr error) bool {
	return errors.Is(fenceErr, attemptfence.ErrHeld) || errors.Is(fenceErr, attemptfence.ErrInUse)
}

// searchTree looks for the processes of an attempt whose fence is closed. The error says why
// the search was not complete.
func searchTree(r report.Report) (verdict.Tree, []proctree.Process, error) {
	setup := r.Setup()
	if r.Records.Workspace != nil && setup.Marks.EndedByReboot(r.Attempt.Dir) {
		return verdict.TreeRebooted, nil, nil
	}
	alive, err := setup.Marks.Survivors()
	switch {
	case len(alive) > 0:
		return verdict.TreeAlive, alive, err
	case err == nil && setup.Marks.CgroupIsEmpty():
		return verdict.TreeCgroupEmpty, nil, nil
	case err == nil:
		return verdict.TreeNotFound, nil, nil
	case !errors.Is(err, proctree.ErrOutOfSight):
		return verdict.TreeUnknown, nil, err
	}
	// A controller that is process 1 keeps its hold until it has seen the tree end, or dies. And
	// when process 1 dies, the kernel kills every other process of its PID namespace.
	if _, lives := setup.Marks.Find(setup.Controller); setup.Controller.Pid == 1 && !lives {
		return verdict.TreeContainerEnded, nil, err
	}
	return verdict.TreeOutOfSight, nil, err
}

// nameHolders reports an attempt whose fence is held, and by whom, as far as that can be seen.
// alive and err are the results of a scan.
func nameHolders(r report.Report, alive []proctree.Process, err error) report.Report {
	setup := r.Setup()
	if controller, ok := setup.Marks.Find(setup.Controller); ok && controller.Pid != os.Getpid() {
		alive = slices.Insert(alive, 0, controller)
	}
	switch {
	case len(alive) > 0:
		return r.Held(alive, proctree.Describe(alive)+" can still write")
	case errors.Is(err, proctree.ErrNoneFound):
		return r.Held(nil, "a process that no scan finds has a lock on "+setup.Fence.Path())
	case err != nil:
		return r.Held(nil, fmt.Sprintf("something holds its fence, and %v", err))
	}
	return r.Held(nil, "a process outside its tree has a lock on "+setup.Fence.Path())
}

// RanInThisBoot reports whether an attempt was started under the kernel that runs now.
func RanInThisBoot(r report.Report) bool {
	return r.About.Boot != "" && r.About.Boot == bootclock.System().Boot
}

// MayBeAnotherHosts reports whether an attempt with a fence may be at work on another host. Its
// fence and its marks then prove nothing here.
func MayBeAnotherHosts(r report.Report) bool {
	return !RanInThisBoot(r) && !r.Setup().Marks.EndedByReboot(r.Attempt.Dir)
}

// durable makes sure that a verdict outlasts a power failure. Whoever recorded it may have died
// before its own sync.
func durable(r report.Report) report.Report {
	if !r.Settled() {
		return r
	}
	err := r.Attempt.Sync()
	if err == nil && r.State == verdict.Abandoned { // The decision may have made the directory anew.
		err = r.Attempt.SyncEpoch()
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = &journal.RecordError{Path: r.Attempt.Dir, Err: journal.ErrGone}
	}
	if err != nil {
		return r.Unresolved(err)
	}
	return r
}

// failed reports the attempt as unresolved because of cause, or as gone if gc has removed it meanwhile.
func failed(a journal.Attempt, cause error) report.Report {
	r := report.Read(a)
	if r.Gone() {
		return r
	}
	return r.Unresolved(cause)
}
