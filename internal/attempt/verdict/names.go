package verdict

import "github.com/fencepost/fencepost/internal/attempt/journal"

// These words are stored and printed. Package attempt says what each means to a user.

// A State says how an attempt stands.
type State string

// The first four states are settled: the next attempt may start.
const (
	Finished    State = "finished"    // the command ended by itself, with any status
	Interrupted State = "interrupted" // it is over, but its work cannot be counted as done
	Aborted     State = "aborted"     // the command never started
	Abandoned   State = "abandoned"   // an operator gave it up, without a proof
	Open        State = "open"        // there is no verdict, and none was sought
	Held        State = "held"        // a process can still write
	Unresolved  State = "unresolved"  // whether one can is not known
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
