package rules

import (
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/wire"
)

// An EventKind says what happened to a lease. Its values are stored.
type EventKind byte

// The kinds of event.
const (
	Granted  EventKind = 'g'
	Wrote    EventKind = 'w'
	Released EventKind = 'r'
	Expired  EventKind = 'e'
	Died     EventKind = 'x'
	Broken   EventKind = 'b'
)

var eventNames = map[EventKind]string{Granted: "granted", Wrote: "wrote", Released: "released", Expired: "expired", Died: "died", Broken: "broken"}

func (k EventKind) String() string { return eventNames[k] }

// Ends reports whether the lease is over after such an event.
func (k EventKind) Ends() bool { return k != Granted && k != Wrote }

// GivenBack is the reason for breaking a lease that its claimant never received, because it could
// not stop an earlier holder's command. The text is stored, and is compared with what is stored.
const GivenBack = "its takeover from an earlier holder failed"

// An Event is something that a record did to a lease. Events are only for history; no rule depends
// on them.
type Event struct {
	Kind  EventKind
	Clock time.Duration
	Token Token
	// Claim is the lease's, and must not be changed. For a write, its only key is the file.
	*Claim
	// Breakage is set if the lease was broken.
	Breakage *Breakage
}

// Encode appends the event to w.
func (e *Event) Encode(w *wire.Writer) {
	w.Byte(byte(e.Kind))
	w.Int(int64(e.Clock))
	w.Int(int64(e.Token))
	e.encode(w)
	if e.Kind == Broken {
		e.Breakage.encode(w)
	}
}

// DecodeEvent reads what [Event.Encode] wrote.
func DecodeEvent(r *wire.Reader) Event {
	e := Event{Kind: EventKind(r.Byte()), Clock: time.Duration(r.Int()), Token: Token(r.Int()), Claim: new(Claim)}
	e.decode(r)
	if e.Kind == Broken {
		e.Breakage = new(Breakage)
		e.Breakage.decode(r)
	}
	if e.Kind.String() == "" {
		r.Fail()
	}
	return e
}

// Ending returns the event that ends g. dead says that its process is known to be dead at now. If
// the lease had run out before that was noticed, it counts as expired.
func (g *Grant) Ending(now time.Duration, dead bool) Event {
	if dead && g.Renewable(now) {
		return Event{Kind: Died, Clock: now, Token: g.Token, Claim: &g.Claim}
	}
	return Event{Kind: Expired, Clock: g.Expires, Token: g.Token, Claim: &g.Claim}
}

// Happened returns a copy of Events. restarted says that the segment lasted until its boot ended.
// Unreadable bytes in it are then no damage, but the unsynced records that a power cut has lost:
// in that boot, the next append after them would have started a new segment. So it was the restart
// that ended the leases.
func (s *State) Happened(restarted bool) []Event {
	events := slices.Clone(s.Events)
	if restarted {
		for i, e := range s.ifRestarted {
			events[i] = e
		}
	}
	return events
}

// Dropped returns the events that end the leases which the next segment will not have. After a
// restart that is all of them, and otherwise those that can no longer be renewed.
func (s *State) Dropped(restarted bool) (events []Event) {
	for _, g := range s.Grants {
		if restarted || !g.Renewable(s.now) {
			events = append(events, g.Ending(s.now, restarted))
		}
	}
	return events
}

func (s *State) note(kind EventKind, g *Grant, broken *Breakage) {
	s.Events = append(s.Events, Event{kind, s.now, g.Token, &g.Claim, broken})
}

// evict removes a lease that has expired.
func (s *State) evict(g *Grant) {
	s.Events = append(s.Events, g.Ending(s.now, false))
	s.remove(g)
}

// endAll removes the leases that doomed picks. dead says that their processes have died; otherwise
// their time is up.
func (s *State) endAll(dead bool, doomed func(*Grant) bool) {
	s.Grants = slices.DeleteFunc(s.Grants, func(g *Grant) bool {
		if !doomed(g) {
			return false
		}
		s.Events = append(s.Events, g.Ending(s.now, dead))
		s.forget(g)
		return true
	})
}

// Landed returns the record that tells history of a finished write. It is stored as an OpLeave with
// the intent's id, which matches no place in the queue.
func Landed(temp Temp) *Op { return &Op{Kind: OpLeave, ID: temp.ID} }

// noteWrite adds the event for a record from [Landed]. It does nothing for any other id.
func (s *State) noteWrite(id uint64) {
	i := s.IntentIndex(id)
	if i < 0 {
		return
	}
	in := &s.Intents[i]
	var writer Claim
	if g := s.Find(in.Token); g != nil {
		writer = g.Claim
	} else if i := slices.IndexFunc(s.Events, func(e Event) bool { return e.Token == in.Token }); i >= 0 {
		writer = *s.Events[i].Claim
	}
	writer.Keys = []Key{in.Target}
	s.Events = append(s.Events, Event{Kind: Wrote, Clock: s.now, Token: in.Token, Claim: &writer})
}
