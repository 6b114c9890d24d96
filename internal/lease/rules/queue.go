package rules

import (
	"iter"
	"slices"
	"time"
)

const (
	// PlaceLife bounds the delay that a frozen waiter causes.
	PlaceLife = 900 * time.Millisecond
	// placeMemory is how long a lapsed place can be taken up again. It holds nobody up meanwhile.
	placeMemory = 10 * time.Second
	// maxPlaces bounds the queue. Further waiters go without a place until one is free.
	maxPlaces = 1000
)

// A Place is a waiter's position in the queue. Its id names the waiter's waker.
type Place struct {
	Ask
	ID    uint64
	Until time.Duration
}

// Active reports whether the place counts. One that has lapsed keeps only its rank.
func (p *Place) Active(now time.Duration) bool { return now < p.Until }

func (p *Place) forgotten(now time.Duration) bool { return !p.Active(now - placeMemory) }

// Place returns the place with that id, or nil.
func (s *State) Place(id uint64) *Place { return s.places[id] }

// Places returns the whole queue, with the places that have lapsed.
func (s *State) Places() []*Place { return slices.Clone(s.queue) }

func (s *State) join(a *Ask, id uint64) {
	if p := s.Place(id); p != nil {
		p.Ask, p.Until = *a, s.now+PlaceLife
		return
	}
	s.queue = slices.DeleteFunc(s.queue, func(p *Place) bool {
		if p.forgotten(s.now) {
			delete(s.places, p.ID)
		}
		return p.forgotten(s.now)
	})
	if len(s.queue) < maxPlaces {
		s.enqueue(&Place{*a, id, s.now + PlaceLife})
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

// Ranked is Ahead with the lapsed places that can still be taken up again.
func (s *State) Ranked(now time.Duration, id uint64) iter.Seq[*Place] {
	return s.Queue(now).WithLapsed(placeMemory, nil).ahead(id)
}

// Depth counts Ranked, and those of them that want one of a's resources.
func (s *State) Depth(a *Scope, now time.Duration, id uint64) (ahead, overlapping int) {
	for p := range s.Ranked(now, id) {
		ahead++
		if p.Overlaps(a.Keys...) {
			overlapping++
		}
	}
	return ahead, overlapping
}

// NextInLine yields those of Ahead whose turn has come. As long as any resource that a waiter wants
// is held, it keeps no exclusive claim from the others. So no waiter holds one thing while it waits
// for another, and waiters cannot deadlock.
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

// staysBehind reports whether a, a claim that is shared or for a slot, must wait for an
// earlier waiter even if that one's turn has not come. Such claims can overlap without
// end, and would starve it. A waiter that is itself waiting for a lease which a
// reenters is passed, or the two would wait for each other.
func (s *State) staysBehind(a *Scope, p *Place, now time.Duration) bool {
	if !p.contends(a) {
		return false
	}
	return a.Holder == "" || !slices.ContainsFunc(s.Behind(Held, &p.Ask, now), func(g *Grant) bool { return a.reenters(&g.Mode) })
}

// YieldsTo returns the waiters ahead of the place with that id that a claim has to wait for.
func (q Queue) YieldsTo(a *Scope, id uint64) (places []*Place) {
	if len(q.s.queue) == 0 {
		return nil
	}
	if a.exclusive() {
		for p := range q.NextInLine(id) {
			if p.contends(a) {
				places = append(places, p)
			}
		}
		return places
	}
	for p := range q.ahead(id) {
		if q.s.staysBehind(a, p, q.now) {
			places = append(places, p)
		}
	}
	return places
}

// Rivals returns those of Ranked that compete with a.
func (s *State) Rivals(a *Scope, now time.Duration, id uint64) (places []*Place) {
	for p := range s.Ranked(now, id) {
		if p.contends(a) {
			places = append(places, p)
		}
	}
	return places
}

// HasQueue reports whether there is any place.
func (s *State) HasQueue() bool { return len(s.queue) > 0 }

// QueueIsFull reports whether there may be waiters without a place.
func (s *State) QueueIsFull() bool { return len(s.queue) >= maxPlaces }

// NeedsPlace reports whether a claim that is held would gain or correct a place.
func (s *State) NeedsPlace(a *Ask, id uint64, now time.Duration) bool {
	if p := s.Place(id); p != nil {
		return !slices.Equal(p.Keys, a.Keys)
	}
	return len(s.queue) < maxPlaces || slices.ContainsFunc(s.queue, func(p *Place) bool { return p.forgotten(now) })
}
