//go:build unix

package proctree

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"
)

// This file is how a tree is stopped on Linux and macOS. (Windows ends the tree's job object.)
//
// A tree is a command and all that it has started. Its keeper is the process of ours that started
// the command, and that records how it ended. A command that runs fencepost again has further
// keepers in its tree. A stop is a loop, which lists the tree and then takes the step that is due:
//
//  1. List the tree. Its own keeper walks its descendants (see [Follower]). Any other process scans
//     the machine for the tree's [Marks], which every process inherits: an environment variable, a
//     number kept in an unused resource limit, and a control group.
//  2. Set the stop flag on each keeper (see stopflag_linux.go). A command may exit with 0 when it
//     gets TERM, and the flag keeps its keeper from recording that as a success.
//  3. During the grace period, send TERM (or the tree's stop signal) to every process but the
//     keepers, and CONT, so that a suspended one can act on it. One that starts meanwhile is asked
//     once those have ended.
//  4. After it, freeze what is left with STOP, and list again until nothing new is found, so that no
//     process can escape by forking. Send KILL to them all. Also kill the tree's control group, if
//     it has one, which reaches the processes that we cannot see or may not signal.
//  5. Once only keepers are left, give them two seconds to record how their commands ended, and
//     then kill them too. One that waits for a server is not killed; see draining.go.
//
// Before the signals of steps 3 and 4, the keepers copy the tree's connections. The tree is frozen
// meanwhile, or it could open another and send a request between the copy and the signal.
//
// The stop ends as soon as no process is left that it may signal, and gives up ten seconds after the
// grace period. It returns what is left. This process and its ancestors are never signalled, and
// neither is a later process that has been given the same pid (see [Process.Signal]).

const (
	shortestPause = 500 * time.Microsecond
	longestPause  = 100 * time.Millisecond
	// keeperExitTime is how long a keeper with no tree left gets to record that and exit.
	keeperExitTime = 2 * time.Second
	// idleServerTime is how long a stop waits for a keeper whose servers may merely be far away.
	idleServerTime = time.Second
	// KillTime is how long SIGKILL may take. A process in an uninterruptible wait
	// can outlast it.
	KillTime = 10 * time.Second
)

// Stop ends the tree from a process that is not its keeper, and returns the processes that it could
// not end. If it returns none and no error, the tree is proven gone, as by [Marks.Survivors].
func (m Marks) Stop(grace time.Duration) ([]Process, error) {
	left, err := Stop{List: m.newScan().list, Marks: m, Ask: m.AskToEnd(), Grace: grace}.Run()
	if err != nil && m.BootIsOver() { // no process survives a restart, so the search need not succeed
		return nil, nil
	}
	return left, err
}

// A Stop says which processes to stop, and how.
type Stop struct {
	List Lister
	// Marks are those of the tree, or zero if List gives only a part of it.
	Marks Marks
	// Ask is the signal that asks a process to end. It is 0 if another stop is sending that.
	Ask   syscall.Signal
	Grace time.Duration
	// Copy is set by the tree's own keeper, unless that does not drain. It is given the tree before
	// that is signalled.
	Copy func([]Process)
}

// Run takes the five steps. It returns the processes that remain: this one and its ancestors if
// they are in the tree, those that we may not signal, those that outlast KILL, and keepers that
// wait for a server.
func (how Stop) Run() ([]Process, error) {
	s := stopper{list: how.Marks.restoringMarks(how.List), marks: how.Marks, copy: how.Copy, thaw: new(thaw), spared: selfAndAncestors(), asked: map[int]Process{}}
	graceEnds, workLastSeen := time.Now().Add(how.Grace), time.Now()
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		// Even with no grace, the processes are asked to end before they are killed.
		killing := len(s.asked) > 0 && time.Now().After(graceEnds)
		var err error
		if killing {
			err = s.freezeAndKill() // steps 1 and 4
		} else {
			s.alive, err = s.list(s.alive, doNothing) // step 1
		}
		if err != nil {
			return nil, err
		}
		work, keepers := s.targets() // work is every process that is not a keeper
		for _, p := range keepers {
			p.setStopFlag() // step 2
		}
		if len(work)+len(keepers) == 0 || killing && time.Since(graceEnds) > KillTime {
			return s.alive, nil
		}

		if killing {
			// Killing the control group would also kill the keeper of a nested tree, which is in it.
			// So that is put off, unless the other processes have outlasted KILL for too long.
			hasNestedKeeper := slices.ContainsFunc(keepers, func(p Process) bool { return s.marks.hasInCgroup(p.Pid) })
			outlastedKill := len(work) > 0 && time.Since(graceEnds) > keeperExitTime
			if !hasNestedKeeper || outlastedKill {
				s.killCgroup()
			}
		} else {
			first := len(s.asked) == 0
			if s.askToEnd(how.Ask, work); first && len(work) > 0 { // step 3
				graceEnds = time.Now().Add(how.Grace) // The copying must not use it up.
			}
		}

		switch onlyKeepersFor := time.Since(workLastSeen); {
		case len(work) > 0:
			workLastSeen = time.Now()
		case onlyKeepersFor > keeperExitTime+KillTime, onlyKeepersFor > idleServerTime && OnlyDraining(keepers):
			return s.alive, nil
		case onlyKeepersFor > keeperExitTime:
			s.send(syscall.SIGKILL, keepers...) // step 5
		}
		s.send(syscall.SIGCONT, keepers...) // a suspended keeper could record nothing

		if left := time.Until(graceEnds); !killing && left < pause {
			time.Sleep(max(left, shortestPause))
			pause = shortestPause
		} else {
			time.Sleep(pause)
		}
	}
}

