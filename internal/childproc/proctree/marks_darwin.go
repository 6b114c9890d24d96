package proctree

import (
	"math/rand/v2"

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

// restoringMarks returns list: on macOS no mark can be put on another process.
func (Marks) restoringMarks(list Lister) Lister { return list }

// macOS has no control groups.
func (Marks) cgroupKillFile() string { return "" }
func (Marks) hasInCgroup(int) bool   { return false }
