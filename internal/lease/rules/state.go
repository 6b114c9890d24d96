// Package rules decides who gets a lease. It is a state machine that applies the records of a log
// in order: claims, renewals, releases and so on. It reads no clock and no file, so every process
// that replays the same records reaches the same state. It also gives locks and paths their
// canonical names, and says which of them overlap. docs/formats.md describes the records.
package rules

import (
	"cmp"
	"slices"
	"time"
)

// MaxHeld is the most resources that one store's leases may hold.
const MaxHeld = 10000

// State is the result of applying the records so far.
type State struct {
	now     time.Duration // of the latest record
	table                 // the leases; all can be held at once, though some may have expired
	queue   []*Place      // earliest first
	Intents []Intent      // writes in flight, which stay listed after their leases end
	Broken  []Breakage    // the last few
	// Events are what has happened to leases since the snapshot.
	Events []Event
	// ifRestarted has the events that take the place of some of those after a restart, by position.
	ifRestarted map[int]Event
	places      map[uint64]*Place // the queue, by id
}

// Tokens hands out increasing tokens. Take reports false once it has none left.
type Tokens interface{ Take() (int64, bool) }

// A Grant is a lease in the state.
type Grant struct {
	Claim
	Token   Token
	Expires time.Duration
}

// Live reports whether g has time left.
func (g *Grant) Live(now time.Duration) bool { return now < g.Expires }

// Renewable reports whether g can still be renewed. A tied lease can even after it has expired: had
// a rival been granted one of its resources, that grant would have removed it from the state.
func (g *Grant) Renewable(now time.Duration) bool { return g.Tied || g.Live(now) }

// An Outcome says whether a record was accepted, and if not, why.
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

// A Result is what a record did.
type Result struct {
	Outcome Outcome
	// Token is that of a new grant.
	Token Token
	// A renewal moved its lease's expiry From one time To another.
	From, To time.Duration
}

// Judge returns the outcome that a claim would have, and changes nothing. placeID is the claim's
// place in the queue, or 0.
func (s *State) Judge(c *Claim, placeID uint64, now time.Duration) Outcome {
	if len(OnlyLive(s.underOtherStorePaths(&c.Scope), now)) > 0 {
		return OtherStorePath
	}
	if s.blocked(&c.Scope, now) || len(s.Queue(now).YieldsTo(&c.Scope, placeID)) > 0 {
		return Held
	}
	if total := len(c.Keys); total+s.held > MaxHeld {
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

// Blockers returns the leases that caused Judge to give a claim the outcome o.
func (s *State) Blockers(o Outcome, c *Claim, now time.Duration) []*Grant {
	switch o {
	case OtherStorePath:
		return OnlyLive(s.underOtherStorePaths(&c.Scope), now)
	case Full:
		return OnlyLive(slices.Clone(s.Grants), now)
	}
	if !s.blocked(&c.Scope, now) {
		return nil
	}
	return slices.DeleteFunc(OnlyLive(s.Overlapping(c.Keys), now), func(g *Grant) bool { return c.tolerates(&g.Mode) })
}

// OnlyLive drops from grants those that have expired.
func OnlyLive(grants []*Grant, now time.Duration) []*Grant {
	return slices.DeleteFunc(grants, func(g *Grant) bool { return !g.Live(now) })
}

// Apply applies one record, and returns what it did.
func (s *State) Apply(payload []byte, now time.Duration, tokens Tokens) (Result, error) {
	var o Op
	if err := o.decode(string(payload)); err != nil {
		return Result{}, err
	}
	s.now = now
	ok := true
	switch o.Kind {
	case OpClaim:
		return s.claim(&o.Claim, o.ID, tokens), nil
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
		return Result{Outcome: Refused}, nil
	}
	return Result{}, nil
}

func (s *State) claim(c *Claim, placeID uint64, tokens Tokens) Result {
	if o := s.Judge(c, placeID, s.now); o != Accepted {
		if o == Held && placeID != 0 {
			s.join(c, placeID)
		}
		return Result{Outcome: o}
	}
	token, ok := tokens.Take()
	if !ok {
		return Result{Outcome: OutOfTokens}
	}
	granted := &Grant{Claim: *c, Token: Token(token), Expires: s.now + c.TTL}
	overlapping := s.Overlapping(c.Keys)
	if c.Slots > 0 {
		granted.Slot, _ = s.freeSlot(&c.Scope, s.now)
		granted.Disputed = slices.ContainsFunc(overlapping, func(g *Grant) bool { return g.Renewable(s.now) && g.Slots > 0 && g.Slots != c.Slots })
	}
	// Remove the expired leases that this one replaces, or a tied one could be renewed beside it.
	for _, g := range s.underOtherStorePaths(&c.Scope) {
		s.evict(g)
	}
	for _, g := range overlapping {
		if !g.Live(s.now) && granted.Displaces(g.Scope) {
			s.evict(g)
		}
	}
	if s.held+len(c.Keys) > MaxHeld {
		s.endAll(false, func(g *Grant) bool { return !g.Live(s.now) })
	}
	s.leave(placeID)
	s.add(granted)
	s.note(Granted, granted, nil)
	return Result{Token: Token(token)}
}

// IntentIndex returns the position in Intents of the write with that id, or -1.
func (s *State) IntentIndex(id uint64) int {
	return slices.IndexFunc(s.Intents, func(in Intent) bool { return in.Temp.ID == id })
}

// Fences reports whether a write in flight must be called off before g's holder is told that g is
// current. That is so if the write may be to one of g's files, unless it is under g itself, or
// under a live lease that is newer than g or that g reenters.
func (s *State) Fences(g *Grant, in *Intent, now time.Duration) bool {
	if writer := s.Find(in.Token); in.Token == g.Token || writer != nil && writer.Live(now) && (in.Token > g.Token || g.tolerates(&writer.Mode)) {
		return false
	}
	return g.Conflicts(in.scope())
}

// CanRenew reports whether a record could still renew token's lease. That stays true after the
// lease has expired, until the log has a record with a later time. The reason is that a renewer may
// have read its clock before the expiry, and not yet have appended its record.
func (s *State) CanRenew(token Token) bool {
	g := s.Find(token)
	return g != nil && g.Renewable(s.now)
}

func (s *State) renew(token Token, ttl time.Duration) Result {
	if !s.CanRenew(token) {
		return Result{Outcome: Refused}
	}
	g := s.Find(token)
	from := g.Expires
	g.TTL = cmp.Or(ttl, g.TTL)
	g.Expires = s.now + g.TTL
	return Result{From: from, To: g.Expires}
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
		if s.ifRestarted == nil {
			s.ifRestarted = map[int]Event{}
		}
		s.ifRestarted[len(s.Events)] = g.Ending(s.now, true)
		s.note(Broken, g, &Breakage{Token: g.Token, Why: "the log was damaged"})
	}
	s.table = table{}
}

// Of builds a state from leases, oldest first, and a queue, earliest first. It is for a back end
// that keeps no log, which calls [State.Judge] and then stores the grant itself.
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
func (s *State) SlotFor(c *Scope) int {
	if c.Slots == 0 {
		return 0
	}
	slot, _ := s.freeSlot(c, s.now)
	return slot
}
