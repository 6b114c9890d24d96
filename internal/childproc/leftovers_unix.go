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
	roots := slices.DeleteFunc(slices.Clone(alive), func(p Process) bool { return !isHelper(p.args) })
	ofHelpers := byPid(withDescendants(roots, alive))
	for _, p := range alive {
		_, helps := ofHelpers[p.Pid]
		switch session, err := unix.Getsid(p.Pid); {
		case helps:
		case p.Pid != 0 && err == nil && session != t.session:
			r.Detached = append(r.Detached, p)
		default:
			r.Work = append(r.Work, p)
		}
	}
	return r
}
