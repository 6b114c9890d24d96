// Package verdict decides how an attempt stands: whether it is over, how that is known, why it
// did not finish, and whether it may be tried again. The words for those are in names.go.
//
// An attempt is one try at a job. Its controller is the process that starts it, and its keeper is
// the parent of its command. Its fence is a file that a process must hold a lock on before it
// starts work, and that can be closed for good once nobody holds it.
//
// Nothing here reads a file, a clock or a process. Package reconcile does the looking, in the
// controller or in any later process, passes what it saw to [Decide], and records the answer.
// Decide asks three questions:
//
//  1. Is there a proof that it can never write again? The fence must be closed, so that nothing
//     can start late, and every process of the command must be gone. So must the work that
//     its covers have tagged in servers. See prove. (A keeper that waits for a server to hang up
//     holds the fence meanwhile.)
//  2. How did it end? See howItEnded, and the table below.
//  3. If the job has an output to publish, that is, to put in a path's place, did that happen?
//
// The keeper's exit record answers the second. The first row that applies counts:
//
//	What happened                                      The record has      State
//	The keeper died first                              (there is none)     Interrupted
//	A timeout, a cancellation or a stop from outside   that Cause          Interrupted, even with 0
//	It left a process that had to be stopped (*)       CauseLeftovers      Interrupted
//	It exited with 0, and a cover stopped its work (*) OwnAccord           Interrupted
//	It exited with 0, but Options.Verify failed        CauseUnpublished    Interrupted
//	Its streams pass through the controller            ToConfirm           Interrupted (**)
//	It exited with 0, and has an output                ToPublish           Publishing
//	It ended in any other way, with any status         OwnAccord           Finished
//
// (*) Unless that is a known helper, or Options.Linger allows it. (**) Once the controller confirms
// that they arrived whole, the record reads as one of the last two rows.
package verdict

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// An Observation is all that is known of one attempt. Only Records is needed to read a verdict
// that is on record. The other fields are for reaching a new one.
type Observation struct {
	// Records must have been read after the try to close the fence. Until the fence closed,
	// the keeper could still add one, so an earlier read may lack the command's exit.
	Records journal.Records
	Fence   Fence
	Tree    Tree
	Outside Outside
	// Publication is how the publication that is on record has ended, once that is known.
	Publication *journal.Publication

	// Expired says that the attempt is another host's, and that its time has run out unrenewed. That
	// host promised to stop it by then. Nothing else is known of such an attempt.
	Expired bool

	// ByController says that the observer started the attempt itself. Only then can it know of
	// an Interruption: a reason not to count the attempt as finished, whatever the keeper recorded.
	ByController bool
	Interruption Cause
	// Boot names the present boot of the machine.
	Boot string
	// AcceptHolders says that the caller is content with the weakest proof, ProofHolders: the fence
	// is closed, but processes that cannot be seen from here may live on.
	AcceptHolders bool
	// HoldersIsBest says that the system has no better proof to offer, as on macOS.
	HoldersIsBest bool
}

// A Fence is what came of the try to close an attempt's fence.
type Fence int

const (
	// FenceNotTried means that the observer has only read the records.
	FenceNotTried Fence = iota
	// FenceClosed means that nobody holds the fence, and that nobody ever can again.
	FenceClosed
	// FenceHeld means that some process holds it.
	FenceHeld
	// FenceRenumbered means that the file is there, but that a reboot has changed the device number
	// by which it is recognised.
	FenceRenumbered
	// FenceCollected means that another process has settled the attempt, and that gc has removed
	// it since. Its controller still has the records that it read before.
	FenceCollected
	// FenceUnusable means that it is missing, replaced or damaged, or that the disk failed.
	FenceUnusable
)

// A Tree is what came of the search for an attempt's processes. They are known by the marks that
// each inherits; see package proctree.
type Tree int

