package rules

import (
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/wire"
)

// Snapshot encodes whatever can still matter.
func (s *State) Snapshot() string {
	w := make(wire.Writer, 0, 64*(1+s.held))
	grants := slices.DeleteFunc(slices.Clone(s.Grants), func(g *Grant) bool { return !g.Renewable(s.now) })
	w.Int(int64(len(grants)))
	for _, g := range grants {
		w.Int(int64(g.Token))
		w.Int(int64(g.Expires))
		g.encode(&w)
	}
	queue := slices.DeleteFunc(slices.Clone(s.queue), s.forgotten)
	w.Int(int64(len(queue)))
	for _, p := range queue {
		w.ID(p.ID)
		w.Int(int64(p.Until))
		p.encode(&w)
	}
	w.Int(int64(len(s.Intents)))
	for i := range s.Intents {
		s.Intents[i].encode(&w)
	}
	w.Int(int64(len(s.Broken)))
	for i := range s.Broken {
		s.Broken[i].encode(&w)
	}
	return string(w)
}

// Restore replaces the state with a snapshot.
func (s *State) Restore(snapshot string, now time.Duration) error {
	// The next segment is likely to have as many events. Readers may still hold these.
	*s = State{now: now, Events: slices.Grow([]Event(nil), len(s.Events))}
	if snapshot == "" {
		return nil
	}
	r := wire.NewReader(snapshot)
	grants := make([]Grant, r.Count())
	s.Grants = make([]*Grant, 0, len(grants)+1)
	for i := range grants {
		g := &grants[i]
		g.Token, g.Expires = Token(r.Int()), time.Duration(r.Int())
		g.decode(&r)
		s.add(g)
	}
	for range r.Count() {
		p := &Place{ID: r.ID(), Until: time.Duration(r.Int())}
		p.decode(&r)
		s.enqueue(p)
	}
	s.Intents = make([]Intent, r.Count())
	for i := range s.Intents {
		s.Intents[i].decode(&r)
	}
	s.Broken = make([]Breakage, r.Count())
	for i := range s.Broken {
		s.Broken[i].decode(&r)
	}
	return r.End()
}
