package local

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/sys/filewatch"
)

const (
	// maxWakers bounds the waits of one Store that other processes can wake. Each costs
	// a descriptor and a thread, and Go ends a program that has too many threads.
	maxWakers = 64
	// activeInterval is the longest pause of a waiter that keeps its place active.
	activeInterval = rules.PlaceLife / 3
	// A wait begins with quickLooks pauses of quickInterval, since most waits are short.
	quickLooks    = 10
	quickInterval = 20 * time.Millisecond
)

// A wait is the state of one call of Acquire while it is in the queue.
type wait struct {
	id       uint64 // 0 until it has to wait
	waker    *presence.Waker
	timedOut bool          // nobody ended the last sleep, so the waker may be broken, and is not reused
	wakeUp   chan struct{} // for a wait with no waker; only this Store can use it
	quick    int           // quick looks that are left
	idle     bool          // it has marked itself idle
	// These were in the way at the last look.
	holders []*rules.Grant
	waiters []*rules.Place
	// watch, unless it is nil, is on the lock files of the clients in watched.
	watch   *filewatch.Watch
	watched []uint64
}

func (s *Store) beginWait(w *wait) {
	if w.id != 0 {
		return
	}
	_ = s.lockOwnFile() // without a lock file, a place outlasts its waiter by rules.PlaceLife at most
	w.waker, s.waker = s.waker, nil
	if w.waker == nil && s.wakers < maxWakers {
		w.waker, _ = s.live.NewWaker() // without one, the wait polls
	}
	if w.waker != nil {
		w.id = w.waker.ID
		s.wakers++
	} else {
		w.id, w.wakeUp = presence.NewID(), make(chan struct{}, 1)
	}
	s.waits[w.id], w.quick = w, quickLooks
}

// pause returns how long a wait may sleep before it reads the log again, unless it is woken.
func (s *Store) pause(c *rules.Claim, w *wait) time.Duration {
	if w.waker == nil {
		// These waits cannot be woken by other processes, so they poll. The more of them there are,
		// the less often each looks, or they would keep s.mu from one another and from the holder.
		return min(max(quickInterval, time.Duration(len(s.waits)-s.wakers)*time.Millisecond), activeInterval)
	}
	ahead, overlapping := s.state.Depth(&c.Scope, s.now, w.id)
	pause := activeInterval
	if (overlapping >= nearFront || ahead >= mostActive) && s.live.MarkIdle(w.id) == nil {
		w.idle, pause = true, min(time.Duration(ahead)*sleepPerPlace, longestSleep)
	} else {
		s.stopIdling(w)
		// A user may have only a few inotify instances, so only a waiter at the front watches its
		// holders. Whoever sees a death wakes the others.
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

func (s *Store) stopIdling(w *wait) {
	if w.idle {
		s.live.ClearIdle(w.id)
		w.idle = false
	}
}

// watchHolders asks for w to be woken if the holder of a tied lease in its way dies. It reports
// whether every such death since the last look will wake it. If not, w has to look again soon.
func (s *Store) watchHolders(w *wait) bool {
	var clients []uint64
	for _, g := range w.holders {
		if g.Tied && g.ClientID != s.clientID {
			clients = append(clients, g.ClientID)
		}
	}
	if len(clients) == 0 || w.watch != nil && !slices.ContainsFunc(clients, func(id uint64) bool { return !slices.Contains(w.watched, id) }) {
		return true
	}
	w.watch.Stop()
	w.watch, w.watched = s.live.Watch(clients, func() { s.wakeIfWaiting(w) }), clients
	return false // One of them may have died just before the watch began.
}

// untilLapse returns the time until a lease or a place in w's way runs out. No record announces
// that, so nobody would wake w.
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

// wake ends w's sleep. The caller must hold the Store's mutex, so that the waker is not closed
// meanwhile, and nobody else fills the channel.
func (w *wait) wake() {
	if w.waker != nil {
		w.waker.Wake()
	} else if len(w.wakeUp) == 0 {
		w.wakeUp <- struct{}{}
	}
}

// wakeWhenDone wakes w when ctx ends, unless the function that it returns is called first.
func (s *Store) wakeWhenDone(ctx context.Context, w *wait) (stop func() bool) {
	return context.AfterFunc(ctx, func() { s.wakeIfWaiting(w) })
}

// wakeIfWaiting is wake for a caller that lacks the mutex, and may come after the wait has ended.
func (s *Store) wakeIfWaiting(w *wait) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waits[w.id] == w {
		w.wake()
	}
}

func (w *wait) sleep(pause time.Duration) {
	if w.waker == nil {
		select {
		case <-w.wakeUp:
		case <-time.After(pause):
		}
		return
	}
	w.timedOut = !w.waker.Wait(pause)
	if !w.timedOut {
		// The kernel reports that a lock file was closed just before it drops the lock, so the next
		// probe may miss the death. Look once more soon after.
		w.quick = max(w.quick, 1)
	}
}

func (s *Store) endWait(w *wait) {
	if w.id == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.waits, w.id)
	s.stopIdling(w)
	var err error
	if s.state.Place(w.id) != nil {
		_, err = s.append(&rules.Op{Kind: rules.OpLeave, ID: w.id}) // otherwise the place lapses
	}
	if w.waker == nil {
		return
	}
	s.wakers--
	w.watch.Stop()
	if err != nil || w.timedOut || s.closed || s.waker != nil {
		w.waker.Close()
	} else {
		s.waker = w.waker
	}
}

// keepPlace refreshes a place once a third of its time has gone.
func (s *Store) keepPlace(id uint64) (err error) {
	if p := s.state.Place(id); p != nil && p.Until-s.now <= rules.PlaceLife-activeInterval {
		_, err = s.append(&rules.Op{Kind: rules.OpStay, ID: id})
	}
	return err
}

// stillWaiting drops from places those whose waiters are dead or frozen.
func (s *Store) stillWaiting(places []*rules.Place) []*rules.Place {
	return slices.DeleteFunc(places, func(p *rules.Place) bool { return !s.isWaiting(p) || s.life(p.ClientID) == presence.Dead })
}
