package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// TryAcquire implements [service.Backend].
func (s *Store) TryAcquire(_ context.Context, a rules.Ask) (service.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, holders, err := s.attempt(&a, nil)
	if errors.Is(err, service.ErrHeld) {
		err = s.refuse(&a, holders, s.state.Rivals(&a.Scope, s.now, 0), 0)
	}
	return l, err
}

// Acquire implements [service.Backend].
func (s *Store) Acquire(ctx context.Context, ask func() (rules.Ask, error)) (service.Lease, error) {
	var w wait
	defer s.endWait(&w)
	for first := true; ; first = false {
		a, err := ask()
		if err != nil {
			return service.Lease{}, err
		}
		l, pause, err := s.takeTurn(ctx, &a, &w)
		if pause == 0 {
			return l, err
		}
		if first {
			defer s.wakeWhenDone(ctx, &w)()
		}
		w.sleep(pause)
	}
}

// takeTurn returns Acquire's result, or else how long to pause.
func (s *Store) takeTurn(ctx context.Context, a *rules.Ask, w *wait) (service.Lease, time.Duration, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	over := ctx.Err()
	// Try once more when an idle waiter's deadline passes. It has not been watching for its
	// holder's death, and must not time out on a lock that is free.
	if w.id == 0 || over == nil || w.idle && errors.Is(over, context.DeadlineExceeded) {
		queue := w
		if over != nil && w.id == 0 {
			queue = nil
		}
		l, holders, err := s.attempt(a, queue)
		if !errors.Is(err, service.ErrHeld) {
			return l, 0, err
		}
		w.holders = holders
		if len(holders) == 0 {
			w.waiters = s.state.Rivals(&a.Scope, s.now, w.id)
		}
	}
	if over == nil {
		return service.Lease{}, s.pause(a, w), nil
	}
	// The wait is over, so work out whom to name in the refusal. The last look may be seconds old,
	// so look again. If nobody is in the way any more, name those from the last look.
	if s.refresh() == nil {
		if holders := s.state.Behind(rules.Held, a, s.now); len(holders) > 0 {
			w.holders = holders
		}
	}
	if len(w.holders) > 0 {
		w.waiters = s.state.Rivals(&a.Scope, s.now, w.id)
	}
	held := s.refuse(a, w.holders, w.waiters, w.id)
	held.Ended = over
	return service.Lease{}, 0, held
}

// attempt makes one claim. If that is held, it returns the holders and a bare
// ErrHeld, and keeps a place in the queue unless w is nil.
func (s *Store) attempt(a *rules.Ask, w *wait) (_ service.Lease, holders []*rules.Grant, err error) {
	if err := s.refresh(); err != nil {
		return service.Lease{}, nil, err
	}
	if a.StorePathHash, err = s.pathHashFor(a.Keys); err != nil {
		return service.Lease{}, nil, err
	}
	if processIsDead(a.Process) {
		return service.Lease{}, nil, fmt.Errorf("%w: the holder's process, %d, has ended", service.ErrInvalidInput, a.Process.PID)
	}
	if w == nil || w.id == 0 {
		s.dismissLapsed()
	}
	s.reapExpired(a)
	// Another round follows only a change in the log, such as a lost race, a death or a rotation. A
	// lapse is a lease that was granted, but ended before this process could hand it over.
	const maxLapses = 50
	for lapses := 0; lapses < maxLapses; {
		var id uint64
		if w != nil {
			id = w.id
		}
		o, err := s.judge(a, id)
		if err != nil {
			return service.Lease{}, nil, err
		}
		if o != rules.Accepted {
			holders = s.state.Behind(o, a, s.now)
			changed, err := s.reapDead(holders)
			if len(holders) == 0 {
				// One living waiter is reason enough to wait.
				ahead := s.state.Queue(s.now).YieldsTo(&a.Scope, id)
				changed, err = s.dismissDead(ahead[:min(1, len(ahead))])
			}
			if err != nil {
				return service.Lease{}, nil, err
			}
			if changed {
				continue
			}
			if o != rules.Held || w == nil {
				return service.Lease{}, holders, s.refusal(o, holders)
			}
			s.beginWait(w)
			id = w.id
			if !s.state.NeedsPlace(a, id, s.now) {
				return service.Lease{}, holders, cmp.Or(s.keepPlace(id), service.ErrHeld)
			}
		}
		// This record takes the lease if that is free by now, and otherwise a place.
		if a.Tied {
			if err := s.tie(); err != nil {
				return service.Lease{}, nil, err
			}
		}
		if o == rules.Accepted && lapses == 0 && s.wouldDisplace(a) {
			// As for a break, no restored copy of the log may bring the displaced lease back. The
			// rotation comes before the grant, so it uses up none of the TTL.
			s.log.Outdate()
		}
		l, outcome, err := s.claim(a, id)
		if err != nil || l.Left > 0 {
			return l, nil, err
		}
		if outcome == rules.Accepted {
			lapses++
		}
	}
	return service.Lease{}, nil, fmt.Errorf("%d leases in a row ended before they could be handed over; ask for a TTL longer than %v", maxLapses, a.TTL)
}

