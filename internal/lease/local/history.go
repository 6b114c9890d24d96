package local

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/history"
	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

// History implements [backend.Backend].
func (s *Store) History(filter backend.Filter) backend.Cursor {
	return cursor{s, history.In(s.dir).NewReader(filter)}
}

type cursor struct {
	store  *Store
	reader *history.Reader
}

func (c cursor) Next(context.Context) ([]backend.Event, error) {
	open, unrecorded, err := c.store.recentEvents()
	if err != nil {
		return nil, err
	}
	return c.reader.Next(open, unrecorded)
}

// recentEvents returns the open segment's events, and the deaths and expiries that no record shows
// yet. It writes nothing.
func (s *Store) recentEvents() (history.Segment, []rules.Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(); err != nil {
		return history.Segment{}, nil, err
	}
	dead, known := map[rules.Token]bool{}, newLives()
	for _, g := range s.state.Grants {
		dead[g.Token] = s.lifeOf(g, known) == presence.Dead
	}
	// Read the log again. A holder that was just found dead may have released its lease after the
	// first read, and must not be reported as having died with it.
	if err := s.refresh(); err != nil {
		return history.Segment{}, nil, err
	}
	var unrecorded []rules.Event
	if s.log.Rebooted() {
		unrecorded = s.replayed.Dropped(true)
	}
	for _, g := range s.state.Grants {
		if dead[g.Token] || !g.Renewable(s.now) {
			unrecorded = append(unrecorded, g.Ending(s.now, dead[g.Token]))
		}
	}
	open := s.openSegment()
	open.Events = detached(open.Events)
	return open, detached(unrecorded), nil
}

// detached copies events for use without s.mu. A renewal changes the ask that they point to.
func detached(events []rules.Event) []rules.Event {
	copies, asks := slices.Clone(events), make([]rules.Ask, len(events))
	for i := range copies {
		asks[i] = *copies[i].Ask
		copies[i].Ask = &asks[i]
	}
	return copies
}

func (s *Store) openSegment() history.Segment {
	last := s.log.LastUse()
	return history.Segment{Name: last.Name, Boot: last.Boot, Started: s.started(last), Events: slices.Clip(s.replayed.Events)}
}

// started returns the date at which a segment's clock read zero.
func (s *Store) started(last leaselog.LastUse) time.Time {
	if s.log.Rebooted() {
		if note, err := s.bootChecker.describe(last); err == nil {
			return note.Started
		}
	}
	return time.Now().Round(0).Add(-s.bootChecker.clock.Now())
}

// keepHistory is called before the open segment is replaced.
func (s *Store) keepHistory(restarted bool) {
	sealed := s.openSegment()
	sealed.Events = append(sealed.Events, s.replayed.Dropped(restarted)...)
	_ = history.In(s.dir).Keep(sealed) // no lease depends on it
}

// previous returns how the lease before g ended, if it died, expired or was broken.
func (s *Store) previous(g *rules.Grant) *backend.Event {
	m := &s.replayed
	if m.unfinished == nil {
		m.unfinished, m.started = history.In(s.dir).Unfinished(), s.started(s.log.LastUse())
	}
	m.unfinished.CatchUp(history.Segment{Started: m.started, Events: m.Events})
	end := m.unfinished.Before(g, g.Keys)
	if end == nil || g.Holder == "" {
		return end
	}
	// A holder that reenters a resource was told when it first claimed it.
	earlier := rules.LiveAmong(s.state.Overlapping(g.Keys), s.now)
	return m.unfinished.Before(g, slices.DeleteFunc(slices.Clone(g.Keys), func(key resource.Key) bool {
		return slices.ContainsFunc(earlier, func(e *rules.Grant) bool {
			return e.Token < g.Token && g.Slots == 0 && e.SameHolder(&g.Mode) && e.Covers(key, g.StorePathHash)
		})
	}))
}
