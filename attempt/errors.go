package attempt

import (
	"errors"
	"slices"

	"github.com/fencepost/fencepost/internal/attempt/control"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/keeper"
)

var (
	// ErrHeld means that something of an attempt can still write. The report names it.
	ErrHeld = report.ErrHeld
	// ErrUnresolved means that nothing can be proven of an attempt, as when its fence
	// is missing. The report gives the reason. See [Store.Abandon].
	ErrUnresolved = report.ErrUnresolved
	// ErrFailed means that an attempt is over, and proven to be, but did not finish
	// with 0. It is safe to retry.
	ErrFailed = report.ErrFailed
	// ErrTimedOut means that the command was stopped at Options.Timeout.
	ErrTimedOut = keeper.ErrTimedOut
	// ErrLost means that an attempt on etcd was stopped because it could not be renewed,
	// or that another host recorded it as over while it ran. Check what it wrote.
	ErrLost = keeper.ErrLost
	// ErrInvalidInput means that an argument breaks a rule. Nothing was created.
	ErrInvalidInput = report.ErrInvalidInput
	// ErrNotPublished means that the command exited with 0, but that its output is not known
	// to have taken the place of Options.Publish.
	ErrNotPublished = report.ErrNotPublished
)

// An ExitError is the error of a [Store.Run] that began an attempt. It matches
// [ErrFailed] if that attempt is settled, and otherwise [ErrHeld] or [ErrUnresolved].
// It matches none of them if the verdict could not be sent to etcd.
// An error of another type means that no attempt was begun.
//
// A signal from Options.Signals that ends the wait for an earlier attempt also gives an
// ExitError, since it too decides the status.
type ExitError struct {
	// Status is what a shell would report: the command's exit status, 128 plus the
	// number of a signal, 126 or 127 if it could not be executed, or 1 if there is none.
	// It can be 0, as when the command exited politely after TERM.
	Status int
	// Err says what else went wrong, such as [ErrTimedOut] or the end of the context.
	// It is nil if the status and the report say it all.
	Err error

	verdict error
}

func (e *ExitError) Error() string {
	return (&control.Failure{Status: e.Status, Err: e.Err, Verdict: e.verdict}).Error()
}

// Unwrap returns the verdict on the attempt, and Err unless that is nil.
func (e *ExitError) Unwrap() []error {
	return slices.DeleteFunc([]error{e.verdict, e.Err}, func(err error) bool { return err == nil })
}

// exportError returns the error of a controller as users get it.
func exportError(err error) error {
	if f, ok := errors.AsType[*control.Failure](err); ok {
		return &ExitError{Status: f.Status, Err: f.Err, verdict: f.Verdict}
	}
	return err
}
