package drain

import (
	"slices"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// A Tree is what a drain needs from its keeper.
type Tree struct {
	// List returns the live processes.
	List func() []proctree.Process
	// IsHelper reports whether a process does no part of the job. Such a one, like ssh-agent, may hide
	// its descriptors without that being recorded.
	IsHelper func(proctree.Process) bool
	// Changed is called when the drain's State may have changed. It must not block.
	Changed func()
}

// clients leaves the keepers out of procs. What sockets they have are their own, or copies.
func clients(procs []proctree.Process) []proctree.Process {
	return slices.DeleteFunc(slices.Clone(procs), proctree.Process.IsKeeper)
}