// Kill takes step 4 once, for when there is no time for a grace period, and proves nothing. It freezes
// the processes that are known before it searches for the rest, so they stop at once however long
// the search takes. copyFrom is as Stop.Copy; without it, no keeper is waited for.
func (m Marks) Kill(known []Process, copyFrom func([]Process)) {
	s := stopper{list: m.newScan().list, marks: m, copy: copyFrom, copiedForKill: copyFrom == nil, alive: known, spared: selfAndAncestors()}
	work, _ := s.targets()
	s.send(syscall.SIGSTOP, work...)
	_ = s.freezeAndKill()
	s.send(syscall.SIGKILL, work...) // even if the search has failed
	s.killCgroup()
}

// A stopper is the state of one stop.
type stopper struct {
	list  Lister
	marks Marks
	copy  func([]Process)
	// thaw is nil if the tree must not run again, whatever becomes of us.
	thaw *thaw
	// copiedForKill says that step 4 has had the connections copied. Nothing has run since.
	copiedForKill bool
	alive         []Process       // the latest listing
	asked         map[int]Process // those that have been asked to end, by pid
	spared        []int           // this process, its ancestors, and those that we may not signal
}

// askToEnd sends sig, unless that is 0, and CONT. It sends nothing while a process that was asked
// before still lives: a process that has appeared since may be its clean-up, which must be left to
// finish. For the same reason it takes a whole listing, and does not signal each process as found.
func (s *stopper) askToEnd(sig syscall.Signal, work []Process) {
	if len(work) == 0 || slices.ContainsFunc(work, func(p Process) bool { return p.is(s.asked[p.Pid]) }) {
		return
	}
	defer s.thaw.cancel()
	if sig != 0 {
		if frozen := s.copyConnections(); len(frozen) > 0 {
			work = frozen
		}
	}
	for _, p := range work {
		s.asked[p.Pid] = p
	}
	if sig != 0 {
		s.send(sig, work...)
	}
	// Children go first, so that no shell sees its job stopped.
	slices.SortFunc(work, func(a, b Process) int { return cmp.Or(cmp.Compare(b.Started, a.Started), b.Pid-a.Pid) })
	s.send(syscall.SIGCONT, work...)
}

// copyConnections has each keeper copy the tree's connections. It returns the processes that it has
// frozen for that, and leaves them so.
func (s *stopper) copyConnections() (frozen []Process) {
	if _, keepers := s.targets(); copiesConnections && (s.copy != nil || len(keepers) > 0) {
		frozen, _ = s.freeze(doNothing) // The next listing reports a failure.
		awaitFrozen(frozen)
		AskKeepersToCopy(s.alive)
	}
	if s.copy != nil {
		s.copy(s.alive)
	}
	return frozen
}

// freezeAndKill sends KILL only once the whole tree is frozen. A frozen process cannot fork, cannot
// react to the death of another, and remains the parent by which its unmarked children are found.
func (s *stopper) freezeAndKill() error {
	defer s.thaw.cancel()
	var frozenFirst []Process
	if !s.copiedForKill {
		s.copiedForKill, frozenFirst = true, s.copyConnections()
	}
	// If process 1 of the tree's own PID namespace is killed, the kernel kills all in it.
	frozen, err := s.freeze(func(init Process) { s.send(syscall.SIGKILL, init) })
	s.send(syscall.SIGKILL, append(frozen, frozenFirst...)...)
	return err
}

// freeze stops each process but the keepers the moment it is found, and searches until it finds no new one.
func (s *stopper) freeze(foundInit func(Process)) (_ []Process, err error) {
	// A process that we may not signal could keep the search going for ever.
	const mostSearches = 16
	frozen := map[int]Process{}
	for i, grew := 0, true; grew && err == nil && i < mostSearches; i++ {
		grew = false
		s.alive, err = s.list(s.alive, func(p Process) {
			switch {
			case slices.Contains(s.spared, p.Pid), p.is(frozen[p.Pid]):
			case p.init:
				foundInit(p)
			case p.keeper:
				p.setStopFlag()
			default:
				s.thaw.add(p)
				s.send(syscall.SIGSTOP, p)
				frozen[p.Pid], grew = p, true
			}
		})
	}
	return slices.Collect(maps.Values(frozen)), err
}

// killCgroup has the kernel kill every process in the tree's control group, if we may ask that and
// neither this process nor an ancestor is in it.
func (s *stopper) killCgroup() {
	if path := s.marks.cgroupKillFile(); path != "" {
		_ = os.WriteFile(path, []byte("1"), 0) // the next listing shows what it has done
	}
}

// targets splits the processes that we may signal into the keepers and the rest, their work.
func (s *stopper) targets() (work, keepers []Process) {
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

// send signals each process. One that we may not signal is spared from then on, so that the stop
// does not wait for it, unless killCgroup will reach it.
func (s *stopper) send(sig syscall.Signal, procs ...Process) {
	for _, p := range procs {
		if errors.Is(p.Signal(sig), syscall.EPERM) && (!s.marks.hasInCgroup(p.Pid) || s.marks.cgroupKillFile() == "") {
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
	s := stopper{spared: selfAndAncestors()}
	s.alive, _ = list(nil, doNothing)
	work, _ := s.targets()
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
