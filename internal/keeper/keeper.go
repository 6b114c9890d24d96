// Package keeper supervises one process tree from a process of its own.
//
// The process that wants a command run is the wrapper (wrapper.go). It executes itself again as
// the keeper (serve.go), which outlives it. There a [Role], which another package defines, takes
// a fence or a lease and calls [Keeper.Supervise], the one place where a command is started,
// watched and stopped (supervise.go). If it has to be stopped, the keeper then waits for the servers
// that it was talking to (servers.go). The keeper prints nothing; it tells the wrapper.
package keeper

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// A Role names what a keeper does around its command. T is the task that the wrapper sends it,
// which package gob must be able to encode.
type Role[T any] string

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
	// StopSignal takes the place of TERM, unless it is 0.
	StopSignal syscall.Signal
	// Drain is how long the servers of a stopped tree get to hang up: 0 for no limit, or [NoDrain].
	Drain time.Duration

	Confinement confine.Confinement // which must have been checked
	// Credential, unless it is nil, is who the command runs as. The keeper does not change.
	Credential *confine.Credential
	// OwnSession gives the keeper and the command a new session. They then get none of the signals
	// of the wrapper's terminal or process group, and the command's `kill 0` reaches only its own
	// tree. Without it the command is in the wrapper's group, and has its terminal.
	OwnSession bool
	// NoCgroup leaves out the control group that the tree gets where one can be had.
	NoCgroup bool
	// Keeper is the path of a fencepost program to start as the keeper, in place of this program.
	Keeper string
	// NeedsKeeper says that what protects the command ends with the keeper, as a lease does. If the
	// keeper dies, the wrapper then stops the tree. Otherwise it waits for the tree to end.
	NeedsKeeper bool

	// Signals are forwarded to the command. The channel may be nil.
	Signals <-chan os.Signal
	// Started, unless it is nil, is called in the wrapper once the command runs.
	Started func(pid int)
}

// ByKind, as Command.Linger, treats each process that the command leaves running by its
// kind. See [childproc.Remains].
const ByKind time.Duration = -1

// NewMarks returns the marks for the command's tree.
func (c Command) NewMarks() proctree.Marks {
	marks := c.Confinement.NewMarks()
	marks.StopSignal = c.StopSignal
	return marks
}

// A Listener hears what a user may want to know while a command runs.
type Listener interface {
	Warn(message string)
	// Waiting says what is in the way, at the start of a wait.
	Waiting(obstacle string)
}

var (
	// ErrRefused means that the keeper could not get what protects the command, so nothing started.
	ErrRefused = errors.New("refused")
	// ErrLost means that the command's protection ended while it ran.
	ErrLost = errors.New("lease lost")
	// ErrOverdue is the ErrLost of a tree that was killed at the time given to [Keeper.KillAt].
	ErrOverdue = Failure(ErrLost, "the command was killed, because its claim was not renewed in time; check what it wrote")
	// ErrOutputLost means that some of the command's output failed to reach its log, its reader, or both.
	ErrOutputLost = errors.New("the attempt was interrupted")
	// ErrTimedOut means that the tree was stopped at its timeout.
	ErrTimedOut = errors.New("timed out")
	// ErrKilled means that the keeper died without a result.
	ErrKilled = errors.New("the keeper was killed")
	// ErrDetached means that the wrapper has let go of a keeper, which carries on.
	ErrDetached = errors.New("detached from the command")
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

// offer drops the value if the channel is full, as the kernel does a repeated signal.
func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
