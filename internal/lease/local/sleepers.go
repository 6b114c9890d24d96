package local

import (
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A place lapses in under a second, and every waiter reads what every other appends, so
// a long queue in which all kept their places would fill the processors. A waiter that
// is far back therefore sleeps for longer than its place lasts. The place keeps its
// rank, and a mark beside its bell tells it from that of a frozen waiter. It is rung when
// its turn comes, and roused by a claim that would overtake it. The fold knows nothing of this.
const (
	// A waiter sleeps if nearFront others wait ahead of it for its resources, or if
	// mostAwake wait ahead of it for anything.
	nearFront = 16
	mostAwake = 64
	// A sleep lasts sleepPerPlace for each waiter ahead, up to longestSleep.
	sleepPerPlace = 30 * time.Millisecond
	longestSleep  = 3 * time.Second
	// overslept is how long after its place has lapsed a sleeper is taken to be frozen.
	overslept = 2 * longestSleep
)

// mayBeAsleep reports whether a place is about to lapse, or has not long since. A waiter
// that is awake refreshes its place before that.
func (s *Store) mayBeAsleep(p *rules.Place) bool {
	return !p.Active(s.now+awakeInterval) && p.Active(s.now-overslept)
}

// isWaiting reports whether a place is active, or its waiter is asleep.
func (s *Store) isWaiting(p *rules.Place) bool {
	return p.Active(s.now) || s.mayBeAsleep(p) && s.live.IsAsleep(p.ID)
}

// line returns the queue as it would be if no place that a sleeper may have had lapsed.
// It leaves out the places in passed.
func (s *Store) line(passed map[uint64]bool) rules.Line {
	return s.state.Line(s.now, func(p *rules.Place) bool { return p.Active(s.now-overslept) && !passed[p.ID] })
}

// rouse refreshes a sleeper's place for it, and wakes it. Its mark goes, so that a
// sleeper which is frozen delays others for one life of a place and no more.
func (s *Store) rouse(p *rules.Place) error {
	if !s.mayBeAsleep(p) || !s.live.IsAsleep(p.ID) {
		return nil
	}
	if _, err := s.append(&rules.Op{Kind: rules.OpStay, ID: p.ID}); err != nil {
		return err
	}
	s.live.MarkAwake(p.ID)
	_ = s.live.Ring(p.ID)
	return nil
}

// rouseAhead makes the fold see the sleepers that a claim would otherwise overtake.
func (s *Store) rouseAhead(a *rules.Ask, id uint64) error {
	passed := map[uint64]bool{}
	for {
		ahead := s.line(passed).YieldsTo(&a.Scope, id)
		if len(ahead) == 0 {
			return nil
		}
		for _, p := range ahead {
			if err := s.rouse(p); err != nil {
				return err
			}
			if current := s.state.Place(p.ID); current != nil && current.Active(s.now) {
				return nil // one is reason enough to wait
			}
			passed[p.ID] = true
		}
	}
}

// wakeNext rings the first few of those whose turn has come. Each of them rings more
// when it is served, and one that is missed finds out at its next look.
func (s *Store) wakeNext() {
	const mostPassed = 4
	var passed map[uint64]bool
	for again := true; again && len(passed) <= mostPassed; {
		again = false
		rung := 0
		for p := range s.line(passed).NextInLine(0) {
			if !s.isWaiting(p) || !s.ring(p.ID) {
				if passed == nil {
					passed = map[uint64]bool{}
				}
				passed[p.ID], again = true, true
				continue
			}
			rung++
			if rung == nearFront {
				return
			}
		}
	}
}

// ring reports false if the waiter is known to be dead.
func (s *Store) ring(id uint64) bool {
	if w := s.waits[id]; w != nil {
		w.wake()
		return true
	}
	return s.live.Ring(id) == nil || !s.live.Abandoned(id)
}

// dismissLapsed clears away dead waiters whose places have lapsed. They delay nobody,
// but their files would pile up. Of those that may be asleep, it probes only a few.
func (s *Store) dismissLapsed() {
	few := 4
	var probed []*rules.Place
	for _, p := range s.state.Lapsed(s.now) {
		if s.mayBeAsleep(p) {
			if few == 0 {
				continue
			}
			few--
		}
		probed = append(probed, p)
	}
	_, _ = s.dismissDead(probed)
}
