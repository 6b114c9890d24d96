package proctree

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// A Follower lets a keeper list its own tree, and tells it when that has ended. It has little to do
// on Linux, where the kernel makes the keeper the parent of every orphan.
type Follower struct {
	marks   Marks
	initPid int
	empty   chan struct{}
	doubt   atomic.Bool // an orphan may have got away unmarked
}

// Follow is for a keeper that has started its command, and has not yet reaped it. initPid is 0
// unless the tree is isolated.
func (m Marks) Follow(_, initPid int) *Follower {
	return &Follower{marks: m, initPid: initPid, empty: make(chan struct{})}
}

// Empty is closed when the whole tree is gone.
func (f *Follower) Empty() <-chan struct{} { return f.empty }

// Proves reports whether the closing of Empty is a proof.
func (f *Follower) Proves() bool { return !f.doubt.Load() }

// NoteChildless must be called once the keeper has reaped its last child. If the tree is gone
// by then, Empty is closed before it returns.
func (f *Follower) NoteChildless() {
	if !noSubreaper.Load() || f.initPid != 0 {
		close(f.empty)
	} else if !f.orphansAreGone() {
		go func() {
			for !f.orphansAreGone() {
				time.Sleep(20 * time.Millisecond)
			}
		}()
	}
}

// List is the keeper's Lister. The keeper adopts every orphan, so the tree is
// itself and its descendants, and the kernel's lists of children lead to them all
// however many other processes there are. Those lists can skip a process while
// another exits, so an empty result proves nothing: only Empty does.
func (f *Follower) List(known []Process, found func(Process)) ([]Process, error) {
	m := f.marks
	if pidNamespace() == "" { // a keeper needs no boot id to know its own tree
		return nil, m.checkSamePids()
	}
	if noSubreaper.Load() {
		return m.newScan().search(known, found)
	}
	self := os.Getpid()
	if _, err := procfs.Read(self, "task/"+strconv.Itoa(self)+"/children"); err != nil {
		return m.newScan().list(known, found) // this kernel was built without the lists
	}
	tree, listed := map[int]Process{}, map[int]bool{}
	var visit func(pid int)
	visit = func(pid int) {
		if _, seen := tree[pid]; seen {
			return
		}
		listed[pid] = true
		stat, err := readStat(pid)
		// The pid may have gone to a stranger since it was listed.
		if _, hasParent := tree[stat.Parent]; err != nil || stat.Dead || !hasParent && pid != self {
			return
		}
		tree[pid] = stat.process().named()
		found(tree[pid])
		for _, child := range children(pid) {
			visit(child)
		}
	}
	visit(self)
	// A process whose parent ended during the walk has become our child, or our init's. So list
	// those children again until two looks in a row add nothing. The limit is for a tree that
	// never stops forking.
	const mostLooks = 16
	for look, quiet := 0, 0; look < mostLooks && quiet < 2; look++ {
		before := len(listed)
		for _, child := range children(cmp.Or(f.initPid, self)) {
			visit(child)
		}
		if quiet++; len(listed) > before {
			quiet = 0
		}
	}
	return slices.SortedFunc(maps.Values(tree), comparePids), nil
}

// children returns the children of all the threads of a process, the newest first.
func children(pid int) (pids []int) {
	threads, _ := threadDirs(pid)
	for _, thread := range threads {
		list, _ := procfs.Read(pid, thread+"children")
		for field := range strings.FieldsSeq(string(list)) {
			if child, err := strconv.Atoi(field); err == nil {
				pids = append(pids, child)
			}
		}
	}
	slices.Reverse(pids)
	return pids
}

// noSubreaper is set in a keeper whose kernel cannot hand it the orphans of its tree, as
// in an older gVisor. They go to process 1, and are followed by the tree's variable.
var noSubreaper atomic.Bool

// orphansAreGone reports whether no marked process is left, and if so closes Empty.
func (f *Follower) orphansAreGone() bool {
	isOther := func(p Process) bool { return p.Pid != os.Getpid() }
	// A process that forks and exits during one search is found by the next.
	for range 2 {
		if alive, err := f.marks.newScan().search(nil, doNothing); err != nil || slices.ContainsFunc(alive, isOther) {
			return false
		}
	}
	f.doubt.Store(mayHaveUnmarkedOrphan())
	close(f.empty)
	return true
}

// mayHaveUnmarkedOrphan reports whether process 1 has a child that is younger than this
// process. Nothing tells such a child from an orphan of ours that has dropped its variables.
func mayHaveUnmarkedOrphan() bool {
	self := os.Getpid()
	own, err := readStat(self)
	if err != nil {
		return true
	}
	// Each process that ends before it is looked at may have left a child, so list again.
	seen := map[int]bool{self: true}
	for range 100 {
		pids, err := listPids()
		if err != nil {
			return true
		}
		settled := true
		for _, pid := range pids {
			if seen[pid] {
				continue
			}
			seen[pid] = true
			switch stat, err := readStat(pid); {
			case errors.Is(err, fs.ErrPermission):
				return true
			case err != nil, stat.Dead:
				settled = false
			case stat.Parent == 1 && (stat.Started > own.Started || stat.Started == own.Started && pid > self):
				return true
			}
		}
		if settled {
			return false
		}
	}
	return true
}
