package rules

import (
	"iter"
	"slices"
	"time"
)

const (
	// PlaceLife is how long a place in the queue stays active unless its waiter refreshes it. It
	// bounds the delay that a frozen waiter causes.
	PlaceLife = 900 * time.Millisecond
	// placeMemory is how long a waiter can take up its place again after that has lapsed. The place
	// delays nobody meanwhile.
	placeMemory = 10 * time.Second
	// maxPlaces bounds the queue. Further waiters go without a place until one is free.
	maxPlaces = 1000
)

// A Place is a waiter's position in the queue. Others use its ID to wake the waiter.
type Place struct {
	Claim
	ID    uint64
	Until time.Duration
}

// Active reports whether others must still wait behind the place. Once it has lapsed, it keeps its
// position, but others pass it.
func (p *Place) Active(now time.Duration) bool { return now < p.Until }

func (p *Place) forgotten(now time.Duration) bool { return !p.Active(now - placeMemory) }

// Place returns the place with that id, or nil.
func (s *State) Place(id uint64) *Place { return s.places[id] }

// Places returns the whole queue, with the places that have lapsed.
func (s *State) Places() []*Place { return slices.Clone(s.queue) }

func (s *State) join(c *Claim, id uint64) {
	if p := s.Place(id); p != nil {
		p.Claim, p.Until = *c, s.now+PlaceLife
		return
	}
	s.queue = slices.DeleteFunc(s.queue, func(p *Place) bool {
		if p.forgotten(s.now) {
			delete(s.places, p.ID)
		}
		return p.forgotten(s.now)
	})
	if len(s.queue) < maxPlaces {
		s.enqueue(&Place{*c, id, s.now + PlaceLife})
	}
}

func (s *State) enqueue(p *Place) {
	if s.places == nil {
		s.places = map[uint64]*Place{}
	}
	s.queue, s.places[p.ID] = append(s.queue, p), p
}

func (s *State) stay(id uint64) bool {
	p := s.Place(id)
	if p != nil {
		p.Until = s.now + PlaceLife
	}
	return p != nil
}

func (s *State) leave(id uint64) {
	if p := s.Place(id); p != nil {
		delete(s.places, id)
		i := slices.Index(s.queue, p)
		s.queue = slices.Delete(s.queue, i, i+1)
	}
}

// A Queue answers questions about the waiters at one time.
type Queue struct {
	s          *State
	now, grace time.Duration
	skip       map[uint64]bool
}

// Queue returns the places that are active at now. The rules count only those.
func (s *State) Queue(now time.Duration) Queue { return Queue{s: s, now: now} }

// WithLapsed returns a Queue that also counts the places which lapsed less than grace ago, but
// none whose id is in skip.
func (q Queue) WithLapsed(grace time.Duration, skip map[uint64]bool) Queue {
	q.grace, q.skip = grace, skip
	return q
}

// ahead yields the places before the one with that id, or all if there is none.
func (q Queue) ahead(id uint64) iter.Seq[*Place] {
	return func(yield func(*Place) bool) {
		for _, p := range q.s.queue {
			if p.ID == id || p.Active(q.now-q.grace) && !q.skip[p.ID] && !yield(p) {
				return
			}
		}
	}
}

// Waiting yields the places before the one with that id, or all if there is none. It includes the
// lapsed places that can still be taken up again.
func (s *State) Waiting(now time.Duration, id uint64) iter.Seq[*Place] {
	return s.Queue(now).WithLapsed(placeMemory, nil).ahead(id)
}

// Depth counts the places that [State.Waiting] yields, and those of them that want one of c's
// resources.
func (s *State) Depth(c *Scope, now time.Duration, id uint64) (ahead, overlapping int) {
	for p := range s.Waiting(now, id) {
		ahead++
		if p.Overlaps(c.Keys...) {
			overlapping++
		}
	}
	return ahead, overlapping
}

// NextInLine yields the waiters before the place with that id whose turn has come, which means that
// all they want is free. A waiter that still lacks one resource keeps no exclusive claim from the
// rest. So no waiter holds one thing while it waits for another, and waiters cannot deadlock.
func (q Queue) NextInLine(id uint64) iter.Seq[*Place] {
	s, now := q.s, q.now
	return func(yield func(*Place) bool) {
		var chosen, earlier group
		for p := range q.ahead(id) {
			waits := slices.ContainsFunc(chosen.against(&p.Mode), func(rival *Place) bool { return rival.contends(&p.Scope) }) ||
				!p.exclusive() && slices.ContainsFunc(earlier.against(&p.Mode), func(rival *Place) bool { return s.staysBehind(&p.Scope, rival, now) }) ||
				s.blocked(&p.Scope, now)
			earlier.add(p)
			if waits {
				continue
			}
			chosen.add(p)
			if !yield(p) {
				return
			}
		}
	}
}

// A group is a list of places, with the unshared ones also listed apart. A shared claim need only
// be compared with those, which keeps a long queue of readers cheap.
type group struct{ all, unshared []*Place }

func (g *group) add(p *Place) {
	g.all = append(g.all, p)
	if !p.Shared {
		g.unshared = append(g.unshared, p)
	}
}

func (g *group) against(m *Mode) []*Place {
	if m.Shared {
		return g.unshared
	}
	return g.all
}

// staysBehind reports whether c, a claim that is shared or for a slot, must wait for the earlier
// waiter p even if p's turn has not come. Otherwise a stream of such claims could overlap for ever,
// and starve p. The exception is a waiter that is waiting for a lease which c reenters, since the
// two would then wait for each other.
func (s *State) staysBehind(c *Scope, p *Place, now time.Duration) bool {
	if !p.contends(c) {
		return false
	}
	return c.Holder == "" || !slices.ContainsFunc(s.Blockers(Held, &p.Claim, now), func(g *Grant) bool { return c.reenters(&g.Mode) })
}

// YieldsTo returns the waiters ahead of the place with that id that a claim has to wait for.
func (q Queue) YieldsTo(c *Scope, id uint64) (places []*Place) {
	if len(q.s.queue) == 0 {
		return nil
	}
	if c.exclusive() {
		for p := range q.NextInLine(id) {
			if p.contends(c) {
				places = append(places, p)
			}
		}
		return places
	}
	for p := range q.ahead(id) {
		if q.s.staysBehind(c, p, q.now) {
			places = append(places, p)
		}
	}
	return places
}

// Rivals returns the places from [State.Waiting] that compete with c.
func (s *State) Rivals(c *Scope, now time.Duration, id uint64) (places []*Place) {
	for p := range s.Waiting(now, id) {
		if p.contends(c) {
			places = append(places, p)
		}
	}
	return places
}

// HasQueue reports whether there is any place.
func (s *State) HasQueue() bool { return len(s.queue) > 0 }

// QueueIsFull reports whether the queue is at its limit, so that there may be waiters without a
// place.
func (s *State) QueueIsFull() bool { return len(s.queue) >= maxPlaces }

// NeedsPlace reports whether it is worth appending a claim that will be refused, because it would
// get a place in the queue, or change the resources of the place that it has.
func (s *State) NeedsPlace(c *Claim, id uint64, now time.Duration) bool {
	if p := s.Place(id); p != nil {
		return !slices.Equal(p.Keys, c.Keys)
	}
	return len(s.queue) < maxPlaces || slices.ContainsFunc(s.queue, func(p *Place) bool { return p.forgotten(now) })
}
