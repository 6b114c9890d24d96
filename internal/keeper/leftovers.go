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
	// patience is how long leftovers in the command's session may work before the user is warned,
	// and how long detached leftovers get after those have ended.
	patience = 5 * time.Second
	// longestPause is the most time between two looks at the leftovers. They must be polled: no
	// event says that one has left its session, or that one has ended while others go on.
	longestPause = 200 * time.Millisecond

	lingering = "the command has exited, and left processes that are still at work"
)

// errWorkCutShort says that a signal may have killed leftovers, so the command's exit with 0 is no success.
var errWorkCutShort = errors.New("a signal ended what the command had left at work; check what that wrote")

// linger waits for the processes that the command has left running. A fixed Command.Linger is how long they
// all get. With ByKind it waits without limit for the command's own work (the leftovers still in its
// session), unless skipWork is set. Detached processes that are to be stopped then get a little longer.
//
// It does not wait if the command died of a signal. A request to end stops the wait at once, except
// under KeepDaemons, where the leftovers still get the grace.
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
			// Another process has begun a stop. If it gives up, end the wait and stop the tree ourselves.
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

// forwardLateSignals handles the signals still under way when a wait for leftovers ends. A terminal or
// a service manager signals leftovers directly, so they may have died of one that has yet to reach us.
func (s *supervisor) forwardLateSignals() {
	s.k.flushSignals()
	for len(s.k.signals)+len(s.k.cancelled) > 0 {
		s.attendOnce(nil, nil)
	}
	// A stop by another process is reported as Outcome.StoppedFromOutside instead.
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
	// A command that shares its wrapper's process group gets the signals of a terminal, or of whoever
	// kills that group. Only the wrapper can tell us of those. If it has died, a leftover that a
	// signal ended may have been cut short by one, rather than dismissed by the command.
	sharesGroup := !s.k.settings.Program.OwnGroup
	if after.Signalled && s.k.settings.Linger == ByKind && sharesGroup && !s.k.WrapperLives() {
		s.leftoversSignalled = true
	}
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
	if byKind && s.leftoversAsked && (cutShort || k.Marks.Isolated || !s.tree.StopWork(k.settings.Grace, k.copier())) {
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
		// Leftovers would otherwise die with the keeper, with no grace and after the lease's release.
		if left := s.tree.Leftovers(); len(left) > 0 {
			k.Warn("stopped what the command left running, which cannot outlive its namespace: " + proctree.Describe(left))
		}
		s.stop(nil)
	}
}
