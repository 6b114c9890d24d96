package cli

import (
	"errors"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/termtext"
)

const (
	exitError      = 1
	exitHeld       = 3
	exitLost       = 4
	exitUnresolved = 5
	exitTimeout    = 124
)

// An exitStatus ends a command that has already said all it has to say.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// A usageError is a mistake on the command line.
type usageError struct{ error }

// A wrapped error comes with the status that a wrapper is to exit with.
type wrapped struct {
	error
	status int
}

func (w wrapped) Unwrap() error { return w.error }

// passOn turns the outcome of a wrapped command into the wrapper's.
func passOn(status int, err error) error {
	if err == nil {
		return exitStatus(status)
	}
	return wrapped{err, status}
}

type errorJSON struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// finish reports an error, and returns the exit status.
func (a *app) finish(err error) int {
	if a.broken != nil {
		a.Warn(fmt.Sprintf("cannot print the result: %v", a.broken))
		return exitError
	}
	if status, silent := errors.AsType[exitStatus](err); silent || err == nil {
		return int(status)
	}
	code, status := classify(err)
	if status == exitHeld {
		status = int(a.conflictCode)
	}
	if errors.Is(err, keeper.ErrTimedOut) {
		err = fmt.Errorf("%w; raise --timeout if it needs longer", err)
	}
	signal.Ignore(syscall.SIGPIPE) // The status must tell of this error, even if nobody reads the message.
	a.Warn(err.Error())
	if a.json {
		a.printJSON(struct {
			Error errorJSON `json:"error"`
		}{errorJSON{code, termtext.Cut(err.Error())}})
	}
	return status
}

// isRefusal reports whether a verb ended because something was held. A wrapped command's own 3 is none.
func (a *app) isRefusal(err error) bool {
	code, _ := classify(err)
	return code == "held" || !a.wraps && errors.Is(err, exitStatus(exitHeld))
}

// classify returns an error's code for JSON, and its exit status.
func classify(err error) (code string, status int) {
	if _, ok := errors.AsType[usageError](err); ok {
		return "usage", exitError
	}
	switch {
	case errors.Is(err, attempt.ErrUnresolved):
		return "unresolved", exitUnresolved
	case errors.Is(err, attempt.ErrHeld), errors.Is(err, keeper.ErrRefused), errors.Is(err, service.ErrHeld):
		return "held", exitHeld
	case errors.Is(err, service.ErrStale):
		return "stale", exitHeld
	case errors.Is(err, service.ErrNotCovered):
		return "not-covered", exitHeld
	case errors.Is(err, keeper.ErrLost):
		return "lost", exitLost
	case errors.Is(err, keeper.ErrTimedOut):
		return "timeout", exitTimeout
	}

	status = exitError
	if w, ok := errors.AsType[wrapped](err); ok {
		status = max(w.status, exitError)
	}
	if _, ok := errors.AsType[commandFailure](err); ok {
		return "command-failed", status
	}
	fenceErr, ofFence := errors.AsType[*attemptfence.Error](err)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return "unsupported", status
	case errors.Is(err, service.ErrInvalidInput), errors.Is(err, attempt.ErrInvalidInput), errors.Is(err, versions.ErrNoVersion):
		return string(attemptfence.ErrInvalidInput), status
	case ofFence:
		return string(fenceErr.Code), status
	}
	return string(attemptfence.ErrStorage), status
}
