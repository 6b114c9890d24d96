package childproc

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// A follower has little to do on Linux, where the kernel gives the keeper every orphan.
type follower struct {
	doubt atomic.Bool // see awaitOrphans
}

func (*Tree) follow() {}

func (t *Tree) noteChildless() {
	if noSubreaper.Load() {
		t.awaitOrphans()
	} else {
		close(t.empty)
	}
}

// IsProvenEmpty is IsEmpty for a caller that needs a proof.
func (t *Tree) IsProvenEmpty() bool { return t.IsEmpty() && !t.follower.doubt.Load() }

func (t *Tree) isStopped() bool { return t.suspended.Load() }

// members is the keeper's lister. The keeper adopts every orphan, so the tree is
// itself and its descendants, and the kernel's lists of children lead to them all
// however many other processes there are. Those lists can skip a process while
// another exits, so an empty result proves nothing: only Tree.Empty does.
func (t *Tree) members(known []Process, found func(Process)) ([]Process, error) {
	m := t.marks
	if pidNamespace() == "" { // a keeper needs no boot id to know its own tree
		return nil, m.nearby()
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
	// A process whose parent ended during the walk has gone to us, or to our init. So look
	// there again until two looks in a row add nothing. A tree that forks for ever gets a limit.
	const mostLooks = 16
	for look, quiet := 0, 0; look < mostLooks && quiet < 2; look++ {
		before := len(listed)
		for _, child := range children(cmp.Or(t.initPid, self)) {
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
