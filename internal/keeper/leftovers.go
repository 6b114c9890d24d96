package keeper

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// Leftovers says what becomes of the processes that a command leaves running, once they have had
// the time that Command.Linger gives them.
type Leftovers int

const (
	// AwaitAll waits for every one of them, as a bare hold does.
	AwaitAll Leftovers = iota
	// StopAll stops them, and waits until the tree is gone, as an attempt must.
	StopAll
	// KeepDaemons lets them outlive the keeper, as a lease does, unless the command was cut short.
	KeepDaemons
)

const (
	// patience is how long the command's own work goes on before the user hears of it, and how
	// long a detached process gets after that work has ended.
	patience = 5 * time.Second
	// longestPause is the most time between two looks at the leftovers. No event tells that
	// one has left its session, or has ended beside others that go on.
	longestPause = 200 * time.Millisecond

	lingering = "the command has exited, and left processes that are still at work"
)

// errWorkCutShort keeps the command's own exit with 0 from passing for a success.
var errWorkCutShort = errors.New("a signal ended what the command had left at work; check what that wrote")

// linger is the wait for what a command has left running. With a fixed Command.Linger, that is
// how long they all get. With ByKind it waits for the command's own work however long that takes,
// unless skipWork is set. If detached processes are to be stopped, it then gives them a little longer.
//
// It does not wait if the command died of a signal. Once somebody has asked for the end, it waits
// only for processes that are not about to be stopped, and only for the grace.
//
// It reports whether it ended because only known helpers were left.
func (s *supervisor) linger(skipWork bool) (onlyHelpers bool) {
	k, limit := s.k, s.k.settings.Linger
	if !s.tree.WasOutlived() || s.tree.Exit().Signaled {
		return false
	}
	defer s.forwardLateSignals()
	byKind, keepDaemons := limit == ByKind, s.plan.Leftovers == KeepDaemons
	began := time.Now()
	end := began.Add(limit)
	if byKind {
		end = began.Add(patience)
	}
	var wasAsked, announced, named bool
	for pause := time.Millisecond; limit != 0 && !s.tree.IsEmpty() && s.stopped == nil; pause = min(2*pause, longestPause) {
		var left childproc.Remains
		if byKind {
			if left = s.tree.Remains(); len(left.Work) == 0 && (keepDaemons || len(left.Detached) == 0) {
				return len(left.Detached) == 0
			}
		}
		asked := k.askedToEnd.Err() != nil
		if byKind && keepDaemons { // A signal that the command survived was not meant for its work.
			asked = s.leftoversAsked
		} else if !keepDaemons && proctree.StoppedFromOutside() {
			// Another process has asked for the end. Unless it goes on to stop the tree, we do.
			asked = asked || !proctree.OutsideStopGoesOn(s.tree.Empty())
		}
		switch {
		case wasAsked:
		case asked && keepDaemons:
			wasAsked, end = true, time.Now().Add(k.settings.Grace)
		case asked, byKind && skipWork:
			return false
		case len(left.Work) > 0:
			end = time.Now().Add(patience)
		}
		switch {
		case !time.Now().Before(end):
			return false
		case !announced && (!byKind || pause == longestPause):
			announced = true
			k.Waiting(lingering)
		case !named && len(left.Work) > 0 && time.Since(began) > patience:
			named = true
			k.Warn(fmt.Sprintf("the command has exited; waiting for what it left at work: %s; --linger limits this wait", proctree.Describe(left.Work)))
		}
		s.attendOnce(s.tree.Empty(), time.After(min(pause, time.Until(end))))
	}
	return false
}

// forwardLateSignals is for the end of a wait for leftovers. A terminal or a service manager
// signals them directly, so they may have died of a signal that has yet to reach us.
func (s *supervisor) forwardLateSignals() {
	s.k.flushSignals()
	for len(s.k.signals)+len(s.k.cancelled) > 0 {
		s.attendOnce(nil, nil)
	}
	// A stop by another process has a cause of its own.
	if s.k.settings.Linger == ByKind && s.leftoversSignalled && s.stopped == nil && !proctree.StoppedFromOutside() {
		s.stopped = errWorkCutShort
	}
}

// judgeLeftovers gives the leftovers their time under StopAll, and notes what became of them.
func (s *supervisor) judgeLeftovers(o *Outcome) {
	output := s.plan.Output
	leftWriter := output != "" && slices.ContainsFunc(s.tree.Leftovers(), func(p proctree.Process) bool { return p.IsWriting(output) })
	onlyHelpers := s.linger(false)
	if s.k.settings.Linger != ByKind {
		o.Leftovers = s.tree.Leftovers()
	} else if !onlyHelpers {
		left := s.tree.Remains()
		o.Leftovers = slices.Concat(left.Work, left.Detached)
		o.Unfinished = len(o.Leftovers) > 0
	}
	if s.stopped == nil && s.k.Overdue() { // no exit status shows that the leftovers were killed
		s.stopped = ErrOverdue
	}
	after := s.tree.Aftermath()
	o.LeftoverFailure = after.Failure
	o.OutputCut = leftWriter && (len(o.Leftovers) > 0 || after.Failure != 0 || after.Dismissed)
}

// endWork gives the leftovers their time under KeepDaemons, and stops those that may not stay.
func (s *supervisor) endWork() {
	k, byKind := s.k, s.k.settings.Linger == ByKind
	// A shell that dies of a signal leaves its foreground work behind, which is no daemon.
	// So does one that traps TERM and exits.
	cutShort := s.tree.Exit().Signaled
	if !cutShort && s.stopped == nil && !s.tree.IsEmpty() {
		if !k.gotTerm.Load() {
			k.flushSignals()
		}
		cutShort = k.gotTerm.Load()
	}
	if byKind {
		s.tree.SpareDaemons()
	}
	s.linger(cutShort)
	if byKind && s.leftoversAsked && (cutShort || k.Marks.Isolated || !s.tree.StopWork(k.settings.Grace)) {
		s.stop(nil)
	}
	switch {
	case s.stopped != nil:
	case cutShort:
		if daemons := s.tree.Remains().Detached; len(daemons) > 0 {
			k.Warn("the command was cut short, so what it had started is stopped too: " + proctree.Describe(daemons))
		}
		s.stop(nil)
	case k.Marks.Isolated && !s.tree.IsEmpty():
		// They would otherwise die with the keeper, with no grace and after the lease's release.
		if left := s.tree.Leftovers(); len(left) > 0 {
			k.Warn("stopped what the command left running, which cannot outlive its namespace: " + proctree.Describe(left))
		}
		s.stop(nil)
	}
}
