package attempt

import (
	"errors"
	"os/exec"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// OpenStore fails on Windows, so nothing calls these.

func onAnotherDevice(attemptfence.Identity) bool { return false }
func purge(string, *journal.Workspace) error     { return errors.ErrUnsupported }
func ioFailure(err error) error                  { return err }

type markedOutputs []struct{}

func markOutputs(*exec.Cmd) markedOutputs           { return nil }
func (markedOutputs) noteEnd()                      {}
func (markedOutputs) toCut() (markedOutputs, error) { return nil, nil }
func (markedOutputs) cutBack() error                { return nil }
