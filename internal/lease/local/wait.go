package local

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

const (
	// maxBells bounds the waits of one Store that other processes can wake. Each costs
	// a descriptor and a thread, and Go ends a program that has too many threads.
	maxBells = 64
	// awakeInterval is the longest pause of a waiter that keeps its place active.
	awakeInterval = rules.PlaceLife / 3
	// A wait begins with quickLooks pauses of quickInterval, since most waits are short.
	quickLooks    = 10
	quickInterval = 20 * time.Millisecond
)

// A wait is one call's stay in the queue.
type wait struct {
	id     uint64 // 0 until it has to wait
	bell   *presence.Bell
	unrung bool          // the bell may be out of others' reach
	nudge  chan struct{} // stands in for a bell, within this Store
	quick  int           // quick looks that are left
	asleep bool          // it has made its mark
	// These were in the way at the last look.
	holders []*rules.Grant
	waiters []*rules.Place
}

func (s *Store) beginWait(w *wait) {
	if w.id != 0 {
		return
	}
	_ = s.tie() // without a beacon, a place outlasts its waiter by rules.PlaceLife at most
	w.bell, s.bell = s.bell, nil
	if w.bell == nil && s.bells < maxBells {
		w.bell, _ = s.live.NewBell() // the wait can do without
	}
	if w.bell != nil {
		w.id = w.bell.ID
		s.bells++
	} else {
		w.id, w.nudge = presence.NewID(), make(chan struct{}, 1)
	}
	if s.waits == nil {
		s.waits = map[uint64]*wait{}
	}
	s.waits[w.id], w.quick = w, quickLooks
}

// pause returns how long a wait can do without a look at the log, unless it is woken.
func (s *Store) pause(a *rules.Ask, w *wait) time.Duration {
	if w.bell == nil {
		// A crowd that looked more often would keep s.mu from the holder, and from each other.
		return min(max(quickInterval, time.Duration(len(s.waits)-s.bells)*time.Millisecond), awakeInterval)
	}
	ahead, overlapping := s.state.Depth(&a.Scope, s.now, w.id)
	pause := awakeInterval
	if (overlapping >= nearFront || ahead >= mostAwake) && s.live.MarkAsleep(w.id) == nil {
		w.asleep, pause = true, min(time.Duration(ahead)*sleepPerPlace, longestSleep)
	} else {
		s.stayAwake(w)
		// Watches are scarce, and whoever sees a death rings the others.
		if w.quick == 0 && overlapping == 0 && ahead < nearFront && !s.watchHolders(w) {
			w.quick = 1
		}
		if w.quick > 0 {
			w.quick, pause = w.quick-1, quickInterval
		}
	}
	if overlapping < nearFront {
		pause = min(pause, s.untilLapse(w))
	}
	return pause
}

func (s *Store) stayAwake(w *wait) {
	if w.asleep {
		s.live.MarkAwake(w.id)
		w.asleep = false
	}
}

// watchHolders reports whether w's bell will ring for the death of a tied lease's
// holder at any time since the last look.
func (s *Store) watchHolders(w *wait) bool {
	var beacons []uint64
	for _, g := range w.holders {
		if g.Tied && g.Beacon != s.holder {
			beacons = append(beacons, g.Beacon)
		}
	}
	if len(beacons) == 0 {
		return true
	}
	works, added := w.bell.Watch(s.live, beacons)
	return works && !added
}

// untilLapse returns the time until a lease or a place in w's way runs out, which rings no bell.
func (s *Store) untilLapse(w *wait) time.Duration {
	soonest := longestSleep
	for _, g := range w.holders {
		soonest = min(soonest, g.Expires-s.now)
	}
	for _, p := range w.waiters {
		if len(w.holders) == 0 && p.Active(s.now) {
			soonest = min(soonest, p.Until-s.now)
		}
	}
	return max(soonest, time.Millisecond)
}

// wake needs the Store's mutex, which keeps the bell open and other senders out.
func (w *wait) wake() {
	if w.bell != nil {
		w.bell.Ring()
	} else if len(w.nudge) == 0 {
		w.nudge <- struct{}{}
	}
}

// wakeWhenDone wakes w when ctx ends, unless the function that it returns is called first.
func (s *Store) wakeWhenDone(ctx context.Context, w *wait) (stop func() bool) {
	return context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.waits[w.id] == w {
			w.wake()
		}
	})
}

func (w *wait) sleep(pause time.Duration) {
	if w.bell == nil {
		select {
		case <-w.nudge:
		case <-time.After(pause):
		}
		return
	}
	w.unrung = !w.bell.Wait(pause)
	if !w.unrung {
		w.quick = max(w.quick, 1) // a watch reports a death just before its lock is dropped
	}
}

func (s *Store) endWait(w *wait) {
	if w.id == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waits, w.id)
	s.stayAwake(w)
	var err error
	if s.state.Place(w.id) != nil {
		_, err = s.append(&rules.Op{Kind: rules.OpLeave, ID: w.id}) // otherwise the place lapses
	}
	if w.bell == nil {
		return
	}
	s.bells--
	w.bell.Unwatch()
	if err != nil || w.unrung || s.closed || s.bell != nil {
		w.bell.Close()
	} else {
		s.bell = w.bell
	}
}

// keepPlace refreshes a place that has used a third of its life.
func (s *Store) keepPlace(id uint64) (err error) {
	if p := s.state.Place(id); p != nil && p.Until-s.now <= rules.PlaceLife-awakeInterval {
		_, err = s.append(&rules.Op{Kind: rules.OpStay, ID: id})
	}
	return err
}

// stillWaiting drops from places those whose waiters are dead or frozen.
func (s *Store) stillWaiting(places []*rules.Place) []*rules.Place {
	return slices.DeleteFunc(places, func(p *rules.Place) bool { return !s.isWaiting(p) || s.waiterIsDead(p) })
}