const (
	// TreeUnknown means that the search failed, or was not made.
	TreeUnknown Tree = iota
	// TreeAlive means that a process was found.
	TreeAlive
	// TreeRebooted means that the machine has restarted since the attempt began.
	TreeRebooted
	// TreeNotFound means that every process could be seen, and that none has the attempt's marks.
	TreeNotFound
	// TreeCgroupEmpty is TreeNotFound for a tree whose control group the kernel says is empty too.
	TreeCgroupEmpty
	// TreeContainerEnded means that the controller was process 1 of a container that has ended.
	TreeContainerEnded
	// TreeOutOfSight means that no process was found, but that some could not be seen.
	TreeOutOfSight
)

// An Outside is what an attempt's covers have seen of its work in servers, once its processes were gone.
type Outside int

const (
	// OutsideUnknown means that a cover is lacking, has failed, or has not been asked.
	OutsideUnknown Outside = iota
	// OutsideAtWork means that some of that work is left.
	OutsideAtWork
	// OutsideGone means that none is.
	OutsideGone
)

// A Verdict is how an attempt stands.
type Verdict struct {
	State State
	// Proof is empty unless the attempt can never write again.
	Proof Proof
	// Cause says why the attempt is interrupted, or will be once it has a proof.
	Cause    Cause
	ExitCode *int
	// Refusal says why the output was not published, if that is what interrupted the attempt.
	Refusal string
}

// Decide returns the verdict on an attempt. A verdict that is on record stands, as does an
// operator's word that the attempt is abandoned. Otherwise the attempt is over only if there is a
// proof, whether found now or by the process after which gc removed it.
func Decide(o Observation) Verdict {
	records := o.Records
	var v Verdict
	if records.Exit != nil {
		v.ExitCode = records.Exit.Status
	}
	o.Interruption = o.interruption()
	stated := o.Interruption

	switch recorded := records.Proof; {
	case records.Abandoned != nil:
		v.State = Abandoned
	case records.IsPublishing():
		v.State, v.Proof, v.ExitCode = Publishing, Proof(recorded.Basis), recorded.ExitCode
	case recorded != nil:
		v, stated = verdictOnRecord(*recorded, v.ExitCode), Cause(recorded.Cause)
	case o.Expired:
		return Verdict{State: Interrupted, Proof: ProofExpired, Cause: CauseExpired}
	case o.Fence == FenceNotTried:
		v.State = Open
	case o.Fence == FenceCollected:
		// The exit counts only with the keeper's word that the tree was gone. Whether the output
		// was published is not known.
		v.State = Interrupted
		if records.TreeDrained() {
			o.Fence, o.Outside = FenceClosed, OutsideGone
			v.Proof, _ = prove(o)
			if state := howItEnded(o); state != Publishing {
				v.State = state
			}
		}
		if records.Exit != nil {
			v.Cause = Cause(records.Exit.Cause)
		}
		return v
	default:
		if v.Proof, v.State = prove(o); v.Proof != "" {
			v.State = howItEnded(o)
		}
		if v.State == Publishing {
			v.Refusal = doubtAboutOutput(o, v.Proof)
		}
	}

	if v.State == Publishing && o.Publication != nil {
		v.State, v.Refusal = Finished, o.Publication.Refusal
	}
	// A job that did not publish was not done. No script may see it as finished with 0.
	if v.Refusal != "" {
		v.State, stated = Interrupted, CauseUnpublished
	}
	if setup := records.Setup(); setup != nil && setup.About != nil { // The first release recorded no causes.
		v.Cause = causeOf(v, records.Exit, stated)
	}
	return v
}

// verdictOnRecord reads a recorded verdict. One that this version does not know is unresolved.
func verdictOnRecord(recorded journal.Proof, exitStatus *int) Verdict {
	v := Verdict{State: State(recorded.State), Proof: Proof(recorded.Basis), ExitCode: recorded.ExitCode}
	switch {
	case v.State == Interrupted && recorded.Publication != nil:
		v.Refusal = recorded.Publication.Refusal
	case v.State == Interrupted, v.State == Aborted, v.State == Finished && v.ExitCode != nil:
		// It stands as recorded.
	default:
		return Verdict{State: Unresolved, ExitCode: exitStatus}
	}
	return v
}

