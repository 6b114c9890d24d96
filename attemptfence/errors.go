package attemptfence

import (
	"errors"

	"github.com/fencepost/fencepost/internal/attemptid"
)

// The outcomes of a call that worked but could not give what was asked. An I/O
// failure is never reported as one of these.
var (
	// ErrFenced means that the fence is closed for good. Do no work for this attempt.
	ErrFenced = errors.New("the attempt is fenced")
	// ErrBusy means that somebody is trying to close the fence at this moment.
	ErrBusy = errors.New("the fence is busy")
	// ErrHeld means that another process has a lock on the fence: a holder or,
	// for a moment, a rival fencer. The attempt may still write.
	ErrHeld = errors.New("the fence is held")
)

// A Code is the kind of an [Error]. Match it with [errors.Is].
type Code string

const (
	// ErrInvalidInput means that an argument breaks a rule. Nothing was touched.
	ErrInvalidInput Code = "invalid-input"
	// ErrExists means that Create found its path taken.
	ErrExists Code = "exists"
	// ErrInUse means that this process already has the fence open.
	ErrInUse Code = "in-use"
	// ErrUnavailable means that the file is missing, untrusted or not the pinned
	// fence. Nothing is known about the attempt.
	ErrUnavailable Code = "unavailable"
	// ErrStorage means that the system failed to read, write, lock or sync.
	ErrStorage Code = "storage"
	// ErrReleased means that the hold has ended.
	ErrReleased Code = "released"
)

func (c Code) Error() string { return string(c) }

// An Error is a failure of this package. It matches both its Code and its cause.
type Error struct {
	Op   string // what was tried, such as "create fence"
	Path string // the fence's path, if it is known
	Code Code
	Err  error // the cause
}

func (e *Error) Error() string { return attemptid.Message(e.Op, e.Path, string(e.Code), e.Err) }

// Is reports whether target is the error's Code.
func (e *Error) Is(target error) bool { return target == e.Code }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

const (
	opCreate  = "create fence"
	opHold    = "hold fence"
	opFence   = "close fence"
	opShare   = "share hold"
	opRelease = "release hold"
)