// wouldDisplace reports whether a grant may take the place of a lease that has expired.
func (s *Store) wouldDisplace(a *rules.Ask) bool {
	return slices.ContainsFunc(s.state.Overlapping(a.Keys), func(g *rules.Grant) bool { return !g.Live(s.now) && (!a.Shared || !g.Shared) })
}

// judge returns what the rules would make of a claim. It first reactivates the idle waiters that
// the claim would otherwise overtake, since the rules count only active places.
func (s *Store) judge(a *rules.Ask, id uint64) (rules.Outcome, error) {
	o := s.state.Judge(a, id, s.now)
	if o != rules.Accepted || !s.state.HasQueue() {
		return o, nil
	}
	if err := s.reactivateAhead(a, id); err != nil {
		return o, err
	}
	return s.state.Judge(a, id, s.now), nil
}

// claim appends a claim. It leaves no lease behind but one that it returns with time left.
func (s *Store) claim(a *rules.Ask, placeID uint64) (service.Lease, rules.Outcome, error) {
	var newest rules.Token
	if n := len(s.state.Grants); n > 0 {
		newest = s.state.Grants[n-1].Token
	}
	a.ClientID = s.clientID
	v, err := s.append(&rules.Op{Kind: rules.OpClaim, ID: placeID, Ask: *a})
	if err == nil && v.Outcome != rules.Accepted {
		return service.Lease{}, v.Outcome, nil
	}
	var l service.Lease
	if err == nil {
		l, err = s.confirm(v.Token)
	}
	if l.Left <= 0 {
		s.withdraw(newest)
	}
	return l, v.Outcome, err
}

// withdraw releases the lease that this Store was granted after a token, if there is one. It has to
// search, because an append can fail after its record took effect, and then the new token is not
// known. If the release fails too, the TTL ends the lease.
func (s *Store) withdraw(after rules.Token) {
	if s.refresh() != nil {
		return
	}
	i := slices.IndexFunc(s.state.Grants, func(g *rules.Grant) bool { return g.Token > after && g.ClientID == s.clientID })
	if i >= 0 {
		_, _ = s.append(&rules.Op{Kind: rules.OpRelease, Token: s.state.Grants[i].Token})
	}
}

// confirm returns a new lease, which has no time left if it ended before this process saw it.
func (s *Store) confirm(token rules.Token) (service.Lease, error) {
	g := s.state.Find(token)
	if g == nil || !g.Live(s.now) {
		return service.Lease{}, nil
	}
	if err := s.revokeOlder(g); err != nil {
		return service.Lease{}, err
	}
	s.retireIntents()
	if g := s.state.Find(token); g != nil {
		l := s.describe(g)
		l.Previous = s.previous(g)
		return l, nil
	}
	return service.Lease{}, nil
}

func (s *Store) refusal(o rules.Outcome, holders []*rules.Grant) error {
	switch o {
	case rules.OtherStorePath:
		store, err := s.key()
		if err != nil {
			return err
		}
		return fmt.Errorf("%s, who sees the store at a path other than %s, as from a container or before the tree was moved or copied, so its paths cannot be compared with these; mount the tree at one path everywhere, use named locks, or end lease %d",
			s.heldError(holders[:1], nil).Error(), store.Label, holders[0].Token)
	case rules.Full:
		return fmt.Errorf("the store would hold more than %d resources; release some, or claim a directory instead of its files", rules.MaxHeld)
	}
	return service.ErrHeld
}

// refuse says who is in a's way, and which of them are waiting for a's holder in turn.
// id is a's place in the queue, or 0.
func (s *Store) refuse(a *rules.Ask, holders []*rules.Grant, ahead []*rules.Place, id uint64) *service.HeldError {
	ahead = s.stillWaiting(ahead)
	e := s.heldError(holders, ahead)
	e.Holder, e.QueueFull = a.Holder, s.state.QueueIsFull()
	if id != 0 {
		behind := s.state.Rivals(&a.Scope, s.now, 0)[len(s.state.Rivals(&a.Scope, s.now, id)):]
		e.Behind = len(s.stillWaiting(slices.DeleteFunc(behind, func(p *rules.Place) bool { return p.ID == id })))
	}
	if a.Holder == "" {
		return e
	}
	var stuck []*rules.Place
	for p := range s.state.Ranked(s.now, 0) {
		inTheWay := slices.ContainsFunc(holders, func(g *rules.Grant) bool { return g.SameHolder(&p.Mode) }) || len(holders) == 0 && slices.Contains(ahead, p)
		if inTheWay && !p.SameHolder(&a.Mode) &&
			slices.ContainsFunc(s.state.Behind(rules.Held, &p.Ask, s.now), func(g *rules.Grant) bool { return g.SameHolder(&a.Mode) }) {
			stuck = append(stuck, p)
		}
	}
	e.WaitingForCaller = s.heldError(nil, s.stillWaiting(stuck)).Waiters
	return e
}
