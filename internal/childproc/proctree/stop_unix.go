//go:build unix

package proctree

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"time"
)

// This file is how a tree is stopped, whether by its own keeper or by another process:
//
//  1. List the tree.
//  2. Flag each keeper in it, so that none takes an exit with 0 for a success.
//  3. Send TERM and CONT to the other processes, and wait for the grace.
//  4. Freeze what is left with STOP, until a search finds nothing new. Then send KILL, and
//     kill the tree's control group, which also reaches what we cannot see or may not signal.
//  5. Give the keepers two seconds to record how their commands ended, and kill them too.
//
// The tree is listed again after each pause, and the stop ends as soon as nothing is left. This
// process and its ancestors are never signalled. Who stops a tree decides only how it is listed:
// a keeper walks its descendants (see [Follower]), and anybody else scans for the marks.

const (
	shortestPause = 500 * time.Microsecond
	longestPause  = 100 * time.Millisecond
	// keeperExitTime is how long a keeper with no tree left gets to record that and exit.
	keeperExitTime = 2 * time.Second
	// KillTime is how long SIGKILL may take. A process in an uninterruptible wait
	// can outlast it.
	KillTime = 10 * time.Second
)

// Stop ends the tree, and returns the processes that it could not end. If there are none, the
// error is that of Survivors.
func (m Marks) Stop(grace time.Duration) ([]Process, error) {
	left, err := Stop{List: m.newScan().list, Marks: m, Ask: syscall.SIGTERM, Grace: grace}.Run()
	if err != nil && m.BootIsOver() {
		return nil, nil
	}
	return left, err
}

// A Stop says which processes to stop, and how.
type Stop struct {
	List Lister
	// Marks are those of the tree, or zero if List gives only a part of it.
	Marks Marks
	// Ask is the signal that asks a process to end. It is 0 if somebody else sends that.
	Ask   syscall.Signal
	Grace time.Duration
}

// Run returns the processes that remain: this one and its ancestors, and those that refuse or
// outlast the signals.
func (how Stop) Run() ([]Process, error) {
	s := stopper{list: how.Marks.remarking(how.List), marks: how.Marks, spared: lineage()}
	asked := map[int]Process{}
	killAt, lastWork := time.Now().Add(how.Grace), time.Now()
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		var err error
		killing := len(asked) > 0 && time.Now().After(killAt)
		if killing {
			err = s.kill()
		} else {
			s.alive, err = s.list(s.alive, ignore)
		}
		if err != nil {
			return nil, err
		}
		work, keepers := s.sort()
		for _, p := range keepers {
			p.flagStop()
		}
		if len(work)+len(keepers) == 0 || killing && time.Since(killAt) > KillTime {
			return s.alive, nil
		}

		// The keeper of a nested tree is in the control group, and gets its time first.
		isNested := func(p Process) bool { return how.Marks.hasInCgroup(p.Pid) }
		if killing && (time.Since(killAt) > keeperExitTime && len(work) > 0 || !slices.ContainsFunc(keepers, isNested)) {
			s.killCgroup()
		}
		switch {
		case len(work) > 0:
			lastWork = time.Now()
		case time.Since(lastWork) > keeperExitTime+KillTime:
			return s.alive, nil
		case time.Since(lastWork) > keeperExitTime:
			s.send(syscall.SIGKILL, keepers...)
		}
		// A process that appears while one that was asked still lives may be its clean-up, and
		// is left to finish. For the same reason TERM goes out only after a whole search.
		if !killing && !slices.ContainsFunc(work, func(p Process) bool { return p.is(asked[p.Pid]) }) {
			for _, p := range work {
				asked[p.Pid] = p
			}
			if how.Ask != 0 {
				s.send(how.Ask, work...)
			}
			s.send(syscall.SIGCONT, work...)
		}
		s.send(syscall.SIGCONT, keepers...)
		if left := time.Until(killAt); !killing && left < pause {
			time.Sleep(max(left, shortestPause))
			pause = shortestPause
		} else {
			time.Sleep(pause)
		}
	}
}

