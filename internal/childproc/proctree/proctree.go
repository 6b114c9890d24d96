// Package proctree finds and stops the processes of a tree: a command and all that it started.
//
// A tree's keeper is the process of ours that starts the command and waits for it. Every process of
// the tree inherits its [Marks]. Those are also stored, so any process can scan for the tree, even
// after the keeper has died.
//
//	stop_unix.go     how a tree is stopped
//	marks_*.go       how a tree is marked
//	scan_*.go        how any process finds it; carried_linux.go reads one process's marks
//	sight_linux.go   when a scan that finds nothing is proof
//	follow_*.go      how its own keeper finds it
//	cgroup_linux.go  its control group
//	stopflag_*.go    how a keeper learns that another process is stopping it
//	draining*.go     how a stop lets a keeper wait for the tree's servers
//
// Only Linux has all of this; see each function for the other systems.
package proctree

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fencepost/fencepost/internal/redact"
	"github.com/fencepost/fencepost/internal/termtext"
)

// Marks identify one process tree, and say from where it can be seen. They are
// stored in journals and tree records, so their JSON is a stable format.
type Marks struct {
	// ID is the random number that every process of the tree carries, in the
	// name of an environment variable and as its soft RLIMIT_LOCKS. On macOS it is
	// the offset of a descriptor instead of that limit.
	ID uint64 `json:"id,string"`
	// Sticky says that the tree carries the limit too. The variable alone is lost at `env -i`.
	Sticky bool `json:"sticky"`

	Machine      string `json:"machine"`
	Boot         string `json:"boot"`
	PIDNamespace string `json:"pidNamespace"`

	// Isolated says that the tree has a PID namespace of its own. PIDNamespace is still its keeper's.
	Isolated bool `json:"isolated,omitempty"`
	// TempDir is the private temporary directory of a tree that runs in a sandbox.
	TempDir string `json:"tempDir,omitempty"`
	// Cgroup is zero unless the command starts in a control group of its own.
	Cgroup Cgroup `json:"cgroup,omitzero"`

	// StopSignal asks the tree's processes to end, in place of TERM, unless it is 0.
	StopSignal syscall.Signal `json:"stopSignal,omitempty"`

	// Roster is the file in which a keeper on macOS lists the tree's processes. See WithRoster.
	Roster string `json:"-"`
}

// A Cgroup says where a tree's control group is. The group's own name comes from the tree's ID.
type Cgroup struct {
	// Top is the inode of the group at which the wrapper's mount of the hierarchy starts.
	Top uint64 `json:"top,string"`
	// Parent is the path from there to the wrapper's own group.
	Parent string `json:"parent"`
}

// AskToEnd returns the signal that asks the tree's processes to end.
func (m Marks) AskToEnd() syscall.Signal { return cmp.Or(m.StopSignal, syscall.SIGTERM) }

// WithTempDirIn returns marks that name a temporary directory in parent, which must be an
// absolute path without links.
func (m Marks) WithTempDirIn(parent string) Marks {
	m.TempDir = filepath.Join(parent, m.name())
	return m
}

const namePrefix = "fencepost-"

// name is that of the tree's temporary directory and its control group. It is short, because the
// path of a socket in that directory may have only 107 bytes.
func (m Marks) name() string { return fmt.Sprintf("%s%016x", namePrefix, m.ID) }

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

// VariablePrefix starts the name of each variable that marks a tree.
const VariablePrefix = "FENCEPOST_TREE_"

// markVariable gives each tree a variable of its own, so a nested tree keeps the outer marks.
func markVariable(id uint64) string {
	return fmt.Sprintf("%s%016X=1", VariablePrefix, id)
}

// A Process is one process of a tree.
type Process struct {
	// Pid is 0 in an entry that represents processes which cannot be listed.
	Pid int `json:"pid"`
	// Started tells this process from a later one with the same pid.
	Started uint64 `json:"started,string"`
	Command string `json:"-"`

	parent   int //nolint:unused,nolintlint // Windows has no scan to fill it in.
	args     []string
	keeper   bool
	init     bool //nolint:unused,nolintlint // The same. An init counts as a keeper too.
	draining bool
}

// Args returns the command line that the process had when it was found. Unlike Command,
// it may hold secrets.
func (p Process) Args() []string { return p.args }

// KeeperArg is the first argument of a keeper, and of the init of an isolated tree. It is how
// whoever stops a tree tells them from the command's processes, those of earlier releases too.
const KeeperArg = "__keeper"

// InitArg stands in an init's command line where a keeper's has the command.
const InitArg = "__init"

// IsKeeper reports whether args is the command line of a keeper or an init.
func IsKeeper(args []string) bool { return len(args) > 4 && args[1] == KeeperArg }

// Describe lists processes for a message. The text is not escaped.
func Describe(procs []Process) string {
	var names []string
	for _, p := range procs {
		if p.Pid == 0 {
			names = append(names, p.Command)
		} else {
			names = append(names, fmt.Sprintf("pid %d (%s)", p.Pid, p.Command))
		}
	}
	return termtext.List(names, 8)
}

// CommandLine returns the start of a command line, without its secrets.
func CommandLine(args []string) string {
	const longest = 200
	// Later arguments cannot show: each one takes at least a space.
	line := strings.Join(redact.Args(args[:min(len(args), longest+2)]), " ")
	if len(line) > longest {
		return strings.ToValidUTF8(line[:longest], "") + "..."
	}
	return line
}
