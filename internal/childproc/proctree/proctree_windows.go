package proctree

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"syscall"
	"time"
)

// EndsWithKeeper reports whether the system ends a tree when its keeper dies.
const EndsWithKeeper = true

// FollowsDescendants reports whether a keeper sees the end of every process
// that its command starts.
const FollowsDescendants = false

func errNoScan() error {
	return fmt.Errorf("%w: %s has no scan for marked processes", ErrOutOfSight, runtime.GOOS)
}

// NewMarks returns marks for a tree that this process is about to start.
func NewMarks() Marks { return Marks{ID: rand.Uint64()} }

// Variables returns what a keeper's environment needs.
func (m Marks) Variables() []string { return []string{markVariable(m.ID)} }

// Apply has nothing to add to the variable that the keeper started with.
func (Marks) Apply() error { return nil }

// EndedByReboot is false: Windows gives no ids that prove a reboot.
func (Marks) EndedByReboot(string) bool { return false }

// BootIsOver is false for the same reason.
func (Marks) BootIsOver() bool { return false }

// StoredIn returns m, which names no machine.
func (m Marks) StoredIn(string) Marks { return m }

// Survivors returns ErrOutOfSight.
func (Marks) Survivors() ([]Process, error) { return nil, errNoScan() }

// Stop returns ErrOutOfSight.
func (Marks) Stop(time.Duration) ([]Process, error) { return nil, errNoScan() }

// Kill reaches nobody.
func (Marks) Kill([]Process, func([]Process)) {}

// Signal reaches nobody.
func (Marks) Signal(syscall.Signal, int) {}

// Signal reaches nobody, since no scan finds a process.
func (Process) Signal(syscall.Signal) error { return errors.ErrUnsupported }

// Find finds nothing.
func (Marks) Find(Process) (Process, bool) { return Process{}, false }

// StoppedFromOutside is false: nothing outside a tree can stop it.
func StoppedFromOutside() bool { return false }

// OutsideStopGoesOn is false for the same reason.
func OutsideStopGoesOn(<-chan struct{}) bool { return false }

// Self describes this process.
func Self() Process { return Process{Pid: os.Getpid()} }

// Resume reaches nobody: no signal stops a process on Windows.
func (Marks) Resume(Process) bool { return false }

// FlagKeepers has no keeper to reach, since no scan finds one.
func FlagKeepers([]Process) {}

// WithRoster returns m: only on macOS does a keeper list its tree in a file.
func (m Marks) WithRoster(string) Marks { return m }
