package attempt

import (
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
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
	// ProofCgroup is [ProofScan], and more: the kernel says that the command's control group is
	// empty, which no change of user or environment takes a process out of.
	ProofCgroup Proof = "cgroup"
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

// A Cause says why an attempt's command did not finish. Later versions may add others.
type Cause string

const (
	// CauseTimeout means that it was stopped at Options.Timeout.
	CauseTimeout Cause = "timeout"
	// CauseSignal means that it died of a signal, or that a signal asked it to end.
	CauseSignal Cause = "signal"
	// CauseKilled means that it was stopped with Options.Kill or KillOlderThan, or through [Store.Attach].
	CauseKilled Cause = "killed"
	// CauseCancelled means that the context of [Store.Run] ended, or that the Job from [Store.Start] was stopped.
	CauseCancelled Cause = "cancelled"
	// CauseIO means that its log or one of its streams failed.
	CauseIO Cause = "io"
	// CauseCrash means that no exit is on record: its keeper died, or could not write one.
	CauseCrash Cause = "crash"
	// CauseReboot is a crash after which the machine has restarted.
	CauseReboot Cause = "reboot"
	// CauseExpired means that it had Options.Expire, and could not be renewed.
	CauseExpired Cause = "expired"
	// CauseLeftovers means that the command exited, but left a detached process, or work in a
	// covered server, that had to be stopped. See Options.Linger.
	CauseLeftovers Cause = "leftovers"
	// CauseUnpublished means that the command exited with 0, but that its output could not be
	// published. The report's Reason says why.
	CauseUnpublished Cause = "unpublished"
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
	// Connections are those of a stopped command whose servers have not hung up. They keep the attempt held.
	Connections []Connection `json:"connections,omitempty"`
	// GivenUp are those that were not seen to end. Their servers may have gone on after the attempt.
	GivenUp []Connection `json:"givenUp,omitempty"`
	// Covers are the names of the attempt's Options.Covers.
	Covers []string `json:"covers,omitempty"`
	// Stopped are the processes that the command left behind, and its work in covered servers, that had
	// to be stopped. Their work may be incomplete, even if the command finished with 0.
	Stopped []Process `json:"stopped,omitempty"`
	// Reason says why the attempt is held, unresolved or abandoned, did not publish, or
	// has the cause [CauseLeftovers] or [CauseIO]. It also marks the attempt of a [Store.Revert].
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

	// Usage is nil until the command has ended, and stays so if it never started or its keeper was killed.
	Usage *Usage `json:"usage,omitempty"`

	// Publication is nil unless the attempt had Options.Publish.
	Publication *Publication `json:"publication,omitempty"`

	// Alive says whether a process of an open attempt was seen by [Store.List] or
	// [Store.Running]. It is nil if they cannot be seen from here. False is no proof:
	// only [Store.Recover] gives one.
	Alive *bool `json:"alive,omitempty"`
	// Skipped says that Options.Once started nothing, and this is the earlier attempt.
	Skipped bool `json:"-"`
}

// Usage is what all of an attempt's processes have used: the command, its orphans and background
// work, and Options.Verify. Work in a server or a container is not theirs. On macOS it covers only
// the command and the processes that were waited for, and PeakBytes is that of the largest.
type Usage struct {
	// CPUMs is their time on a processor, in milliseconds.
	CPUMs int64 `json:"cpuMs"`
	// PeakBytes is the most resident memory that they are known to have had at one time. It is the
	// greater of the peak of the largest process, and the highest sum over all of them, in which
	// a shared page is divided among its users. That sum is sampled: often at first, then each second,
	// and less often if the tree is very large. So a brief peak of several processes can be missed.
	// The keeper's memory, swap and unmapped file cache do not count. For a command that is smaller than
	// its keeper and ends before the first sample, it is the size of the pages that it faulted in.
	PeakBytes int64 `json:"peakBytes"`
}

// A Workspace is an attempt's private directory.
type Workspace struct {
	State WorkspaceState `json:"state"`
	Path  string         `json:"path"`
	// Reason says why it is quarantined.
	Reason string `json:"reason,omitempty"`
}

// A Publication says what became of the output of an attempt with Options.Publish.
type Publication struct {
	// Path is Options.Publish, absolute and with its links followed.
	Path string `json:"path"`
	// Published says that the output has taken the path's place, durably. It is set only
	// once the attempt is settled.
	Published bool `json:"published"`
	// Previous is where the file or directory that was replaced is retained, until the run
	// replaces the path again or a purge deletes it.
	Previous string `json:"previous,omitempty"`
}

// A Process is one process of an attempt. An entry whose Pid is 0 stands for several
// that could not be listed, or for work in a server, and its Command says so.
type Process struct {
	Pid int `json:"pid"`
	// Command is the start of its command line, with passwords masked.
	Command string `json:"command"`
}

// A Connection is one that a stopped command had to a server.
type Connection struct {
	// Peer is the server's address, or the path of its socket. It is "unknown" for sockets that could
	// not be copied, and empty for a process whose descriptors could not even be listed.
	Peer string `json:"peer"`
	// Command is the start of the client's command line, with passwords masked.
	Command string `json:"command"`
	// Why says why the connection was given up on, if it was.
	Why string `json:"why,omitempty"`
}

// Settled reports whether the attempt lets the next one start.
func (r Report) Settled() bool { return r.verdict().Settled() }

// Succeeded reports whether the attempt did its job, so that Options.Once would not repeat it.
func (r Report) Succeeded() bool { return r.verdict().Succeeded() }

// Err returns nil for an attempt that is settled, and for the report of no attempt, which
// has no State. Otherwise the error matches [ErrHeld] or [ErrUnresolved], and gives the
// reason. An open attempt counts as held, and one in an unknown state as unresolved.
func (r Report) Err() error {
	return report.Report{RunID: r.RunID, Epoch: r.Epoch, Verdict: r.verdict(), Reason: r.Reason}.Err()
}

func (r Report) verdict() verdict.Verdict {
	return verdict.Verdict{State: verdict.State(r.State), ExitCode: r.ExitCode}
}

// export returns the part of an internal report that users get.
func export(r report.Report) Report {
	connection := func(c drain.Connection) Connection { return Connection(c) }
	exported := Report{
		RunID: r.RunID, Epoch: r.Epoch, State: State(r.State), ExitCode: r.ExitCode, Proof: Proof(r.Proof), Cause: Cause(r.Cause),
		Reason: r.Reason, StartedAt: r.About.StartedAt, EndedAt: r.EndedAt, Command: r.About.Command, Dir: r.About.Dir,
		Host: r.About.Host, OnceKey: r.About.OnceKey, Publication: (*Publication)(r.Publication), Alive: r.Alive, Skipped: r.Skipped,
		Usage:       (*Usage)(r.Usage),
		Processes:   convert(r.Processes, func(p proctree.Process) Process { return Process{p.Pid, p.Command} }),
		Stopped:     convert(r.Stopped, func(p journal.Leftover) Process { return Process(p) }),
		Connections: convert(r.Connections, connection), GivenUp: convert(r.GivenUp, connection),
		Covers: convert(r.About.Covers, func(c journal.Cover) string { return c.Name }),
	}
	if setup := r.Setup(); setup != nil {
		exported.Fence = new(setup.Fence)
	}
	if r.HasLog() {
		exported.Log = r.Attempt.LogPath()
	}
	if w := r.Workspace; w != nil {
		exported.Workspace = &Workspace{WorkspaceState(w.State), w.Path, w.Reason}
	}
	return exported
}

// exportAll never returns nil, so that its JSON is an array.
func exportAll(reports []report.Report) []Report {
	return append([]Report{}, convert(reports, export)...)
}

// convert returns what f makes of each item, or nil if there are none.
func convert[From, To any](items []From, f func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, f(item))
	}
	return converted
}
