// Package childproc starts, signals, finds and outlives a process tree.
//
// A wrapper starts a keeper (StartKeeper), which starts the command (Start) and
// stays its ancestor. If the keeper dies, the tree can still be found by its
// Marks. Only Linux has all of this; see each function for the other systems.
package childproc

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
)

// Marks identify one process tree, and say from where it can be seen. They are
// stored in journals and tree records, so their JSON is a stable format.
type Marks struct {
	// ID is the random number that every process of the tree carries, in the
	// name of an environment variable and as its soft RLIMIT_LOCKS. On macOS it is
	// the offset of a descriptor instead of that limit.
	ID uint64 `json:"id,string"`
	// Sticky is false if the tree carries only the variable, which `env -i` drops.
	Sticky bool `json:"sticky"`

	Machine      string `json:"machine"`
	Boot         string `json:"boot"`
	PIDNamespace string `json:"pidNamespace"`

	// Isolated says that the tree has a [Namespace]. PIDNamespace is still its keeper's.
	Isolated bool `json:"isolated,omitempty"`
	// TempDir is the private temporary directory of a tree that runs in a sandbox.
	TempDir string `json:"tempDir,omitempty"`

	roster string //nolint:unused,nolintlint // See WithRoster, which sets it only on macOS.
}

// WithTempDirIn returns marks that name a temporary directory in parent, which must be an
// absolute path without links.
func (m Marks) WithTempDirIn(parent string) Marks {
	m.TempDir = filepath.Join(parent, m.tempName())
	return m
}

// tempName is short, because the path of a socket in there may have only 107 bytes.
func (m Marks) tempName() string { return fmt.Sprintf("fencepost-%016x", m.ID) }

// ErrOutOfSight means that a tree's processes, if it has any, cannot all be
// seen from here.
var ErrOutOfSight = errors.New("its processes cannot be seen from here")

// ErrNoneFound is the ErrOutOfSight of macOS, where a scan that has looked at every process
// and found none is still no proof.
var ErrNoneFound error = noneFound{}

type noneFound struct{}

func (noneFound) Error() string {
	return "macOS cannot rule out a process that has left its parent and closed its descriptors"
}

func (noneFound) Unwrap() error { return ErrOutOfSight }

// Each tree has a variable of its own, so a nested tree keeps the outer marks.
func markVariable(id uint64) string {
	return fmt.Sprintf("%s%016X=1", markPrefix, id)
}

// A Process is one process of a tree.
type Process struct {
	Pid int `json:"pid"`
	// Started tells this process from a later one with the same pid.
	Started uint64 `json:"started,string"`
	Command string `json:"-"`

	parent int      //nolint:unused,nolintlint // Windows has no scan to fill it in.
	args   []string //nolint:unused,nolintlint // The same. They are not masked.
	keeper bool     //nolint:unused,nolintlint // The same.
	init   bool     //nolint:unused,nolintlint // The same. An init counts as a keeper too.
}

// Describe lists processes for a message. The text is not escaped.
func Describe(procs []Process) string {
	const most = 8
	var names []string
	for _, p := range procs[:min(len(procs), most)] {
		if p.Pid == 0 { // it stands for several
			names = append(names, p.Command)
		} else {
			names = append(names, fmt.Sprintf("pid %d (%s)", p.Pid, p.Command))
		}
	}
	if len(procs) > most {
		names = append(names, fmt.Sprintf("and %d more", len(procs)-most))
	}
	return strings.Join(names, ", ")
}
