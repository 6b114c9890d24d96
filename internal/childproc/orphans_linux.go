package childproc

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
	"time"
)

// noSubreaper is set in a keeper whose kernel cannot hand it the orphans of its tree, as
// in an older gVisor. They go to process 1, and are followed by the tree's variable.
var noSubreaper atomic.Bool

// awaitOrphans closes Empty once no marked process is left. If there is none already, it
// does so before it returns.
func (t *Tree) awaitOrphans() {
	gone := func() bool {
		// A process that forks and exits during one search is found by the next.
		for range 2 {
			if alive, err := t.marks.newScan().search(nil, ignore); err != nil || len(t.others(alive)) > 0 {
				return false
			}
		}
		t.follower.doubt.Store(mayHaveUnmarkedOrphan())
		close(t.empty)
		return true
	}
	if !gone() {
		go func() {
			for !gone() {
				time.Sleep(20 * time.Millisecond)
			}
		}()
	}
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
