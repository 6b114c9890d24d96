package journal

import (
	"errors"
	"os"
)

// AnnounceController has nobody to tell: no attempt runs on Windows.
func (Attempt) AnnounceController() (done func()) { return func() {} }

// AwaitController has nobody to wait for.
func (Attempt) AwaitController() {}

// VolumeIsFull is false, since no attempt runs on Windows.
func VolumeIsFull(string) bool { return false }

func lockRun(*os.File, string, bool) error { return errors.ErrUnsupported }
