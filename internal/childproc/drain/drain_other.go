//go:build !linux

package drain

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// Check returns an error: no process can copy another's sockets here.
func Check() error { return errors.New("only Linux lets a keeper copy connections") }

// A Drain only records that a tree was stopped without one.
type Drain struct {
	tree    Tree
	stopped atomic.Pointer[Connection]
}

// New returns a drain that has given up on nothing yet.
func New(tree Tree) *Drain { return &Drain{tree: tree} }

// Copy notes that the connections of procs cannot be copied.
func (d *Drain) Copy(procs []proctree.Process, _ time.Duration) {
	if procs = clients(procs); len(procs) > 0 && !d.tree.IsHelper(procs[0]) {
		d.stopped.CompareAndSwap(nil, &Connection{Command: procs[0].Command, Why: Check().Error()})
	}
}

// Forget undoes Copy.
func (d *Drain) Forget() { d.stopped.Store(nil) }

// Finish returns a channel that is closed.
func (*Drain) Finish() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

// GiveUp has nothing to give up on.
func (*Drain) GiveUp(string) {}

// State has no open connection.
func (d *Drain) State() (s State) {
	if c := d.stopped.Load(); c != nil {
		s.GivenUp = []Connection{*c}
	}
	return s
}

// Peers sees nothing.
func Peers([]proctree.Process) map[uint64]Connection { return nil }