// prove returns how it is known that the attempt can never write again. If that is not known,
// the proof is empty, and the state says whether something was seen to be in the way.
func prove(o Observation) (Proof, State) {
	proof, state := proveOfProcesses(o)
	switch {
	case proof == "" || len(o.Records.Covers()) == 0 || o.Outside == OutsideGone:
		return proof, state
	case o.Outside == OutsideAtWork:
		return "", Held
	}
	return "", Unresolved
}

// ProcessesAreGone reports whether only the attempt's covers may still stand in the way of a proof.
func ProcessesAreGone(o Observation) bool {
	proof, _ := proveOfProcesses(o)
	return proof != ""
}

// Prospect returns the verdict that an attempt will have once it is proven, if any output is then
// published. It is no proof itself.
func Prospect(o Observation) Verdict {
	o.Interruption = o.interruption()
	v := Verdict{State: howItEnded(o)}
	if v.State == Publishing {
		v.State = Finished
	}
	if exit := o.Records.Exit; exit != nil {
		v.ExitCode = exit.Status
	}
	v.Cause = causeOf(v, o.Records.Exit, o.Interruption)
	return v
}

func proveOfProcesses(o Observation) (Proof, State) {
	setup := o.Records.Setup()
	switch {
	case o.Fence == FenceHeld:
		return "", Held
	case o.Fence == FenceRenumbered:
		return ProofReboot, ""
	case o.Fence != FenceClosed:
		return "", Unresolved
	case setup == nil: // The observer aborted the attempt before it had a fence, so nothing starts.
		return ProofTree, ""
	}

	// The fence stops only those who would take a hold. Every other process must be gone.
	// For a tree with a PID namespace of its own, that also shows that the namespace has ended.
	keepersWord, emptyScan := ProofTree, ProofScan
	if o.Tree == TreeCgroupEmpty {
		emptyScan = ProofCgroup
	}
	if setup.Marks.Isolated {
		keepersWord, emptyScan = ProofNamespace, ProofNamespace
	}
	switch {
	case o.Records.TreeDrained(): // The keeper, which adopts every orphan, saw the last one end.
		return keepersWord, ""
	case o.Tree == TreeAlive:
		return "", Held
	case o.Tree == TreeUnknown:
		return "", Unresolved
	case o.Records.Workspace == nil: // The workspace is recorded before the command starts.
		return ProofTree, ""
	case o.Tree == TreeRebooted:
		return ProofReboot, ""
	case o.Tree == TreeNotFound, o.Tree == TreeCgroupEmpty:
		return emptyScan, ""
	case o.Tree == TreeContainerEnded:
		return ProofNamespace, ""
	case o.Tree == TreeOutOfSight && o.AcceptHolders:
		return ProofHolders, ""
	}
	return "", Unresolved
}

// interruption returns the reason, if there is one, not to count an attempt as finished whatever its
// keeper has recorded. An exit with 0 is no success if a cover has then cut the job's work short.
// (With an output to publish, doubtAboutOutput says that.)
func (o Observation) interruption() Cause {
	exit := o.Records.Exit
	succeeded := exit != nil && exit.OwnAccord && exit.Status != nil && *exit.Status == 0
	if o.Interruption == "" && succeeded && o.Records.Swept != nil && !o.Records.Setup().About.MayLeaveWork {
		return CauseLeftovers
	}
	return o.Interruption
}

// howItEnded returns the state of an attempt that is proven to be over.
func howItEnded(o Observation) State {
	switch exit := o.Records.Exit; {
	case o.Records.Workspace == nil: // The command never started.
		return Aborted
	case exit == nil || o.Interruption != "":
		return Interrupted
	case exit.ToPublish && o.Records.Setup().Publish != nil:
		return Publishing
	case exit.OwnAccord:
		return Finished
	}
	return Interrupted
}

