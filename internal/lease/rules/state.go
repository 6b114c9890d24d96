// Package rules holds every rule of leases, as a state machine that applies the records of a log in
// order. It reads no clock and no file, so all processes agree on what each record did.
// docs/formats.md describes the records.
package rules

import (
	"cmp"
	"slices"
	"time"
)

// MaxHeld is the most resources that one store's leases may hold.
const MaxHeld = 10000

// State is what the records so far add up to.
type State struct {
	now     time.Duration // of the latest record
	table                 // the leases; all can be held at once, though some may have expired
	queue   []*Place      // earliest first
	Intents []Intent      // writes in flight, which stay listed after their leases end
	Broken  []Breakage    // the last few
	// Events are what has happened to leases since the snapshot.
	Events []Event
	places map[uint64]*Place // the queue, by id
}

// Tokens hands out rising tokens, until it has none left.
type Tokens interface{ Take() (int64, bool) }

// A Grant is a lease in the state.
type Grant struct {
	Ask
	Token   Token
	Expires time.Duration
}

// Live reports whether g has time left.
func (g *Grant) Live(now time.Duration) bool { return now < g.Expires }

// Renewable reports whether g can still be renewed. A tied lease can even after it has expired: had
// a rival been granted one of its resources, that grant would have removed it from the state.
func (g *Grant) Renewable(now time.Duration) bool { return g.Tied || g.Live(now) }

// An Outcome is what became of a record.
type Outcome byte

// The outcomes.
const (
	Accepted       Outcome = iota
	Refused                // no such lease or place, or no authority
	Held                   // by leases or by the queue
	OtherStorePath         // file leases are held under other names for the same files
	Full                   // the store holds too many resources
	OutOfTokens            // try again after a rotation
)

// A Verdict is what a record did.
type Verdict struct {
	Outcome Outcome
	// Token is that of a new grant.
	Token Token
	// A renewal moved its lease's expiry From one time To another.
	From, To time.Duration
}

// Judge decides a claim, and changes nothing. placeID is its place in the queue, or 0.
func (s *State) Judge(a *Ask, placeID uint64, now time.Duration) Outcome {
	if len(LiveAmong(s.underOtherStorePaths(&a.Scope), now)) > 0 {
		return OtherStorePath
	}
	if s.blocked(&a.Scope, now) || len(s.Queue(now).YieldsTo(&a.Scope, placeID)) > 0 {
		return Held
	}
	if total := len(a.Keys); total+s.held > MaxHeld {
		for _, g := range s.Grants {
			if g.Live(now) {
				total += len(g.Keys)
			}
		}
		if total > MaxHeld {
			return Full
		}
	}
	return Accepted
}

// Behind returns the leases that caused Judge to give a claim the outcome o.
func (s *State) Behind(o Outcome, a *Ask, now time.Duration) []*Grant {
	switch o {
	case OtherStorePath:
		return LiveAmong(s.underOtherStorePaths(&a.Scope), now)
	case Full:
		return LiveAmong(slices.Clone(s.Grants), now)
	}
	if !s.blocked(&a.Scope, now) {
		return nil
	}
	return slices.DeleteFunc(LiveAmong(s.Overlapping(a.Keys), now), func(g *Grant) bool { return a.tolerates(&g.Mode) })
}

// LiveAmong drops from grants those that have expired.
func LiveAmong(grants []*Grant, now time.Duration) []*Grant {
	return slices.DeleteFunc(grants, func(g *Grant) bool { return !g.Live(now) })
}

// Apply applies one record, and returns what it did.
func (s *State) Apply(payload []byte, now time.Duration, tokens Tokens) (Verdict, error) {
	var o Op
	if err := o.decode(string(payload)); err != nil {
		return Verdict{}, err
	}
	s.now = now
	ok := true
	switch o.Kind {
	case OpClaim:
		return s.claim(&o.Ask, o.ID, tokens), nil
	case OpRenew:
		return s.renew(o.Token, o.TTL), nil
	case OpRelease:
		ok = s.end(o.Token, Released, nil)
	case OpEvict:
		g := s.Find(o.Token)
		ok = s.CanRenew(o.Token) && !g.Live(now)
		if ok {
			s.evict(g)
		}
	case OpBreak:
		const remembered = 16
		broken := o.Broken // a copy, or every Op would be allocated
		ok = s.end(broken.Token, Broken, &broken)
		if ok {
			s.Broken = append(s.Broken[max(0, len(s.Broken)-remembered+1):], o.Broken)
		}
	case OpDied:
		s.endAll(true, func(g *Grant) bool { return g.EndsWith(o.ID) })
	case OpStay:
		ok = s.stay(o.ID)
	case OpLeave:
		s.leave(o.ID)
		s.noteWrite(o.ID)
	case OpIntent:
		g := s.Find(o.Intent.Token)
		ok = g != nil && g.Live(now) && !g.Shared && g.Covers(o.Intent.Target, o.Intent.StorePathHash)
		if ok {
			s.Intents = append(s.Intents, o.Intent)
		}
	case OpDone:
		s.Intents = slices.DeleteFunc(s.Intents, func(in Intent) bool { return in.Temp.ID == o.ID })
	}
	if !ok {
		return Verdict{Outcome: Refused}, nil
	}
	return Verdict{}, nil
}

