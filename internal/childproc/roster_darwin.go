package childproc

import (
	"io"
	"os"
	"slices"
	"syscall"
)

// WithRoster returns marks whose keeper lists the tree's processes in the file at path, and
// whose scans read that list. It finds a process that has dropped both marks and lost its
// parent, even after the keeper's death. The path is not stored with the marks.
func (m Marks) WithRoster(path string) Marks {
	m.roster = path
	return m
}

// A roster is a keeper's side of that file. It is not synced: a power failure ends the tree too.
type roster struct {
	file  *os.File
	slots []Process
}

// createRoster returns a roster that records nothing if the file cannot be made.
func (m Marks) createRoster() *roster {
	if m.roster == "" {
		return &roster{}
	}
	_ = os.Remove(m.roster) // that of this keeper's earlier tree, which has ended
	file, _ := os.OpenFile(m.roster, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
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
	file, err := os.OpenFile(m.roster, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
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
