//go:build unix

package childproc

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// unlisted stands for the processes of a tree that is not empty, and shows none.
var unlisted = Process{Command: "processes that could not be listed"}

// Leftovers returns the live processes of the tree, but for its keeper and init. It is no
// proof that there are no others: only Empty is.
func (t *Tree) Leftovers() []Process {
	alive, _ := t.listUntil(time.Now().Add(100*time.Millisecond), nil, ignore)
	if alive = t.others(alive); alive == nil && !t.IsEmpty() {
		return []Process{unlisted}
	}
	return alive
}

// Remains sorts the Leftovers. One whose session cannot be told counts as work.
func (t *Tree) Remains() (r Remains) {
	alive := t.Leftovers()
	roots := slices.DeleteFunc(slices.Clone(alive), func(p Process) bool { return !t.isKnownHelper(p) })
	ofHelpers := byPid(withDescendants(roots, alive))
	for _, p := range alive {
		switch _, helps := ofHelpers[p.Pid]; {
		case helps:
		case t.hasDetached(p):
			r.Detached = append(r.Detached, p)
		default:
			r.Work = append(r.Work, p)
		}
	}
	return r
}

// SpareDaemons narrows Forward to the command's own work, once the command has exited.
func (t *Tree) SpareDaemons() { t.sparesDaemons.Store(true) }

// StopWork is Stop for the command's own work alone. It reports whether that has ended.
func (t *Tree) StopWork(grace time.Duration) bool {
	_, _ = stop(t.work, grace, true)
	return len(t.Remains().Work) == 0
}

// work is a lister.
func (t *Tree) work(_ []Process, found func(Process)) ([]Process, error) {
	work := slices.DeleteFunc(t.Remains().Work, func(p Process) bool { return p.Pid == 0 })
	for _, p := range work {
		found(p)
	}
	return work, nil
}

// signalled is the lister of the leftovers that Forward reaches.
func (t *Tree) signalled(known []Process, found func(Process)) ([]Process, error) {
	if t.sparesDaemons.Load() && closed(t.exited) {
		return t.work(known, found)
	}
	return t.members(known, found)
}

func (t *Tree) hasDetached(p Process) bool {
	session, err := unix.Getsid(p.Pid)
	return p.Pid != 0 && err == nil && session != t.session
}

// isKnownHelper gives a process that has not detached a second to show what it is. For its
// first moment, `ssh-agent COMMAND` looks like the agent, and then it becomes that command.
func (t *Tree) isKnownHelper(p Process) bool {
	if !isHelper(p.args) {
		return false
	}
	t.helperMu.Lock()
	defer t.helperMu.Unlock()
	if t.helperSince[p.Pid].IsZero() {
		t.helperSince[p.Pid] = time.Now()
	}
	return t.hasDetached(p) || time.Since(t.helperSince[p.Pid]) > time.Second
}