func (s *State) claim(a *Ask, placeID uint64, tokens Tokens) Verdict {
	if o := s.Judge(a, placeID, s.now); o != Accepted {
		if o == Held && placeID != 0 {
			s.join(a, placeID)
		}
		return Verdict{Outcome: o}
	}
	token, ok := tokens.Take()
	if !ok {
		return Verdict{Outcome: OutOfTokens}
	}
	granted := &Grant{Ask: *a, Token: Token(token), Expires: s.now + a.TTL}
	overlapping := s.Overlapping(a.Keys)
	if a.Slots > 0 {
		granted.Slot, _ = s.freeSlot(&a.Scope, s.now)
		granted.Disputed = slices.ContainsFunc(overlapping, func(g *Grant) bool { return g.Renewable(s.now) && g.Slots > 0 && g.Slots != a.Slots })
	}
	// Remove the expired leases that this one replaces, or a tied one could be renewed beside it.
	for _, g := range s.underOtherStorePaths(&a.Scope) {
		s.evict(g)
	}
	for _, g := range overlapping {
		if !g.Live(s.now) && granted.Displaces(g.Scope) {
			s.evict(g)
		}
	}
	if s.held+len(a.Keys) > MaxHeld {
		s.endAll(false, func(g *Grant) bool { return !g.Live(s.now) })
	}
	s.leave(placeID)
	s.add(granted)
	s.note(Granted, granted, nil)
	return Verdict{Token: Token(token)}
}

// IntentIndex returns the position in Intents of the write with that id, or -1.
func (s *State) IntentIndex(id uint64) int {
	return slices.IndexFunc(s.Intents, func(in Intent) bool { return in.Temp.ID == id })
}

// Fences reports whether a write must be called off before g's holder is told that g is current.
// Live leases of one holder that reenter each other do not fence each other's writes.
func (s *State) Fences(g *Grant, in *Intent, now time.Duration) bool {
	if writer := s.Find(in.Token); in.Token == g.Token || writer != nil && writer.Live(now) && (in.Token > g.Token || g.tolerates(&writer.Mode)) {
		return false
	}
	return g.Conflicts(in.scope())
}

// CanRenew reports whether a record could still renew token's lease. That is so past its
// expiry too, until some record bears a later time: a renewer may have read its clock
// in time, and not yet have appended.
func (s *State) CanRenew(token Token) bool {
	g := s.Find(token)
	return g != nil && g.Renewable(s.now)
}

func (s *State) renew(token Token, ttl time.Duration) Verdict {
	if !s.CanRenew(token) {
		return Verdict{Outcome: Refused}
	}
	g := s.Find(token)
	from := g.Expires
	g.TTL = cmp.Or(ttl, g.TTL)
	g.Expires = s.now + g.TTL
	return Verdict{From: from, To: g.Expires}
}

func (s *State) end(token Token, how EventKind, broken *Breakage) bool {
	if !s.CanRenew(token) {
		return false
	}
	g := s.Find(token)
	s.note(how, g, broken)
	s.remove(g)
	return true
}

// Damaged ends every lease, since a lost record may have ended any of them.
func (s *State) Damaged() {
	for _, g := range s.Grants {
		s.note(Broken, g, &Breakage{Token: g.Token, Why: "the log was damaged"})
	}
	s.table = table{}
}

// Of returns the state in which these leases are held, oldest first, and these places
// make up the queue, earliest first. It is for a back end that keeps no log: that one
// asks [State.Judge], and stores the grant itself.
func Of(grants []*Grant, places []*Place) *State {
	s := new(State)
	for _, g := range grants {
		s.add(g)
	}
	for _, p := range places {
		s.enqueue(p)
	}
	return s
}

// SlotFor returns the slot that a claim gets which [State.Judge] has accepted.
func (s *State) SlotFor(a *Scope) int {
	if a.Slots == 0 {
		return 0
	}
	slot, _ := s.freeSlot(a, s.now)
	return slot
}
