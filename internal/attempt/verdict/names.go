package verdict

import "github.com/fencepost/fencepost/internal/attempt/journal"

// These words are stored and printed. Package attempt says what each means to a user.

// A State says how an attempt stands.
type State string

// The first four states are settled.
const (
	Finished    State = "finished"
	Interrupted State = "interrupted"
	Aborted     State = "aborted"
	Abandoned   State = "abandoned"
	Open        State = "open"
	Held        State = "held"
	Unresolved  State = "unresolved"
	// Publishing means that the attempt is proven to be over, and that its output has yet to be
	// put in place. Users see it as open.
	Publishing State = journal.Publishing
)

// A Proof says how it is known that an attempt cannot write again.
type Proof string

// The proofs.
const (
	ProofTree      Proof = "tree"
	ProofNamespace Proof = "namespace"
	ProofCgroup    Proof = "cgroup"
	ProofScan      Proof = "scan"
	ProofReboot    Proof = "reboot"
	ProofHolders   Proof = "holders"
	ProofExpired   Proof = "expired"
)

// A Cause says why a command did not finish.
type Cause string

// The causes.
const (
	CauseTimeout     Cause = "timeout"
	CauseSignal      Cause = "signal"
	CauseKilled      Cause = "killed"
	CauseCancelled   Cause = "cancelled"
	CauseIO          Cause = "io"
	CauseCrash       Cause = "crash"
	CauseReboot      Cause = "reboot"
	CauseExpired     Cause = "expired"
	CauseLeftovers   Cause = "leftovers"
	CauseUnpublished Cause = "unpublished"
)
