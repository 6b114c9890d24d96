package childproc

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/sys/xnu"
)

// A follower keeps track of a keeper's tree. macOS has no subreaper and no event that names
// a new child, so it looks at the process table: often at first, then five times a second.
type follower struct {
	mu        sync.Mutex
	scan      *scan
	roster    *roster
	known     []Process
	childless bool // the command has been reaped
}

// follow is called once the command has started, before it can be reaped, and while the
// keeper is still in its group.
func (t *Tree) follow() {
	f, self := &t.follower, Self()
	f.scan, f.roster, f.known = t.marks.newScan(), t.marks.createRoster(), []Process{self}
	f.scan.since = self.Started - min(self.Started, uint64(time.Minute)) // the date may be set back
	// The command may drop its marks, and the keeper be killed, before the first look.
	if row, err := xnu.Find(t.child.pid); err == nil {
		f.known = append(f.known, fromRow(row))
	}
	f.roster.update(f.known)
	go func() {
		for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
			select {
			case <-t.empty:
				return
			case <-time.After(pause):
				t.look()
			}
		}
	}()
}

// look returns the tree. It closes Empty once the command is reaped and nothing else is found.
func (t *Tree) look() []Process {
	f := &t.follower
	f.mu.Lock()
	defer f.mu.Unlock()
	f.known = f.scan.search(f.known)
	f.roster.update(f.known)
	if f.childless && len(f.known) == 0 && !t.IsEmpty() {
		close(t.empty)
	}
	return slices.Clone(f.known)
}

// IsProvenEmpty is false: a process can leave a tree unseen.
func (*Tree) IsProvenEmpty() bool { return false }

// noteChildless is called when this process has no child left. Orphans may live on.
func (t *Tree) noteChildless() {
	t.follower.mu.Lock()
	// The keeper would count as a find, and end a search after one table.
	t.follower.childless, t.follower.scan.except = true, os.Getpid()
	t.follower.mu.Unlock()
	t.look()
}

// members is the keeper's lister.
func (t *Tree) members(_ []Process, found func(Process)) ([]Process, error) {
	tree := t.look()
	if len(t.others(tree)) == 0 && !closed(t.exited) {
		if _, err := xnu.Find(os.Getpid()); err != nil {
			return nil, err // a sandbox hides even the command
		}
	}
	return announce(tree, found), nil
}

// isStopped asks the kernel, because wait4 does not wake when a child is continued
// (bsd/kern/kern_sig.c).
func (t *Tree) isStopped() bool {
	row, err := xnu.Find(t.child.pid)
	return err == nil && row.Stopped
}
