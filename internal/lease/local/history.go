package local

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// History implements [service.Backend].
func (s *Store) History(filter service.Filter) func() ([]service.Event, error) {
	r := &historyReader{dir: historyIn(s.dir), filter: filter, offsets: map[int]int64{}, taken: map[string]int{}, reportedEarly: map[rules.Token]bool{}}
	return func() ([]service.Event, error) {
		open, unrecorded, err := s.recentEvents()
		if err != nil {
			return nil, err
		}
		return r.next(open, unrecorded)
	}
}

// recentEvents returns the open segment's events, and the deaths and expiries that no record shows
// yet. It writes nothing.
func (s *Store) recentEvents() (segmentEvents, []rules.Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(); err != nil {
		return segmentEvents{}, nil, err
	}
	dead, lifeOf := map[rules.Token]bool{}, s.holderProbe()
	for _, g := range s.state.Grants {
		dead[g.Token] = lifeOf(g) == presence.Dead
	}
	// Read the log again. A holder that was just found dead may have released its lease after the
	// first read, and must not be reported as having died with it.
	if err := s.refresh(); err != nil {
		return segmentEvents{}, nil, err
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
	open := s.openSegment(s.log.Rebooted())
	copyClaims(open.Events)
	copyClaims(unrecorded)
	return open, unrecorded, nil
}

// copyClaims makes events fit for use without s.mu. A renewal changes the claim that they point to.
func copyClaims(events []rules.Event) {
	claims := make([]rules.Claim, len(events))
	for i := range events {
		claims[i], events[i].Claim = *events[i].Claim, &claims[i]
	}
}

func (s *Store) openSegment(restarted bool) segmentEvents {
	last := s.log.LastUse()
	return segmentEvents{Name: last.Name, Boot: last.Boot, Started: s.started(last), Events: s.replayed.Happened(restarted)}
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

// keepHistory saves the open segment's events. The log calls it before it replaces that segment.
func (s *Store) keepHistory(restarted bool) {
	sealed := s.openSegment(restarted)
	sealed.Events = append(sealed.Events, s.replayed.Dropped(restarted)...)
	_ = historyIn(s.dir).keep(sealed) // no lease depends on it
}

// rememberedSegments is for how many segments a historyReader remembers which events it has
// returned, so that it can drop those that were saved twice.
const rememberedSegments = 4096

// A historyReader returns each event once, however many times it is called.
type historyReader struct {
	dir    historyDir
	filter service.Filter

	offsets  map[int]int64  // of the first unread byte, by file
	taken    map[string]int // how many events, by segment
	segments []string       // the keys of taken, oldest first
	// reportedEarly are the leases whose ends have been returned already, before the log recorded them.
	reportedEarly map[rules.Token]bool
}

// next returns the new events, oldest first. They come from the history's files, from the log's
// open segment, and from unrecorded, which has the ends of leases that the log does not show yet.
// The caller must read the log before it calls next. A segment is saved to the files before its
// successor starts, so in that order no event is missed.
func (r *historyReader) next(open segmentEvents, unrecorded []rules.Event) ([]service.Event, error) {
	unrecorded = slices.DeleteFunc(unrecorded, func(e rules.Event) bool { return r.reportedEarly[e.Token] })
	var t timeline
	if err := r.readFiles(&t); err != nil {
		return nil, fmt.Errorf("read the history: %w", err)
	}
	mask := masker()
	for _, e := range open.Events[r.advance(open.Name, 0, len(open.Events)):] {
		if r.wants(e) {
			t.add(open.Boot, mask(open.dated(e)))
		}
	}
	ended := map[rules.Token]bool{}
	for _, e := range t.events {
		if len(unrecorded) > 0 && e.Kind.Ends() {
			ended[e.Token] = true
		}
	}
	for _, e := range unrecorded {
		if !ended[e.Token] && r.filter.Picks(e.Scope) {
			r.reportedEarly[e.Token] = true
			t.add(open.Boot, mask(open.dated(e)))
		}
	}
	return t.sorted(), nil
}

func (r *historyReader) wants(e rules.Event) bool {
	if e.Kind.Ends() && r.reportedEarly[e.Token] {
		delete(r.reportedEarly, e.Token)
		return false
	}
	return r.filter.Picks(e.Scope)
}

// advance notes that the events of a segment from position first to first+count have been read. It
// returns how many of those had been read before.
func (r *historyReader) advance(segment string, first, count int) int {
	taken, known := r.taken[segment]
	if !known {
		r.segments = append(r.segments, segment)
	}
	if len(r.segments) > rememberedSegments {
		delete(r.taken, r.segments[0])
		r.segments = r.segments[1:]
	}
	r.taken[segment] = max(taken, first+count)
	return min(max(taken-first, 0), count)
}

func (r *historyReader) readFiles(t *timeline) error {
	numbers, _, err := r.dir.list()
	if err != nil && !isAbsent(err) {
		return err
	}
	maps.DeleteFunc(r.offsets, func(number int, _ int64) bool { return !slices.Contains(numbers, number) })
	for _, number := range numbers {
		data, err := readFrom(r.dir.path(number), r.offsets[number])
		if err != nil && !isAbsent(err) {
			return err
		}
		payloads, used := leaselog.Unframe(data)
		r.offsets[number] += int64(used)
		for _, payload := range payloads {
			b, ok := decodeBatch(payload)
			if !ok {
				continue
			}
			for _, e := range b.events[r.advance(b.segment, b.first, len(b.events)):] {
				if r.wants(e.Event) {
					t.add(b.boot, e)
				}
			}
		}
	}
	return nil
}

// A timeline sorts events by boot, and then by the boot clock. The log's own order would not do,
// because it records an expiry only when someone next claims the resource. Nor would dates, which
// can be set back.
type timeline struct {
	events []timedEvent
	boot   string
	boots  int
	latest time.Duration
}

type timedEvent struct {
	service.Event
	boot int
}

func (t *timeline) add(boot string, e service.Event) {
	// A new boot id shows a restart. Without boot ids, a clock that goes back does.
	if boot != t.boot || e.Kind != rules.Expired && e.Clock < t.latest {
		t.boot, t.boots, t.latest = boot, t.boots+1, 0
	}
	t.latest = max(t.latest, e.Clock)
	t.events = append(t.events, timedEvent{e, t.boots})
}

func (t *timeline) sorted() []service.Event {
	slices.SortStableFunc(t.events, func(a, b timedEvent) int { return cmp.Or(cmp.Compare(a.boot, b.boot), cmp.Compare(a.Clock, b.Clock)) })
	events := make([]service.Event, len(t.events))
	for i, e := range t.events {
		events[i] = e.Event
	}
	return events
}