// doubtAboutOutput returns a reason to think that the output of a command that exited with 0 is
// not whole, or "".
func doubtAboutOutput(o Observation, proof Proof) string {
	exit, target := o.Records.Exit, o.Records.Setup().Publish
	switch {
	case len(exit.Stopped) > 0 && !target.DespiteLeftovers:
		var names []string
		for _, p := range exit.Stopped {
			names = append(names, p.Command)
		}
		return fmt.Sprintf("the command left processes that had to be stopped, and may have been writing it: %s; have the command end them, or give them longer to linger", strings.Join(names, ", "))
	case o.Records.Swept != nil && len(o.Records.Swept.Work) > 0 && !target.DespiteLeftovers:
		return fmt.Sprintf("the command left %s at work, which had to be stopped and may have been writing it; have the command end what it starts", o.Records.Swept.Work[0].Command)
	case exit.LeftoverFailure != 0 && !target.DespiteLeftovers:
		return fmt.Sprintf("a process that the command left running failed with status %d, and may have been writing it; have the command wait for what it starts", exit.LeftoverFailure)
	case exit.OutputCut:
		return "a process that the command left running still had it open for writing, and may not have finished; have the command wait for what it starts"
	case proof == ProofHolders && !o.HoldersIsBest:
		return "processes that the command left may still be writing it, and cannot be seen from here"
	case !o.ByController && (target.Boot == "" || target.Boot != o.Boot):
		// The exit is synced before the output is, so a power failure can leave half a file.
		return "the machine may have restarted before the output was synced"
	}
	return ""
}

// causeOf says why the command did not finish. stated is the reason that the controller gave,
// or that is recorded with the proof. Where the keeper gave one too, it was the closer witness.
func causeOf(v Verdict, exit *journal.Exit, stated Cause) Cause {
	switch {
	case exit != nil && exit.Status == nil: // A process that was about to stop the tree wrote this record.
		return CauseKilled
	case v.State == Interrupted && stated == CauseIO: // Input or output failed; the keeper was only told to stop.
		return CauseIO
	case exit != nil && exit.Cause != "":
		return Cause(exit.Cause)
	case v.State != Interrupted:
		return ""
	case exit != nil && exit.ToConfirm: // The controller died while it copied the command's streams.
		return cmp.Or(stated, CauseIO)
	case v.Proof == ProofReboot:
		return cmp.Or(stated, CauseReboot)
	}
	return cmp.Or(stated, CauseCrash)
}

// Signals are what the controller itself was sent while its attempt ran.
type Signals struct {
	// AskedToEnd is set by a signal such as TERM, which is a request to end.
	AskedToEnd bool
	// MayHaveKilled is set by any signal that kills a command which does not handle it, such as USR1.
	MayHaveKilled bool
}

// MayRetry reports whether the command was tried, has failed and is proven to be over, and
// whether another try is wanted. It is after a timeout or a bad output, which may go better. It is
// not if somebody stopped the attempt, if its streams are broken, or if it leaves processes behind,
// which it would do again.
func (v Verdict) MayRetry(signals Signals) bool {
	switch {
	case signals.AskedToEnd:
		return false
	case v.State != Interrupted:
		return v.State == Finished && !v.Succeeded()
	case v.Cause == CauseTimeout, v.Cause == CauseUnpublished:
		return true
	case v.Cause == CauseKilled, v.Cause == CauseCancelled, v.Cause == CauseIO, v.Cause == CauseLeftovers:
		return false
	}
	return !signals.MayHaveKilled
}

// Settled reports whether the attempt lets the next one start.
func (v Verdict) Settled() bool {
	return v.State == Finished || v.State == Interrupted || v.State == Aborted || v.State == Abandoned
}

// Succeeded reports whether the attempt did its job.
func (v Verdict) Succeeded() bool {
	return v.State == Finished && v.ExitCode != nil && *v.ExitCode == 0
}
