// Package keeper supervises one process tree from a process of its own.
//
// The process that wants a command run is the wrapper. It executes itself again as
// the keeper, which starts the command and outlives the wrapper. What the keeper
// does around the command, such as holding a fence or renewing a lease, is a [Duty]
// that another package defines. The keeper prints nothing; it tells the wrapper.
package keeper

import (
	"errors"
	"os"
	"time"
)

// A Command is what to run, and for how long.
type Command struct {
	// Path is the program. If it is empty, Args[0] is looked up as a shell would.
	Path string
	Args []string
	Dir  string
	// Env is added to the wrapper's environment, or replaces it if ClearEnv is set.
	Env      []string
	ClearEnv bool
	// Files are the command's descriptors from 0 on. Nil means the wrapper's three
	// streams. Either way the command also gets those that the wrapper inherited.
	Files []*os.File

	Timeout time.Duration // 0 for none
	Grace   time.Duration // between TERM and KILL
	Linger  time.Duration // for what the command leaves running: 0 for none, or [ByKind]

	Confinement

	// Signals are forwarded to the command. The channel may be nil.
	Signals <-chan os.Signal
	// Started, unless it is nil, is called in the wrapper once the command runs.
	Started func(pid int)
}

// A Listener hears what a user may want to know while a command runs.
type Listener interface {
	Warn(message string)
	// Waiting says what is in the way, at the start of a wait.
	Waiting(obstacle string)
}

var (
	// ErrRefused means that the duty could not be taken up, so nothing started.
	ErrRefused = errors.New("refused")
	// ErrLost means that the command's protection ended while it ran.
	ErrLost = errors.New("lease lost")
	// ErrTimedOut means that the tree was stopped at its timeout.
	ErrTimedOut = errors.New("timed out")
	// ErrKilled means that the keeper died without a result. The tree may live on.
	ErrKilled = errors.New("the keeper was killed")
)

// Failure returns an error that reads as message, and matches kind.
func Failure(kind error, message string) error { return failure{kind, message} }

type failure struct {
	kind    error
	message string
}

func (f failure) Error() string { return f.message }
func (f failure) Unwrap() error { return f.kind }

func timedOut(after time.Duration) error {
	return failure{ErrTimedOut, "the command was stopped after " + after.String()}
}
