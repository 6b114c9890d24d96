//go:build unix

package childproc

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// A Tree is a command and all that it starts, as their keeper sees them. It reaps every child of
// this process, so a process has one Tree at a time, and no other children.
type Tree struct {
	marks    proctree.Marks
	follower *proctree.Follower
	command  *os.Process
	initPid  int // 0 unless the tree has a Namespace
	group    int // the wrapper's
	session  int // in which the command started

	exit          Exit
	exited        chan struct{}
	suspended     atomic.Bool
	sparesDaemons atomic.Bool // see SpareDaemons

	mu          sync.Mutex
	aftermath   Aftermath
	seen        Usage             //nolint:unused,nolintlint // by Meter, which only Linux has
	helperSince map[int]time.Time // see isKnownHelper
}

// newTree must be called before the command can be reaped, so that pid is still the command's.
func newTree(marks proctree.Marks, pid, initPid int) *Tree {
	session, _ := unix.Getsid(0)
	command, _ := os.FindProcess(pid) // which never fails on Unix
	return &Tree{
		marks: marks, follower: marks.Follow(pid, initPid), command: command, initPid: initPid,
		group: wrapperGroup(), session: session, exited: make(chan struct{}), helperSince: map[int]time.Time{},
	}
}

// wrapperGroup returns the process group of the wrapper, which is the process that started this
// keeper. Its first call comes before leaveJob takes the keeper out of that group.
var wrapperGroup = sync.OnceValue(syscall.Getpgrp)

// reap returns when this process has no child left. It calls suspended each time the
// command is stopped or continued.
func (t *Tree) reap(suspended func(bool)) {
	// After the command's end, Exited is closed only once every child that has already ended is
	// reaped. So Exit.LeftSome counts no zombie.
	announce := false
	for {
		options := waitOptions
		if announce {
			options |= syscall.WNOHANG
		}
		var status syscall.WaitStatus
		var used syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, options, &used)
		if pid > 0 && (status.Exited() || status.Signaled()) {
			t.noteUsage(&used, pid == t.command.Pid)
		}
		switch {
		case errors.Is(err, syscall.ECHILD):
			t.follower.NoteChildless()
			if announce {
				t.announceExit()
			}
			return
		case err != nil: // try again, since only ECHILD shows that the tree is empty
		case pid == 0:
			announce = false
			t.announceExit()
		case announce || closed(t.exited):
			t.noteLeftover(status)
		case pid != t.command.Pid:
			if t.hasEnded() { // the kernel may hand us a leftover before the command that it outlived
				t.noteLeftover(status)
			}
		case status.Exited():
			t.exit, announce = Exit{Status: status.ExitStatus()}, true
		case status.Signaled():
			t.exit, announce = Exit{Status: 128 + int(status.Signal()), Signaled: true}, true
		default:
			suspended(status.Stopped())
		}
	}
}

// noteUsage takes what a process that has ended has used, with all those that it waited for.
func (t *Tree) noteUsage(used *syscall.Rusage, isCommand bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.aftermath.Reaped.CPU += time.Duration(used.Utime.Nano() + used.Stime.Nano())
	t.aftermath.notePeak(used, isCommand)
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
	t.mu.Lock()
	defer t.mu.Unlock()
	sig := syscall.Signal(code - 128)
	if sig > 0 && sig <= signals.Highest && sig != syscall.SIGPIPE {
		t.aftermath.Signalled = true
	}
	switch sig {
	case syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGPIPE:
		t.aftermath.Dismissed = true
	default:
		t.aftermath.Failure = cmp.Or(t.aftermath.Failure, code)
	}
}

// Aftermath says what has become so far of the processes that outlived the command.
func (t *Tree) Aftermath() Aftermath {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.aftermath
}

// Empty is closed when the keeper knows of no process that is left: on Linux, when the whole
// tree is gone. If the command leaves nothing behind, it is closed before Exited.
func (t *Tree) Empty() <-chan struct{} { return t.follower.Empty() }

// IsProvenEmpty is IsEmpty for a caller that needs a proof.
func (t *Tree) IsProvenEmpty() bool { return t.IsEmpty() && t.follower.Proves() }

// Pid returns the command's process id.
func (t *Tree) Pid() int { return t.command.Pid }

// Suspended reports whether the command is stopped, as by Ctrl-Z.
func (t *Tree) Suspended() bool { return t.isStopped() && !closed(t.exited) }

