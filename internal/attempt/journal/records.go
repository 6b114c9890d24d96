package journal

import (
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// The JSON of these types is a stored format. They stand in the order of writing.

type record interface{ name() string }

// Setup is what a reconciler needs to find an attempt's fence, tree and workspace.
type Setup struct {
	Fence         attemptfence.Identity `json:"fence"`
	Marks         proctree.Marks        `json:"marks"`
	Controller    proctree.Process      `json:"controller"`
	WorkspaceRoot string                `json:"workspaceRoot"`
	// About is nil in the records of earlier versions.
	About *About `json:"about,omitempty"`
	// Publish is nil unless the attempt has an output to publish.
	Publish *Target `json:"publish,omitempty"`
	// User is set if the command runs as another user, who owns the workspace meanwhile.
	User *uint32 `json:"user,omitempty"`
}

// About describes an attempt to an operator. Beyond that, OnceKey decides what is skipped,
// Uptime what is old enough to be killed, Covers what a proof needs, and on etcd Boot decides which
// host owns the attempt.
type About struct {
	StartedAt time.Time `json:"startedAt"`
	// Uptime is StartedAt on the clock of the boot that Boot names. Setting the date does
	// not move that clock.
	Uptime  time.Duration `json:"uptime,string"`
	Boot    string        `json:"boot"`
	Command []string      `json:"command"`
	Dir     string        `json:"dir,omitempty"`
	Host    string        `json:"host,omitempty"`
	OnceKey string        `json:"onceKey,omitempty"`
	// Log says that the command's output is copied to the attempt's log.
	Log bool `json:"log,omitempty"`
	// Grace and Strict are the job's options, for a handle in another process. Older records have neither.
	Grace  *time.Duration `json:"graceNs,omitempty,string"`
	Strict bool           `json:"strict,omitempty"`
	// Covers must each see the end of the attempt's work in a server before it can be settled.
	Covers []Cover `json:"covers,omitempty"`
	// MayLeaveWork says that a success stays one even if the covers have to stop work that it left.
	MayLeaveWork bool `json:"mayLeaveWork,omitempty"`
	// Keep is how many attempts the run was to keep. An attempt without it is from a release that
	// removed nothing unasked, and so is left to gc.
	Keep int `json:"keep,omitempty"`
	// Every is how often a success of the run is due, or 0.
	Every time.Duration `json:"everyNs,omitempty,string"`
	// Chore is ChoreRevert or ChoreForget in an attempt that only held the run for that verb, and ran no
	// command. LastTry is then the epoch of the last attempt that was no chore.
	Chore   string `json:"chore,omitempty"`
	LastTry int    `json:"lastTry,omitempty"`
}

// The chores, which are named after their verbs.
const ChoreRevert, ChoreForget = "revert", "forget"

// Identity records the attempt's fence. The controller races to write it against any reconciler
// that would abort the attempt.
type Identity struct {
	Setup *Setup `json:"setup"` // nil if the reconciler won
}

// Workspace is recorded before the command starts, so an attempt without this record never ran its command.
type Workspace struct {
	Ref attemptworkspace.Ref `json:"ref"`
	// Setup is a spare, with which a tree can be stopped if Identity is damaged.
	Setup Setup `json:"setup"`
}

// Exit records how the command ended. The keeper races to write it against any reconciler that is
// about to stop the tree.
type Exit struct {
	Status *int `json:"status"` // nil if the reconciler won
	// OwnAccord is set if the command exited, and nothing of ours had told it to.
	OwnAccord bool `json:"ownAccord"`
	// ToPublish is set in place of OwnAccord if the status is 0 and there is an output to
	// publish. A version that cannot publish must not take the attempt for finished.
	ToPublish bool `json:"toPublish,omitempty"`
	// ToConfirm is set in place of either if the command's streams pass through the
	// controller, which alone knows whether they arrived whole. See [Attempt.Confirm].
	ToConfirm bool `json:"toConfirm,omitempty"`
	// LeftoverFailure is the status of a process that failed after the command's exit. It is
	// recorded only if there is an output to publish.
	LeftoverFailure int `json:"leftoverFailure,omitempty"`
	// OutputCut says that the output may be incomplete: a leftover had it open for writing at the
	// command's exit, and not every leftover then ended by itself with 0.
	OutputCut bool `json:"outputCut,omitempty"`
	// Verified says that the job's own check of the output has run, and has passed.
	Verified bool `json:"verified,omitempty"`
	// Unverified says why that check has not passed, if the job has one.
	Unverified string `json:"unverified,omitempty"`
	// Drained stands for a Drained record, when the command left nothing behind.
	Drained bool `json:"drained"`
	// Stopped lists what the command left behind, which the keeper is about to stop.
	Stopped []Leftover `json:"stopped,omitempty"`
	// At is zero if the reconciler won.
	At time.Time `json:"at,omitzero"`
	// Cause is the keeper's reason why OwnAccord is not set.
	Cause string `json:"cause,omitempty"`
	// OutputFailure says what could not be written, if that is the cause.
	OutputFailure string `json:"outputFailure,omitempty"`
	// Usage is the tree's until now. A Drained record has a later one.
	Usage *Usage `json:"usage,omitempty"`
}

// Usage is what an attempt's tree has used. Package attempt says how that is measured.
type Usage struct {
	CPUMs     int64 `json:"cpuMs"`
	PeakBytes int64 `json:"peakBytes"`
}

// A Leftover is a process that outlived its command. Pid is 0 if it stands for several, or for
// work in a server.
type Leftover struct {
	Pid     int    `json:"pid"`
	Command string `json:"command"`
}

// Drained is the keeper's word that no process of the tree is left. It says nothing of servers.
type Drained struct {
	Usage *Usage `json:"usage,omitempty"`
}

// Proof settles an attempt.
type Proof struct {
	State     string    `json:"state"`
	Basis     string    `json:"basis"`
	ExitCode  *int      `json:"exitCode,omitempty"`
	Workspace *Disposal `json:"workspace,omitempty"`
	At        time.Time `json:"at"`
	// Nonce is that of the fence which the proof is about, or NoFence. Older records have none.
	Nonce string `json:"nonce,omitempty"`
	// Cause is why the attempt was interrupted. Older records have it only if the controller knew.
	Cause string `json:"cause,omitempty"`
	// Output is set while the state is Publishing, and Publication once that is decided.
	Output      *Output      `json:"output,omitempty"`
	Publication *Publication `json:"publication,omitempty"`
}

// A Disposal is what became of a workspace.
type Disposal struct {
	State  string `json:"state"`
	Path   string `json:"path"`
	Reason string `json:"reason,omitempty"`
}

// Abandoned is an operator's decision to go on without proof. It stands whatever
// state the other records are in.
type Abandoned struct {
	Why       string    `json:"why"`
	Workspace *Disposal `json:"workspace,omitempty"`
	At        time.Time `json:"at"`
}

// Purged says that gc has deleted the quarantined workspace.
type Purged struct{}

func (Identity) name() string  { return "identity" }
func (Workspace) name() string { return "workspace" }
func (Exit) name() string      { return "exit" }
func (Drained) name() string   { return "drained" }
func (Proof) name() string     { return "proof" }
func (Abandoned) name() string { return "abandoned" }
func (Purged) name() string    { return "purged" }
