package attempt

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc"
)

// A State says how an attempt stands.
type State string

// An attempt in one of the first four states is settled, and lets the next one start.
// The last two are what a recovery found, and are never stored.
const (
	// StateFinished means that the command exited by itself, with any status.
	StateFinished State = "finished"
	// StateInterrupted means that the command died of a signal, was asked to end or
	// was stopped, that its exit was not recorded, or that its output was not published.
	StateInterrupted State = "interrupted"
	// StateAborted means that the command never started.
	StateAborted State = "aborted"
	// StateAbandoned means that an operator chose to go on without proof.
	StateAbandoned State = "abandoned"
	// StateOpen means that no verdict is on record. It may be running, or long dead.
	StateOpen State = "open"
	// StateHeld means that something of the attempt can still write.
	StateHeld State = "held"
	// StateUnresolved means that nothing can be proven.
	StateUnresolved State = "unresolved"
)

// A Proof says how it is known that an attempt cannot write again. Later versions may
// add others.
type Proof string

const (
	// ProofTree means that the keeper saw the last process end, or that none started.
	ProofTree Proof = "tree"
	// ProofNamespace means that the kernel has ended the command's PID namespace: the one
	// of Options.Isolate, or a container in which the controller was process 1.
	ProofNamespace Proof = "namespace"
	// ProofScan means that the fence is closed, the keeper died, and no marked process is left.
	ProofScan Proof = "scan"
	// ProofReboot means that the machine has restarted since.
	ProofReboot Proof = "reboot"
	// ProofHolders means that the fence is closed, and that the attempt's processes
	// cannot all be seen from here, as on macOS. It covers only those that held the fence.
	// On Linux it takes Options.Lenient.
	ProofHolders Proof = "holders"
	// ProofExpired means that the attempt had Options.Expire, and that its host did not renew
	// it in time. It rests on that host having stopped it, which nobody has seen.
	ProofExpired Proof = "expired"
)

// A WorkspaceState says what became of an attempt's private directory.
type WorkspaceState string

const (
	// WorkspacePresent means that the attempt is not settled, and still has its workspace.
	WorkspacePresent WorkspaceState = "present"
	// WorkspaceRemoved means that the workspace was empty and was removed, or was purged later.
	WorkspaceRemoved = WorkspaceState(attemptworkspace.Removed)
	// WorkspaceAbsent means that the workspace was already gone when the attempt was settled.
	WorkspaceAbsent = WorkspaceState(attemptworkspace.Absent)
	// WorkspaceQuarantined means that the workspace was left in place, as when it has files.
	WorkspaceQuarantined = WorkspaceState(attemptworkspace.Quarantined)
	// WorkspaceRetained means that the attempt has published its output, and that the workspace
	// has the result that was replaced, or other files of the command's. A purge deletes it.
	WorkspaceRetained WorkspaceState = "retained"
)

// A Report is what is known of one attempt. Its JSON is that of a row of
// `fencepost attempt list --json`.
type Report struct {
	RunID string `json:"runId"`
	Epoch int    `json:"epoch"`
	State State  `json:"state"`
	// ExitCode is the command's exit status as a shell reports it, or nil if none is on record.
	ExitCode *int  `json:"exitCode,omitempty"`
	Proof    Proof `json:"proof,omitempty"`
	// Fence and Workspace are nil if the attempt did not get as far as having one.
	Fence     *attemptfence.Identity `json:"fence,omitempty"`
	Workspace *Workspace             `json:"workspace,omitempty"`
	// Processes are those that were seen to keep the attempt from being settled.
	Processes []Process `json:"processes,omitempty"`
	// Stopped are the processes that the command left behind, and that had to be
	// stopped. Their work may be incomplete, even if the command finished with 0.
	Stopped []Process `json:"stopped,omitempty"`
	// Reason says why the attempt is held, unresolved or abandoned, did not publish, or
	// has the cause [CauseLeftovers].
	Reason string `json:"reason,omitempty"`

	// StartedAt and the fields from here to Log are zero if they are not on record, as for
	// an attempt that was aborted early.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// EndedAt is when the command's exit was recorded. If it never was, as after a crash,
	// it is when the attempt was proven to be over.
	EndedAt time.Time `json:"endedAt,omitzero"`
	// Command has its passwords masked. Beyond 4 KiB it is cut, and ends in "...".
	Command []string `json:"command,omitempty"`
	// Dir is where the command started, and Host the name of the machine.
	Dir  string `json:"dir,omitempty"`
	Host string `json:"host,omitempty"`
	// Cause says why the command did not finish.
	Cause   Cause  `json:"cause,omitempty"`
	OnceKey string `json:"onceKey,omitempty"`
	// Log is the path of the copy that Options.Log keeps. See [Store.Logs].
	Log string `json:"log,omitempty"`

	// Publication is nil unless the attempt had Options.Publish.
	Publication *Publication `json:"publication,omitempty"`

	// Alive says whether a process of an open attempt was seen by [Store.List] or
	// [Store.Running]. It is nil if they cannot be seen from here. False is no proof:
	// only [Store.Recover] gives one.
	Alive *bool `json:"alive,omitempty"`
	// Skipped says that Options.Once started nothing, and this is the earlier attempt.
	Skipped bool `json:"-"`

	cause error // of StateUnresolved
	// succession is set by a recovery in a shared store that lets the next attempt start.
	succession *succession
}

