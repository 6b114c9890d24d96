package childproc

import (
	"errors"
	"os"
)

// StepBack does nothing: on Windows a wrapper keeps its handles.
func StepBack() {}

// ServeWitness does nothing: only Linux has a witness.
func ServeWitness() {}

func passOnSockets() {}

func catchTheRest(chan os.Signal) (stop func()) { return func() {} }

// SetStderrAside is only for attempts, which Windows does not have.
func SetStderrAside() (use func() error, err error) { return nil, errors.ErrUnsupported }
