//go:build unix

package proctree

import (
	"os"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/process"
)

// EndsWithKeeper reports whether the system ends a tree when its keeper dies.
const EndsWithKeeper = false

// A Lister returns the live processes of a tree, and calls found with each as soon
// as it knows of it. It counts those in known, and their descendants, even if
// nothing else ties them to the tree any more.
type Lister func(known []Process, found func(Process)) ([]Process, error)

func doNothing(Process) {}

// Survivors returns the live processes that carry the marks, are in the control group or are on
// the roster, and their descendants. A control group that is seen to have processes is reported
// even with an error. No process and no error is proof that there is none. macOS never gives that
// proof: see [ErrNoneFound].
func (m Marks) Survivors() ([]Process, error) { return m.newScan().list(nil, doNothing) }

func (p Process) is(other Process) bool {
	return p.Pid == other.Pid && p.Started == other.Started
}

// mayDescendFrom is false for the child of an earlier owner of the parent's pid.
func (p Process) mayDescendFrom(parent Process) bool { return p.Started >= parent.Started }

func comparePids(a, b Process) int { return a.Pid - b.Pid }

func byPid(procs []Process) map[int]Process {
	index := make(map[int]Process, len(procs))
	for _, p := range procs {
		index[p.Pid] = p
	}
	return index
}

// WithDescendants returns roots and those of others that descend from them.
func WithDescendants(roots, others []Process) []Process {
	children := map[int][]Process{}
	for _, p := range others {
		children[p.parent] = append(children[p.parent], p)
	}
	tree := slices.Clone(roots)
	for i := 0; i < len(tree); i++ {
		for _, child := range children[tree[i].Pid] {
			if child.mayDescendFrom(tree[i]) {
				tree = append(tree, child)
			}
		}
	}
	slices.SortFunc(tree, comparePids)
	return tree
}

// selfAndAncestors returns the pids of this process and its ancestors.
func selfAndAncestors() []int {
	pids := []int{os.Getpid()}
	for pid := os.Getppid(); pid > 0 && !slices.Contains(pids, pid); pid = process.Parent(pid) {
		pids = append(pids, pid)
	}
	return pids
}

// withArgs replaces the kernel's short name for p with its command line, if it has one.
func (p Process) withArgs(args []string) Process {
	if len(args) == 0 {
		return p
	}
	p.keeper = IsKeeper(args)
	p.init = p.keeper && len(args) == 5 && args[4] == InitArg
	if p.init {
		args = []string{"fencepost", "namespace"}
	} else if p.keeper {
		args = []string{"fencepost", "keeper"}
	}
	p.args, p.Command = args, CommandLine(args)
	return p
}

// maskedPrefix starts the Machine of a tree that ran in a container with a boot id of its own.
// Such an id can change without a restart of the machine.
const maskedPrefix = "masked:"

func (m Marks) masked() bool { return strings.HasPrefix(m.Machine, maskedPrefix) }

func (m Marks) fromAnotherBoot() bool {
	boot, _ := bootclock.BootID()
	return m.Boot != "" && boot != "" && m.Boot != boot
}

// EndedByReboot reports whether the tree ran in a boot of this machine that is over.
// dir is where the marks were stored: on a file system that two machines can mount,
// a cloned machine id would pass for a reboot.
func (m Marks) EndedByReboot(dir string) bool {
	machine := strings.TrimPrefix(m.Machine, maskedPrefix)
	return machine != "" && machine == bootclock.MachineID() && bootclock.OnOwnDisk(dir) && m.BootIsOver()
}

// StoredIn returns the marks to store in dir. If dir is shared with another machine, as by a
// virtual machine's host, they name no machine. That machine may have the same id, and would take
// our boot for an earlier one of its own.
func (m Marks) StoredIn(dir string) Marks {
	switch {
	case bootclock.OnOwnDisk(dir):
	case m.masked():
		m.Machine = maskedPrefix
	default:
		m.Machine = ""
	}
	return m
}