// A Workspace is an attempt's private directory.
type Workspace struct {
	State WorkspaceState `json:"state"`
	Path  string         `json:"path"`
	// Reason says why it is quarantined.
	Reason string `json:"reason,omitempty"`
}

// A Process is one process of an attempt. An entry whose Pid is 0 stands for several
// that could not be listed, and its Command says so.
type Process struct {
	Pid int `json:"pid"`
	// Command is the start of its command line, with passwords masked.
	Command string `json:"command"`
}

// Settled reports whether the attempt lets the next one start.
func (r Report) Settled() bool {
	return r.State == StateFinished || r.State == StateInterrupted || r.State == StateAborted || r.State == StateAbandoned
}

// Succeeded reports whether the attempt did its job, so that Options.Once would not repeat it.
func (r Report) Succeeded() bool {
	return r.State == StateFinished && r.ExitCode != nil && *r.ExitCode == 0
}

func (r Report) name() string { return fmt.Sprintf("run %s epoch %d", r.RunID, r.Epoch) }

// read returns an attempt's records, and what they say. It looks at nothing else.
func read(a journal.Attempt) (journal.Records, Report) {
	records, err := a.Read()
	r := Report{RunID: a.RunID, Epoch: a.Epoch, State: StateOpen}
	if setup := records.Setup(); setup != nil {
		r.Fence, setup.Marks = &setup.Fence, setup.Marks.WithRoster(a.RosterPath())
	}
	if records.Workspace != nil {
		r.Workspace = &Workspace{State: WorkspacePresent, Path: records.Workspace.Ref.Path()}
	}
	if records.Exit != nil {
		r.ExitCode = records.Exit.Status
		for _, p := range records.Exit.Stopped {
			r.Stopped = append(r.Stopped, Process(p))
		}
	}
	switch proof := records.Proof; {
	case err != nil:
		r = r.unresolved(err)
	case records.Abandoned != nil:
		r.State, r.Reason, r.Workspace = StateAbandoned, records.Abandoned.Why, workspaceOf(records.Abandoned.Workspace)
	case isPublishing(records): // still open
	case proof != nil && !understood(*proof):
		r = r.unresolved(&journal.RecordError{Path: filepath.Join(a.Dir, "proof"), Err: errors.New("its verdict is unknown to this version")})
	case proof != nil:
		r.State, r.Proof, r.ExitCode, r.Workspace = State(proof.State), Proof(proof.Basis), proof.ExitCode, workspaceOf(proof.Workspace)
		if records.Purged != nil && r.Workspace != nil {
			r.Workspace = &Workspace{State: WorkspaceRemoved, Path: r.Workspace.Path}
		}
	}
	return records, r.withAbout(a, records).withPublication(records).withKeepersReason(records.Exit)
}

// withKeepersReason says why an attempt is interrupted although its command exited by itself.
func (r Report) withKeepersReason(exit *journal.Exit) Report {
	switch {
	case r.State != StateInterrupted || exit == nil:
	case r.Cause == CauseLeftovers:
		var stopped []childproc.Process
		for _, p := range exit.Stopped {
			stopped = append(stopped, childproc.Process{Pid: p.Pid, Command: p.Command})
		}
		r.Reason = "the command left detached processes, which had to be stopped: " + childproc.Describe(stopped)
	case r.Cause == CauseUnpublished && exit.Unverified != "":
		r.Reason = fmt.Sprintf("%v: %s", ErrNotPublished, exit.Unverified)
	}
	return r
}

func workspaceOf(d *journal.Disposal) *Workspace {
	if d == nil {
		return nil
	}
	return &Workspace{WorkspaceState(d.State), d.Path, d.Reason}
}

func understood(proof journal.Proof) bool {
	state := State(proof.State)
	return state == StateFinished && proof.ExitCode != nil || state == StateInterrupted || state == StateAborted
}

func (r Report) unresolved(cause error) Report {
	r.State, r.Proof, r.Reason, r.cause = StateUnresolved, "", cause.Error(), cause
	return r
}

func (r Report) held(procs []childproc.Process, reason string) Report {
	r.State, r.Reason = StateHeld, reason
	return r.withProcesses(procs)
}

func (r Report) withProcesses(procs []childproc.Process) Report {
	for _, p := range procs {
		r.Processes = append(r.Processes, Process{p.Pid, p.Command})
	}
	return r
}

// gone reports whether the attempt's directory has been removed.
func (r Report) gone() bool { return errors.Is(r.cause, journal.ErrGone) }
