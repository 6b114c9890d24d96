package proctree

import (
	"math/rand/v2"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/xnu"
)

// FollowsDescendants reports whether a keeper sees the end of every process
// that its command starts. On macOS an orphan goes to launchd.
const FollowsDescendants = false

// markDescriptor is the lowest number of the descriptor that marks a tree.
const markDescriptor = 100

// NewMarks returns marks for a tree that this process is about to start.
func NewMarks() Marks {
	const least = 1 << 61 // beyond the end of any file
	return Marks{ID: least + rand.Uint64N(least), Machine: bootclock.MachineID(), Boot: bootclock.System().Boot}
}

// Variables returns what a keeper's environment needs.
func (m Marks) Variables() []string { return []string{markVariable(m.ID)} }

// Apply makes this process the root of the marked tree.
//
// macOS hides the environment of its own programs, such as /bin/sh, so the variable does not
// show a shell's background job. The second mark is a descriptor whose offset is the ID.
// No proof rests on either, so a tree can do without it, as under a low `ulimit -n`.
func (m Marks) Apply() error {
	_ = xnu.KeepOffset(markDescriptor, m.ID)
	countFlags()
	return nil
}

// ranOnLinux is true of marks that a virtual machine has left in a shared folder.
func (m Marks) ranOnLinux() bool { return m.PIDNamespace != "" }

// BootIsOver reports whether the tree ran under another boot id, and nothing here
// shows that boot to be alive. It may have been another machine's.
func (m Marks) BootIsOver() bool {
	if !m.fromAnotherBoot() || m.ranOnLinux() {
		return false
	}
	s := m.newScan()
	return len(s.search(nil)) == 0 && s.refused == nil
}

// remarking returns list: on macOS no mark can be put on another process.
func (Marks) remarking(list Lister) Lister { return list }

// Whoever stops a tree from outside first flags the keepers in it, which would otherwise take a
// polite exit for a success. macOS cannot set another process's limits, so the flag is a signal
// that nothing else sends to a Go program. It is sent again each time the tree is listed.
const flagSignal = syscall.SIGVTALRM

var timesFlagged atomic.Int64

func countFlags() {
	flags := make(chan os.Signal, 1)
	signal.Notify(flags, flagSignal)
	go func() {
		for range flags {
			timesFlagged.Add(1)
		}
	}()
}

func (p Process) flagStop() { _ = p.Signal(flagSignal) }

// StoppedFromOutside reports whether another process has ever begun to stop this keeper's tree.
func StoppedFromOutside() bool {
	if timesFlagged.Load() == 0 {
		time.Sleep(5 * time.Millisecond) // for a signal that is on its way
	}
	return timesFlagged.Load() > 0
}

// OutsideStopGoesOn reports whether another process is still stopping this keeper's tree. If one
// has begun to, it waits to find out, but not once done is closed.
func OutsideStopGoesOn(done <-chan struct{}) bool {
	if !StoppedFromOutside() {
		return false
	}
	before := timesFlagged.Load()
	return awaitFlag(done, func() bool { return timesFlagged.Load() > before })
}

// ForestallSuccess makes sure that no keeper among procs takes its command's exit for
// success from now on.
func ForestallSuccess(procs []Process) {
	for _, p := range procs {
		if p.keeper {
			p.flagStop()
		}
	}
}

func (Marks) cgroupKill() string   { return "" }
func (Marks) hasInCgroup(int) bool { return false }