// Kill ends the tree but for its own keeper, with no TERM. It freezes the processes that are
// known before it searches for the rest, so they stop at once however long that takes.
func (m Marks) Kill(known []Process) {
	s := stopper{list: m.newScan().list, marks: m, alive: known, spared: lineage()}
	work, _ := s.sort()
	s.send(syscall.SIGSTOP, work...)
	_ = s.kill()
	s.send(syscall.SIGKILL, work...) // even if the search has failed
	s.killCgroup()
}

// A stopper is the state of one stop.
type stopper struct {
	list   Lister
	marks  Marks
	alive  []Process
	spared []int // this process, its ancestors, and those that we may not signal
}

// kill freezes each process the moment it is found, and searches until it finds no
// new one. Only then does it send KILL. A frozen process starts no successor, does
// not see its neighbours die, and remains the parent by which its children are found.
func (s *stopper) kill() (err error) {
	// A process that we may not signal could keep the search going for ever.
	const mostSearches = 16
	frozen := map[int]Process{}
	for i, grew := 0, true; grew && err == nil && i < mostSearches; i++ {
		grew = false
		s.alive, err = s.list(s.alive, func(p Process) {
			switch {
			case slices.Contains(s.spared, p.Pid), p.is(frozen[p.Pid]):
			case p.init: // nothing in its namespace can outrun this
				s.send(syscall.SIGKILL, p)
			case p.keeper:
				p.flagStop()
			default:
				s.send(syscall.SIGSTOP, p)
				frozen[p.Pid], grew = p, true
			}
		})
	}
	for _, p := range frozen {
		s.send(syscall.SIGKILL, p)
	}
	return err
}

func (s *stopper) killCgroup() {
	if path := s.marks.cgroupKill(); path != "" {
		_ = os.WriteFile(path, []byte("1"), 0) // the next listing shows what it has done
	}
}

// sort splits the processes that we may signal into keepers and the rest.
func (s *stopper) sort() (work, keepers []Process) {
	for _, p := range s.alive {
		switch {
		case slices.Contains(s.spared, p.Pid):
		case p.keeper:
			keepers = append(keepers, p)
		default:
			work = append(work, p)
		}
	}
	return work, keepers
}

// send gives up on a process that we may not signal, unless killCgroup will reach it.
func (s *stopper) send(sig syscall.Signal, procs ...Process) {
	for _, p := range procs {
		if errors.Is(p.Signal(sig), syscall.EPERM) && (!s.marks.hasInCgroup(p.Pid) || s.marks.cgroupKill() == "") {
			s.spared = append(s.spared, p.Pid)
		}
	}
}

// Signal sends sig to the tree, as far as it can be seen. See [Lister.Signal] for skipGroup.
func (m Marks) Signal(sig syscall.Signal, skipGroup int) {
	Lister(m.newScan().list).Signal(sig, skipGroup)
}

// Signal sends sig once to each listed process but the keepers, and reports whether there was
// one. skipGroup, unless it is 0, is a process group that has had the signal already.
func (list Lister) Signal(sig syscall.Signal, skipGroup int) (found bool) {
	s := stopper{spared: lineage()}
	s.alive, _ = list(nil, ignore)
	work, _ := s.sort()
	work = slices.DeleteFunc(work, func(p Process) bool { return InGroup(p.Pid, skipGroup) })
	s.send(sig, work...)
	return len(work) > 0
}

// InGroup reports whether a process is in a process group. None is in group 0.
func InGroup(pid, group int) bool {
	if group == 0 {
		return false
	}
	own, err := syscall.Getpgid(pid)
	return err == nil && own == group
}

// awaitFlag is for a keeper that waits for another process to flag its stop once more. It
// reports whether that happens within a second, and before done is closed.
func awaitFlag(done <-chan struct{}, flagged func() bool) bool {
	// Counting the pauses, unlike a deadline, allows for a machine that stalls.
	const pause = 10 * time.Millisecond
	for range time.Second / pause {
		select {
		case <-done:
			return false
		case <-time.After(pause):
		}
		if flagged() {
			return true
		}
	}
	return false
}
