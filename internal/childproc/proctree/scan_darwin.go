package proctree

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/fencepost/fencepost/internal/sys/xnu"
)

// A scan searches the process table for a tree.
type scan struct {
	marks Marks
	// since is a start time before which no process is asked for its marks.
	since uint64
	// group is the process group in which the tree is most likely to be.
	group int
	// except, unless it is 0, is a pid to leave out.
	except   int
	unmarked map[int]Process
	// refused is why the last search could not list every process, if it could not.
	refused error
}

func (m Marks) newScan() *scan { return &scan{marks: m, group: syscall.Getpgrp()} }

// list is a Lister.
func (s *scan) list(known []Process, found func(Process)) ([]Process, error) {
	tree := reportFound(s.search(known), found)
	switch {
	case len(tree) > 0:
		return tree, nil
	case s.marks.fromAnotherBoot() || s.marks.ranOnLinux():
		return nil, fmt.Errorf("%w: it ran under another boot id", ErrOutOfSight)
	case s.refused != nil:
		return nil, fmt.Errorf("%w: %w", ErrOutOfSight, s.refused)
	}
	return nil, ErrNoneFound
}

// reportFound names each process, and calls found with it.
func reportFound(tree []Process, found func(Process)) []Process {
	for i, p := range tree {
		tree[i] = p.named()
		found(tree[i])
	}
	return tree
}

// search returns the tree. One table is not enough to find it empty:
//
//  1. The table shows the marked process A.
//  2. A forks B and exits.
//  3. We ask for A's marks and find it gone. B is in no table that we have.
//
// So it reads the table at least twice, and again while processes vanish from it.
func (s *scan) search(known []Process) []Process {
	const mostTables = 16
	for i := range mostTables {
		tree, vanished := s.sweep(known)
		if len(tree) > 0 || i > 0 && !vanished {
			return tree
		}
	}
	return nil
}

// sweep goes through the table once.
func (s *scan) sweep(known []Process) (tree []Process, vanished bool) {
	known = slices.Concat(known, s.marks.readRoster())
	members, unmarked := byPid(known), map[int]Process{}
	var roots, others []Process
	for _, row := range s.table(known) {
		p := fromRow(row)
		askable := row.Started >= s.since && (row.User == os.Geteuid() || os.Geteuid() == 0)
		marked := p.is(members[p.Pid])
		switch {
		case row.Zombie, p.Pid == s.except:
			continue
		case marked, !askable:
		case p.is(s.unmarked[p.Pid]):
			unmarked[p.Pid] = p
		default:
			var err error
			marked, err = s.marks.carriedBy(p)
			if !marked && err == nil {
				unmarked[p.Pid] = p
			}
			vanished = vanished || errors.Is(err, syscall.ESRCH)
		}
		if marked {
			roots = append(roots, p)
		} else {
			others = append(others, p)
		}
	}
	s.unmarked = unmarked
	return WithDescendants(roots, others), vanished
}

// table returns every process. Where a sandbox refuses that, it makes do with the scan's
// group and those of the processes that are known.
func (s *scan) table(known []Process) []xnu.Process {
	rows, err := xnu.All()
	s.refused = err
	if err == nil {
		return rows
	}
	groups := []int{s.group}
	for _, p := range known {
		if row, alive := p.row(); alive {
			groups = append(groups, row.Group)
		}
	}
	slices.Sort(groups)
	for _, group := range slices.Compact(groups) {
		members, _ := xnu.InGroup(group)
		rows = append(rows, members...)
	}
	// A process that changes its group meanwhile can be in two.
	slices.SortFunc(rows, func(a, b xnu.Process) int { return a.Pid - b.Pid })
	return slices.CompactFunc(rows, func(a, b xnu.Process) bool { return a.Pid == b.Pid })
}

// carriedBy returns an error if p has ended, or is worth asking again, as in an exec.
func (m Marks) carriedBy(p Process) (bool, error) {
	_, env, err := xnu.Arguments(p.Pid)
	if slices.Contains(env, markVariable(m.ID)) || xnu.HasOffset(p.Pid, markDescriptor, m.ID) {
		return true, nil
	}
	if _, alive := p.row(); !alive {
		return false, syscall.ESRCH
	}
	return false, err
}

func fromRow(row xnu.Process) Process {
	return Process{Pid: row.Pid, Started: row.Started, Command: row.Name, parent: row.Parent}
}

// row returns false once p has ended. A start time is a date, so it also tells p from a
// process of another boot.
func (p Process) row() (xnu.Process, bool) {
	row, err := xnu.Find(p.Pid)
	return row, err == nil && !row.Zombie && p.is(fromRow(row))
}

// named replaces the kernel's short name with the command line, if that can be read.
func (p Process) named() Process {
	args, _, _ := xnu.Arguments(p.Pid)
	return p.withArgs(args)
}

// Self describes this process.
func Self() Process {
	row, _ := xnu.Find(os.Getpid())
	return Process{Pid: os.Getpid(), Started: row.Started}
}

// Find looks up a process that was recorded beside these marks.
func (m Marks) Find(p Process) (Process, bool) {
	row, alive := p.row()
	if !alive || m.fromAnotherBoot() {
		return Process{}, false
	}
	return fromRow(row).named(), true
}

// Resume continues a process that was recorded beside these marks, if a signal has
// stopped it. It reports whether it did.
func (m Marks) Resume(p Process) bool {
	row, alive := p.row()
	return alive && row.Stopped && !m.fromAnotherBoot() && p.Signal(syscall.SIGCONT) == nil
}

// Signal checks the start time first. To reach a stranger, the kernel would have to go
// through all its pids between the two calls.
func (p Process) Signal(sig syscall.Signal) error {
	if _, alive := p.row(); !alive {
		return syscall.ESRCH
	}
	return syscall.Kill(p.Pid, sig)
}
