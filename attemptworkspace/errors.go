package attemptworkspace

import "github.com/fencepost/fencepost/internal/attemptid"

// A Code is the kind of an [Error]. Match it with [errors.Is].
type Code string

const (
	// ErrInvalidInput means that an argument breaks a rule, or that two do not
	// belong together. Nothing was touched.
	ErrInvalidInput Code = "invalid-input"
	// ErrExists means that Provision found the workspace's name taken.
	ErrExists Code = "exists"
	// ErrUnavailable means that the root or the workspace is missing, untrusted
	// or not the pinned directory, or that the system failed to tell.
	ErrUnavailable Code = "unavailable"
	// ErrNotHeld means that this process does not hold the fence.
	ErrNotHeld Code = "not-held"
)

func (c Code) Error() string { return string(c) }

// An Error is a failure of this package. It matches both its Code and its cause.
type Error struct {
	Op   string // what was tried, such as "provision workspace"
	Path string // the path concerned, if it is known
	Code Code
	Err  error // the cause
}

func (e *Error) Error() string { return attemptid.Message(e.Op, e.Path, string(e.Code), e.Err) }

// Is reports whether target is the error's Code.
func (e *Error) Is(target error) bool { return target == e.Code }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

const (
	opProvision = "provision workspace"
	opCheck     = "check workspace"
	opRead      = "read workspace"
	opDispose   = "dispose of workspace"
)
