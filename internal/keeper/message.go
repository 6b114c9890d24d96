// Package keeper keeps a hold or a lease for as long as a process tree lives.
//
// The command that a user starts is the wrapper. It executes itself again as the
// keeper (Main), which takes the hold or the lease, starts the command and
// outlives the wrapper. The keeper prints nothing; it tells the wrapper.
package keeper

import (
	"errors"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/childproc"
)

// A Command is what to run, and for how long.
type Command struct {
	Args    []string
	Timeout time.Duration // 0 for none
	Grace   time.Duration // between TERM and KILL
}

// A Listener hears what a user may want to know while a command runs.
type Listener interface {
	Warn(message string)
	// Waiting says what is in the way, at the start of a wait.
	Waiting(obstacle string)
}

var (
	// ErrRefused means that the fence is closed or the resource is held, so nothing started.
	ErrRefused = errors.New("refused")
	// ErrLost means that the lease ended while the command ran.
	ErrLost = errors.New("lease lost")
	// ErrTimedOut means that the keeper stopped the tree at its timeout.
	ErrTimedOut = errors.New("timed out")
)

// A failure reads as its message, and matches its kind.
type failure struct {
	kind    error
	message string
}

func (f failure) Error() string { return f.message }
func (f failure) Unwrap() error { return f.kind }

// kinds are the errors that keep their identity on the way to the wrapper.
var kinds = []error{ErrRefused, ErrLost, ErrTimedOut}

// The two sides exchange lines of JSON. They are always the same build, so this
// is not a stable format. Down go one order and then signals; up go reports.

type order struct {
	Marks          childproc.Marks
	Timeout, Grace time.Duration
	Env            []text
	Dir            text
	Fence          *fenceOrder
	Lease          *leaseOrder
}

type fenceOrder struct {
	Identity attemptfence.Identity
	// AttemptDir is set if the fence belongs to an attempt in a journal.
	AttemptDir text
}

type report struct {
	Warning text    `json:",omitempty"`
	Waiting text    `json:",omitempty"`
	Record  text    `json:",omitempty"` // the path of the tree's record
	Result  *result `json:",omitempty"`
}

type result struct {
	Status int
	Error  text
	Kind   int // an index into kinds, or -1
}

// text crosses JSON unchanged even if it is not UTF-8, as a path need not be.
type text string

func (t text) MarshalText() ([]byte, error) { return strconv.AppendQuote(nil, string(t)), nil }

func (t *text) UnmarshalText(quoted []byte) error {
	s, err := strconv.Unquote(string(quoted))
	*t = text(s)
	return err
}

func convert[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}
