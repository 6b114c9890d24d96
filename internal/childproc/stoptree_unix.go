//go:build unix

package childproc

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

// others returns a copy of procs without the keeper and its init.
func (t *Tree) others(procs []Process) []Process {
	procs = slices.DeleteFunc(slices.Clone(procs), func(p Process) bool { return p.Pid == os.Getpid() || p.Pid == t.initPid })
	if len(procs) == 0 {
		return nil
	}
	return procs
}

// listUntil lists the tree, of which the keeper is a member. If it sees nobody
// else, it looks again until the kernel agrees that there is no child left.
func (t *Tree) listUntil(deadline time.Time, known []Process, found func(Process)) ([]Process, error) {
	for !t.IsEmpty() {
		members, err := t.members(known, found)
		if err != nil || len(t.others(members)) > 0 || t.IsEmpty() || time.Now().After(deadline) {
			return members, err
		}
		time.Sleep(200 * time.Microsecond)
	}
	return nil, nil
}

// Stop ends the tree: TERM and CONT, then KILL after grace. An error means that
// some of it may be left.
func (t *Tree) Stop(grace time.Duration) error {
	if t.IsEmpty() {
		return nil
	}
	// Many programs take a second TERM as an order to skip their clean-up.
	ask := !noticeIsRenewed(t.empty)
	left, err := stop(t.marks.remarking(func(known []Process, found func(Process)) ([]Process, error) {
		return t.listUntil(time.Now().Add(killTime), known, found)
	}), grace, ask)
	if err != nil {
		t.stopCommand(grace)
		if t.IsEmpty() {
			return nil
		}
		return fmt.Errorf("cannot stop what the command started: %w", err)
	}
	left = t.others(left)
	switch {
	case t.IsEmpty():
	case len(left) > 0:
		return fmt.Errorf("cannot stop %s", Describe(left))
	default:
		return errors.New("cannot stop what the command started: the system hides it")
	}
	return nil
}

// stopCommand is all that can be done without a list of processes.
func (t *Tree) stopCommand(grace time.Duration) {
	if closed(t.exited) {
		return
	}
	t.child.signal(syscall.SIGTERM)
	t.child.signal(syscall.SIGCONT)
	select {
	case <-t.exited:
	case <-time.After(grace):
		t.child.signal(syscall.SIGKILL)
		<-t.exited
	}
}

// afterStopper calls send once no other process is stopping the tree, unless the
// tree has ended by then. It does not wait. A stopper sends its own TERM to each
// process, so one that we forward meanwhile would arrive twice.
func (t *Tree) afterStopper(send func()) {
	go func() {
		for noticeIsRenewed(t.empty) {
			continue
		}
		if !t.IsEmpty() {
			send()
		}
	}()
}
