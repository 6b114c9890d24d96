package local

import (
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A waiter must refresh its place in the queue about three times a second, and every waiter reads
// what every other appends. In a long queue that would keep the processors busy. So a waiter that
// is far back goes idle: it sleeps for longer than its place stays active. The place keeps its
// position, and the waiter leaves a mark file so that others do not take it for frozen. They wake
// it when its turn comes, and refresh its place for it rather than overtake it. Package rules knows
// nothing of this.
const (
	// A waiter goes idle if nearFront others wait ahead of it for its resources, or if mostActive
	// wait ahead of it for anything.
	nearFront  = 16
	mostActive = 64
	// A sleep lasts sleepPerPlace for each waiter ahead, up to longestSleep.
	sleepPerPlace = 30 * time.Millisecond
	longestSleep  = 3 * time.Second
	// longestIdle is how long after its place has lapsed an idle waiter is taken to be frozen.
	longestIdle = 2 * longestSleep
)

// mayBeIdle reports whether a place's waiter could be idle. That is so if the place is about to
// lapse, which an active waiter would not allow, or if it lapsed only a short while ago.
func (s *Store) mayBeIdle(p *rules.Place) bool {
	return !p.Active(s.now+activeInterval) && p.Active(s.now-longestIdle)
}

// isWaiting reports whether a place is active, or its waiter is idle.
func (s *Store) isWaiting(p *rules.Place) bool {
	return p.Active(s.now) || s.mayBeIdle(p) && s.live.IsIdle(p.ID)
}

// queueWithIdle returns the queue with the recently lapsed places counted in, since their waiters
// may only be idle. It leaves out the places in passed.
func (s *Store) queueWithIdle(passed map[uint64]bool) rules.Queue {
	return s.state.Queue(s.now).WithLapsed(longestIdle, passed)
}

// reactivate refreshes an idle waiter's place for it, and wakes it. It removes the mark, so that if
// the waiter is in fact frozen, it delays others only until the place lapses again.
func (s *Store) reactivate(p *rules.Place) error {
	if !s.mayBeIdle(p) || !s.live.IsIdle(p.ID) {
		return nil
	}
	if _, err := s.append(&rules.Op{Kind: rules.OpStay, ID: p.ID}); err != nil {
		return err
	}
	s.live.ClearIdle(p.ID)
	_ = s.live.Wake(p.ID)
	return nil
}

// reactivateAhead reactivates an idle waiter that a claim would otherwise overtake, if there is
// one.
func (s *Store) reactivateAhead(c *rules.Claim, id uint64) error {
	passed := map[uint64]bool{}
	for {
		ahead := s.queueWithIdle(passed).YieldsTo(&c.Scope, id)
		if len(ahead) == 0 {
			return nil
		}
		for _, p := range ahead {
			if err := s.reactivate(p); err != nil {
				return err
			}
			if current := s.state.Place(p.ID); current != nil && current.Active(s.now) {
				return nil // one is reason enough to wait
			}
			passed[p.ID] = true
		}
	}
}

// wakeNext wakes the first few of the waiters whose turn has come. Each of them wakes more when it
// is served, and one that is missed finds out at its next look.
func (s *Store) wakeNext() {
	const mostPassed = 4
	passed := map[uint64]bool{}
	for again := true; again && len(passed) <= mostPassed; {
		again = false
		woken := 0
		for p := range s.queueWithIdle(passed).NextInLine(0) {
			if !s.isWaiting(p) || !s.wake(p.ID) {
				passed[p.ID], again = true, true
				continue
			}
			woken++
			if woken == nearFront {
				return
			}
		}
	}
}

// wake wakes a waiter, and reports false if it is known to be dead.
func (s *Store) wake(id uint64) bool {
	if w := s.waits[id]; w != nil {
		w.wake()
		return true
	}
	return s.live.Wake(id) == nil || !s.live.Abandoned(id)
}

// removeLapsedWaiters takes dead waiters whose places have lapsed out of the queue. They delay
// nobody, but their files would pile up. There can be many idle waiters, so it probes only a few of
// those.
func (s *Store) removeLapsedWaiters() {
	few := 4
	var probed []*rules.Place
	for _, p := range s.state.Places() {
		if p.Active(s.now) || s.mayBeIdle(p) && few == 0 {
			continue
		}
		if s.mayBeIdle(p) {
			few--
		}
		probed = append(probed, p)
	}
	_, _ = s.removeDeadWaiters(probed)
}
