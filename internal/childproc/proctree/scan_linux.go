package proctree

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// A scan searches all processes for a tree. It remembers those that are not in
// the tree, so that a second search costs little more than a listing of /proc.
type scan struct {
	marks    Marks
	reader   markReader
	unmarked map[int]Process
	// hasCgroups is false on a kernel without /proc/PID/cgroup. Reading that missing file would
	// make every process look as if it had just ended.
	hasCgroups bool
	lastPid    int // the last one that the kernel had handed out when we asked, or 0

	// These belong to the current search.
	known   map[int]Process
	found   func(Process)
	members map[int]Process
	dead    map[int]bool
}

func (m Marks) newScan() *scan {
	_, err := cgroupOf(os.Getpid())
	return &scan{hasCgroups: err == nil, marks: m, reader: newMarkReader(m.ID), unmarked: map[int]Process{}}
}

// list is a Lister. An empty tree comes with a nil error only if that is proof.
func (s *scan) list(known []Process, found func(Process)) ([]Process, error) {
	outOfSight := s.marks.checkVisible()
	// Search even if the tree seems to be from another boot: a container can replace or hide the
	// boot id, and the marked processes may be running on this very kernel.
	if outOfSight != nil && (s.marks.fromThisBoot() || pidNamespace() == "") {
		return s.marks.unseenInCgroup(outOfSight), outOfSight
	}
	tree, err := s.search(known, found)
	if err != nil || len(tree) > 0 {
		return tree, err
	}
	if unseen := s.marks.unseenInCgroup(outOfSight); unseen != nil {
		return unseen, outOfSight
	}
	return nil, cmp.Or(outOfSight, s.marks.checkScanIsProof())
}

// search is list without the question whether the tree can be seen from here.
func (s *scan) search(known []Process, found func(Process)) ([]Process, error) {
	s.known, s.found = byPid(known), found
	if len(s.unmarked) > 0 {
		if tree, err := s.sweep(); err != nil || len(tree) > 0 {
			return tree, err
		}
	}
	// A pid that was remembered as unmarked may have gone to a process of the tree since. So before
	// we report an empty tree, we forget them and look at every process again. The same can happen
	// during that sweep if the pids wrap around, and then it is repeated.
	for range 2 {
		clear(s.unmarked)
		first := lastPid()
		s.lastPid = first
		if tree, err := s.sweep(); err != nil || len(tree) > 0 {
			return tree, err
		}
		if first > 0 && lastPid() >= first {
			break
		}
	}
	return nil, nil
}

// sweep returns the marked processes and their descendants.
func (s *scan) sweep() ([]Process, error) {
	s.members, s.dead = map[int]Process{}, map[int]bool{}
	if err := s.findMarked(); err != nil {
		return nil, fmt.Errorf("scan for marked processes: %w", err)
	}
	if len(s.members) == 0 {
		return nil, nil
	}
	tree := WithDescendants(slices.Collect(maps.Values(s.members)), slices.Collect(maps.Values(s.unmarked)))
	for i, p := range tree {
		if _, named := s.members[p.Pid]; !named {
			tree[i] = s.add(p)
		}
	}
	return tree, nil
}

// findMarked looks at every process. One listing of /proc is not enough:
//
//  1. The listing shows the marked process A.
//  2. A forks B and exits.
//  3. We look at A and find it gone. B is in no listing that we have.
//
// So it lists again, until no process of a listing has ended before it could be looked at.
func (s *scan) findMarked() error {
	const mostListings = 2000
	s.followForks()
	var doubt error
	for range mostListings {
		pids, err := listPids()
		if err != nil {
			return err
		}
		doubt = nil
		for _, pid := range pids {
			switch err := s.look(pid); {
			case errors.Is(err, errUnreadable):
				doubt = fmt.Errorf("pid %d cannot be ruled out: %w", pid, err)
			case vanished(err):
				doubt = errTooFast
			case err != nil:
				return err
			}
		}
		s.followForks()
		if doubt == nil || len(s.members) > 0 {
			return nil
		}
		if errors.Is(doubt, errUnreadable) {
			time.Sleep(2 * time.Millisecond) // let it finish its exec
		}
	}
	return doubt
}

var errTooFast = errors.New("processes come and go too fast to rule any out")

// followForks looks at the newest pids without waiting for a listing. Among
// thousands of processes a listing takes longer than some of them live. No proof
// rests on this, and the next listing makes up for what it misses.
func (s *scan) followForks() {
	const mostRounds, mostPids = 8, 256
	for range mostRounds {
		from, to := s.lastPid, lastPid()
		if from == to {
			return
		}
		if from > to { // the pids have wrapped around
			from = 0
		}
		s.lastPid = to
		for pid := to; pid > max(from, to-mostPids); pid-- {
			delete(s.unmarked, pid)
			_ = s.look(pid)
		}
	}
}

// look adds a process to members, unmarked or dead, unless it is in one of them already. It
// returns nil only if the process was alive to be looked at, or had been added before.
func (s *scan) look(pid int) error {
	_, member := s.members[pid]
	_, unmarked := s.unmarked[pid]
	if member || unmarked || s.dead[pid] {
		return nil
	}
	stat, err := readStat(pid)
	switch {
	case errors.Is(err, fs.ErrPermission): // a /proc that hides processes fails checkScanIsProof
		return nil
	case err != nil:
		return err
	case stat.Thread:
		return unix.ESRCH
	case stat.Dead:
		s.dead[pid] = true
		return unix.ESRCH
	}
	parent, hasParent := s.members[stat.Parent]
	inTree := stat.process().is(s.known[pid]) || hasParent && stat.process().mayDescendFrom(parent)
	if !inTree {
		inTree, err = s.reader.carriedBy(stat)
	}
	if !inTree && !stat.Kernel && s.hasCgroups {
		var cgroupErr error
		inTree, cgroupErr = s.marks.inCgroup(pid)
		err = cmp.Or(err, cgroupErr)
	}
	switch {
	case inTree:
		s.add(stat.process())
	case err == nil, errors.Is(err, fs.ErrPermission):
		s.unmarked[pid] = stat.process()
	case vanished(err) && stat.Exiting && stat.Threads <= 1:
		s.dead[pid] = true
		return err
	default:
		return err
	}
	return nil
}

// add makes p a member.
func (s *scan) add(p Process) Process {
	p = p.named()
	s.found(p)
	s.members[p.Pid] = p
	delete(s.unmarked, p.Pid)
	return p
}

// lastPid returns the pid that the kernel handed out last, or 0 if it does not tell.
func lastPid() int {
	data, _ := procfs.ReadFile("/proc/sys/kernel/ns_last_pid")
	pid, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	return pid
}

func listPids() ([]int, error) {
	names, err := readNames("/proc")
	var pids []int
	// The newest come first: they are the likeliest to be gone in a moment.
	for _, name := range slices.Backward(names) {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}