// Forward passes a signal on to the command or, once that has ended, to what it left. It
// reports whether one of those leftovers may get the signal.
func (t *Tree) Forward(sig signals.Signal) (toLeftovers bool) {
	if sig.Number != syscall.SIGTERM || !proctree.StoppedFromOutside() {
		return t.deliver(sig)
	}
	// Another process that stops the tree sends its own TERM, and ours would be a second one.
	// So it is held back for as long as that process is at work.
	go func() {
		for proctree.OutsideStopGoesOn(t.Empty()) {
			continue
		}
		if !t.IsEmpty() {
			t.deliver(sig)
		}
	}()
	return !t.IsEmpty()
}

// deliver is Forward without the delay. It skips the processes that had the signal from the terminal.
func (t *Tree) deliver(sig signals.Signal) (toLeftovers bool) {
	list, reachedGroup := proctree.Lister(t.follower.List), sig.Reached(t.group)
	switch {
	case closed(t.exited):
		if t.sparesDaemons.Load() {
			list = t.listWork
		}
		// A signal to the whole group also reaches those that the search misses.
		toLeftovers = !t.IsEmpty()
		return list.Signal(sig.Number, reachedGroup) || toLeftovers
	case t.hasEnded(): // Exited is closed a moment later, and the signal would be lost
		return list.Signal(sig.Number, reachedGroup)
	case !proctree.InGroup(t.Pid(), reachedGroup):
		_ = t.command.Signal(sig.Number)
	}
	return false
}

// Stop ends the tree, as [proctree.Stop] does with copyFrom as its Copy. An error means that some of
// it may be left. Nested keepers that wait for servers may be left without one.
func (t *Tree) Stop(grace time.Duration, copyFrom func([]proctree.Process)) error {
	if t.IsEmpty() {
		return nil
	}
	stop := proctree.Stop{Marks: t.marks, Ask: t.marks.AskToEnd(), Grace: grace, Copy: copyFrom}
	stop.List = func(known []proctree.Process, found func(proctree.Process)) ([]proctree.Process, error) {
		return t.listUntil(time.Now().Add(proctree.KillTime), known, found)
	}
	if proctree.OutsideStopGoesOn(t.Empty()) {
		stop.Ask = 0 // Many programs take a second TERM as an order to skip their clean-up.
	}
	left, err := stop.Run()
	if err != nil {
		t.stopCommand(grace)
	}
	switch left = t.others(left); {
	case t.IsEmpty():
		return nil
	case err != nil:
		return fmt.Errorf("cannot stop what the command started: %w", err)
	case proctree.OnlyDraining(left):
		return nil
	case len(left) > 0:
		return fmt.Errorf("cannot stop %s", proctree.Describe(left))
	}
	return errors.New("cannot stop what the command started: the system hides it")
}

// stopCommand stops the command alone, which is all that can be done if the tree cannot be listed.
func (t *Tree) stopCommand(grace time.Duration) {
	if closed(t.exited) {
		return
	}
	_ = t.command.Signal(t.marks.AskToEnd())
	_ = t.command.Signal(syscall.SIGCONT)
	select {
	case <-t.exited:
	case <-time.After(grace):
		_ = t.command.Signal(syscall.SIGKILL)
		<-t.exited
	}
}

// listUntil lists the tree, of which the keeper is a member. If it sees nobody
// else, it looks again until the kernel agrees that there is no child left.
func (t *Tree) listUntil(deadline time.Time, known []proctree.Process, found func(proctree.Process)) ([]proctree.Process, error) {
	for !t.IsEmpty() {
		members, err := t.follower.List(known, found)
		if err != nil || len(t.others(members)) > 0 || t.IsEmpty() || time.Now().After(deadline) {
			return members, err
		}
		time.Sleep(200 * time.Microsecond)
	}
	return nil, nil
}

// others returns a copy of procs without the keeper and its init.
func (t *Tree) others(procs []proctree.Process) []proctree.Process {
	procs = slices.DeleteFunc(slices.Clone(procs), func(p proctree.Process) bool { return p.Pid == os.Getpid() || p.Pid == t.initPid })
	if len(procs) == 0 {
		return nil
	}
	return procs
}

// Leave lets what the command left behind outlive the keeper, unless that has a Namespace.
func (t *Tree) Leave() {
	if !t.IsEmpty() {
		t.marks.LeaveCgroup()
	}
}
