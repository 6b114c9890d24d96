//go:build unix

package childproc

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// EndsWithKeeper reports whether the system ends a tree when its keeper dies.
const EndsWithKeeper = false

// A Tree is a command and all that it starts. It reaps every child of this
// process, so a process has one Tree at a time, and no other children.
type Tree struct {
	marks         Marks
	group         int // the wrapper's
	session       int // in which the command started
	child         child
	exit          Exit
	exited, empty chan struct{}
	suspended     atomic.Bool
	follower      follower
	initPid       int          // 0 unless the tree has a Namespace
	killed        atomic.Bool  // see InitWasKilled
	lateFailure   atomic.Int64 // see LeftoverFailure
	dismissed     atomic.Bool  // see LeftoverDismissed
	sparesDaemons atomic.Bool  // see SpareDaemons

	helperMu    sync.Mutex
	helperSince map[int]time.Time // see isKnownHelper
}

// Start starts the command. This process then moves to a session of its own, and lets go
// of the pipes that it inherited. A *StartError means that the command could not be executed.
func Start(c Command) (*Tree, error) {
	path, err := c.path()
	if err != nil {
		return nil, err
	}
	l := launch{path: path, dir: c.Dir, args: c.Args, env: c.environ(), writable: c.Writable, sandbox: c.Sandbox, share: c.Share}
	t := newTree(c.Marks)
	if c.Namespace != nil {
		err = c.Namespace.start(t, l)
	} else {
		t.child, err = l.start()
	}
	if err != nil {
		return nil, err
	}
	t.follow()
	leaveJob()
	if c.Namespace == nil {
		go t.reap(t.suspended.Store)
	}
	return t, nil
}

func newTree(marks Marks) *Tree {
	session, _ := unix.Getsid(0)
	return &Tree{
		marks: marks, group: wrapperGroup(), session: session, helperSince: map[int]time.Time{},
		exited: make(chan struct{}), empty: make(chan struct{}),
	}
}

// wrapperGroup is first called while this process is still in that group.
var wrapperGroup = sync.OnceValue(syscall.Getpgrp)

// reap returns when this process has no child left. It calls suspended each time the
// command is stopped or continued.
func (t *Tree) reap(suspended func(bool)) {
	announce := false // the command has ended, and Exited is not yet closed
	for {
		options := waitOptions
		if announce {
			options |= syscall.WNOHANG
		}
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, options, nil)
		switch {
		case errors.Is(err, syscall.ECHILD):
			t.noteChildless()
			if announce {
				t.announceExit()
			}
			return
		case err != nil: // interrupted; no other error may pass for an empty tree
		case pid == 0:
			announce = false
			t.announceExit()
		case announce || closed(t.exited):
			t.noteLeftover(status)
		case pid != t.child.pid:
		case status.Exited():
			t.exit, announce = Exit{Status: status.ExitStatus()}, true
		case status.Signaled():
			t.exit, announce = Exit{Status: 128 + int(status.Signal()), Signaled: true}, true
		default:
			suspended(status.Stopped())
		}
	}
}

// noteLeftover takes the status of a process that has outlived the command. It is no failure
// to end at one of the signals with which a script dismisses a helper, or to exit with the
// status that stands for that.
func (t *Tree) noteLeftover(status syscall.WaitStatus) {
	code := 0
	if status.Exited() {
		code = status.ExitStatus()
	} else if status.Signaled() {
		code = 128 + int(status.Signal())
	}
	switch syscall.Signal(code - 128) {
	case syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE:
		t.dismissed.Store(true)
	default:
		t.lateFailure.CompareAndSwap(0, int64(code))
	}
}

// LeftoverFailure returns the status of the first process that outlived both the command
// and its own parent, and then failed, or 0. Nobody else can have seen that status. It is
// final once Empty is closed.
func (t *Tree) LeftoverFailure() int { return int(t.lateFailure.Load()) }

// LeftoverDismissed reports whether such a process ended at TERM, INT, HUP or PIPE.
func (t *Tree) LeftoverDismissed() bool { return t.dismissed.Load() }

// Pid returns the command's process id.
func (t *Tree) Pid() int { return t.child.pid }

// Suspended reports whether the command is stopped, as by Ctrl-Z.
func (t *Tree) Suspended() bool { return t.isStopped() && !closed(t.exited) }

// Forward passes a signal on to the command or, once that has ended, to what it left. It
// reports whether one of those leftovers may get the signal.
func (t *Tree) Forward(sig Signal) (toLeftovers bool) {
	if sig.Number == syscall.SIGTERM && UnderNotice() {
		t.afterStopper(func() { t.deliver(sig) })
		return !t.IsEmpty()
	}
	return t.deliver(sig)
}

func (t *Tree) deliver(sig Signal) (toLeftovers bool) {
	switch {
	case closed(t.exited):
		// A signal to the whole group also reaches those that the search misses.
		toLeftovers = !t.IsEmpty()
		return signalAll(t.signalled, sig, t.group) || toLeftovers
	case t.child.hasEnded(): // Exited is closed a moment later, and the signal would be lost
		return signalAll(t.members, sig, t.group)
	case sig.missedBy(t.child.pid, t.group):
		t.child.signal(sig.Number)
	}
	return false
}

// InitWasKilled reports whether the tree is empty because its namespace was ended, and not
// because each process had finished.
func (t *Tree) InitWasKilled() bool { return t.killed.Load() }

// Leave lets what the command left behind outlive the keeper, unless that has a Namespace.
func (t *Tree) Leave() {}
