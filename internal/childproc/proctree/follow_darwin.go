package proctree

import (
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/sys/xnu"
)

// A Follower lets a keeper list its own tree, and tells it when that has ended. macOS has no
// subreaper and no event that names a new child, so it reads the process table: often at first,
// then five times a second.
type Follower struct {
	empty chan struct{}

	mu        sync.Mutex
	scan      *scan
	roster    *roster
	known     []Process
	childless bool // the command has been reaped
	ended     bool // empty is closed
}

// Follow is for a keeper that has started its command, has not yet reaped it, and is still in
// its process group.
func (m Marks) Follow(commandPid, _ int) *Follower {
	self := Self()
	f := &Follower{empty: make(chan struct{}), scan: m.newScan(), roster: m.createRoster(), known: []Process{self}}
	f.scan.since = self.Started - min(self.Started, uint64(time.Minute)) // the date may be set back
	// The command may drop its marks, and the keeper be killed, before the first look.
	if row, err := xnu.Find(commandPid); err == nil {
		f.known = append(f.known, fromRow(row))
	}
	f.roster.update(f.known)
	go func() {
		for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
			select {
			case <-f.empty:
				return
			case <-time.After(pause):
				f.look()
			}
		}
	}()
	return f
}

// look returns the tree, and whether the command has been reaped.
func (f *Follower) look() (tree []Process, childless bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.known = f.scan.search(f.known)
	f.roster.update(f.known)
	if f.childless && len(f.known) == 0 && !f.ended {
		f.ended = true
		close(f.empty)
	}
	return slices.Clone(f.known), f.childless
}

// Empty is closed once the command is reaped and nothing else is found.
func (f *Follower) Empty() <-chan struct{} { return f.empty }

// Proves is false: a process can leave a tree unseen.
func (*Follower) Proves() bool { return false }

// NoteChildless must be called once the keeper has reaped its last child. Orphans may live on.
func (f *Follower) NoteChildless() {
	f.mu.Lock()
	// A search ends once it has found a process, so from now on it must not find the keeper.
	f.childless, f.scan.except = true, os.Getpid()
	f.mu.Unlock()
	f.look()
}

// List is the keeper's Lister.
func (f *Follower) List(_ []Process, found func(Process)) ([]Process, error) {
	tree, childless := f.look()
	if !childless && !slices.ContainsFunc(tree, func(p Process) bool { return p.Pid != os.Getpid() }) {
		if _, err := xnu.Find(os.Getpid()); err != nil {
			return nil, err // a sandbox hides even the command
		}
	}
	return reportFound(tree, found), nil
}

// WithRoster returns marks whose keeper lists the tree's processes in the file at path, and
// whose scans read that list. It finds a process that has dropped both marks and lost its
// parent, even after the keeper's death. The path is not stored with the marks.
func (m Marks) WithRoster(path string) Marks {
	m.Roster = path
	return m
}

// A roster is a keeper's side of that file. It is not synced: a power failure ends the tree too.
type roster struct {
	file  *os.File
	slots []Process
}

// createRoster returns a roster that records nothing if the file cannot be made.
func (m Marks) createRoster() *roster {
	if m.Roster == "" {
		return &roster{}
	}
	_ = os.Remove(m.Roster) // that of this keeper's earlier tree, which has ended
	file, _ := os.OpenFile(m.Roster, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	return &roster{file: file}
}

// update puts each newcomer in the slot of a process that has ended, so the file grows only
// with the tree's width, and the slot of a live process is never rewritten.
func (r *roster) update(tree []Process) {
	if r.file == nil {
		return
	}
	listed, alive := byPid(r.slots), byPid(tree)
	for _, p := range tree {
		if p.is(listed[p.Pid]) {
			continue
		}
		slot := slices.IndexFunc(r.slots, func(old Process) bool { return old.Pid == 0 || !old.is(alive[old.Pid]) })
		if slot < 0 {
			slot, r.slots = len(r.slots), append(r.slots, Process{})
		}
		r.slots[slot] = Process{} // so that a write that fails is tried again
		if _, err := r.file.WriteAt(rosterLine(p), int64(slot)*rosterLineSize); err == nil {
			r.slots[slot] = p
		}
	}
}

// readRoster returns the live processes on the roster. In a store that a group shares, one
// user must not be able to name another's process for killing, so a process counts only if
// the file's owner could signal it.
func (m Marks) readRoster() []Process {
	const largest = 1 << 20
	file, err := os.OpenFile(m.Roster, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(file, largest))
	return slices.DeleteFunc(parseRoster(data), func(p Process) bool {
		row, alive := p.row()
		return !alive || stat.Uid != 0 && row.User != int(stat.Uid)
	})
}
