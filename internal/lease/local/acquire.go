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
func (s *Store) TryAcquire(_ context.Context, c rules.Claim) (service.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, holders, err := s.tryClaim(&c, nil)
	if errors.Is(err, service.ErrHeld) {
		err = s.refuse(&c, holders, s.state.Rivals(&c.Scope, s.now, 0), 0)
	}
	return l, err
}

// Acquire implements [service.Backend].
func (s *Store) Acquire(ctx context.Context, resolved func() (rules.Claim, error)) (service.Lease, error) {
	var w wait
	defer s.endWait(&w)
	for first := true; ; first = false {
		c, err := resolved()
		if err != nil {
			return service.Lease{}, err
		}
		l, pause, err := s.takeTurn(ctx, &c, &w)
		if pause == 0 {
			return l, err
		}
		if first {
			defer s.wakeWhenDone(ctx, &w)()
		}
		w.sleep(pause)
	}
}

// takeTurn tries the claim once for a caller that is willing to wait. It returns Acquire's result,
// or else how long to sleep before the next try.
func (s *Store) takeTurn(ctx context.Context, c *rules.Claim, w *wait) (service.Lease, time.Duration, error) {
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
		l, holders, err := s.tryClaim(c, queue)
		if !errors.Is(err, service.ErrHeld) {
			return l, 0, err
		}
		w.holders = holders
		if len(holders) == 0 {
			w.waiters = s.state.Rivals(&c.Scope, s.now, w.id)
		}
	}
	if over == nil {
		return service.Lease{}, s.pause(c, w), nil
	}
	// The wait is over, so work out whom to name in the refusal. The last look may be seconds old,
	// so look again. If nobody is in the way any more, name those from the last look.
	if s.refresh() == nil {
		if holders := s.state.Blockers(rules.Held, c, s.now); len(holders) > 0 {
			w.holders = holders
		}
	}
	if len(w.holders) > 0 {
		w.waiters = s.state.Rivals(&c.Scope, s.now, w.id)
	}
	held := s.refuse(c, w.holders, w.waiters, w.id)
	held.Ended = over
	return service.Lease{}, 0, held
}

// tryClaim makes one claim. If the resources are held, it returns the holders and a bare ErrHeld,
// and takes or keeps a place in the queue unless w is nil.
func (s *Store) tryClaim(c *rules.Claim, w *wait) (_ service.Lease, holders []*rules.Grant, err error) {
	if err := s.refresh(); err != nil {
		return service.Lease{}, nil, err
	}
	if c.StorePathHash, err = s.pathHashFor(c.Keys); err != nil {
		return service.Lease{}, nil, err
	}
	if processIsDead(c.Process) {
		return service.Lease{}, nil, fmt.Errorf("%w: the holder's process, %d, has ended", service.ErrInvalidInput, c.Process.PID)
	}
	if w == nil || w.id == 0 {
		s.removeLapsedWaiters()
	}
	s.reapExpired(c)
	// The loop repeats only after the log has changed, as through a lost race, a holder's death or
	// a rotation. lapses counts the leases that were granted, but ended before this process could
	// return them.
	const maxLapses = 50
	for lapses := 0; lapses < maxLapses; {
		var id uint64
		if w != nil {
			id = w.id
		}
		o, err := s.judge(c, id)
		if err != nil {
			return service.Lease{}, nil, err
		}
		if o != rules.Accepted {
			holders = s.state.Blockers(o, c, s.now)
			if changed, err := s.removeDeadInTheWay(c, id, holders); err != nil {
				return service.Lease{}, nil, err
			} else if changed {
				continue
			}
			if o != rules.Held || w == nil {
				return service.Lease{}, holders, s.refusal(o, holders)
			}
			s.beginWait(w)
			id = w.id
			if !s.state.NeedsPlace(c, id, s.now) {
				return service.Lease{}, holders, cmp.Or(s.keepPlace(id), service.ErrHeld)
			}
		}
		// Append the claim. It is granted if the resources are free by now, and otherwise takes a
		// place in the queue.
		if c.Tied {
			if err := s.lockOwnFile(); err != nil {
				return service.Lease{}, nil, err
			}
		}
		if o == rules.Accepted && lapses == 0 && s.wouldDisplace(c) {
			// Start a new segment, so that restoring an earlier copy of the log cannot bring back
			// the lease that this one replaces. Do it before the grant, so that it uses up none of
			// the TTL.
			s.log.Outdate()
		}
		l, outcome, err := s.claim(c, id)
		if err != nil || l.Left > 0 {
			return l, nil, err
		}
		if outcome == rules.Accepted {
			lapses++
		}
	}
	return service.Lease{}, nil, fmt.Errorf("%d leases in a row ended before they could be handed over; ask for a TTL longer than %v", maxLapses, c.TTL)
}

// removeDeadInTheWay probes whoever keeps a claim waiting, and reports whether any of them is gone.
func (s *Store) removeDeadInTheWay(c *rules.Claim, placeID uint64, holders []*rules.Grant) (changed bool, err error) {
	if len(holders) > 0 {
		return s.reapDead(holders)
	}
	// Only waiters are in the way. Probe just the first, since one living waiter is reason enough
	// to wait.
	ahead := s.state.Queue(s.now).YieldsTo(&c.Scope, placeID)
	return s.removeDeadWaiters(ahead[:min(1, len(ahead))])
}

// wouldDisplace reports whether a grant may take the place of a lease that has expired.
func (s *Store) wouldDisplace(c *rules.Claim) bool {
	return slices.ContainsFunc(s.state.Overlapping(c.Keys), func(g *rules.Grant) bool { return !g.Live(s.now) && (!c.Shared || !g.Shared) })
}

// judge returns what the rules would make of a claim. It first reactivates the idle waiters that
// the claim would otherwise overtake, since the rules count only active places.
func (s *Store) judge(c *rules.Claim, id uint64) (rules.Outcome, error) {
	o := s.state.Judge(c, id, s.now)
	if o != rules.Accepted || !s.state.HasQueue() {
		return o, nil
	}
	if err := s.reactivateAhead(c, id); err != nil {
		return o, err
	}
	return s.state.Judge(c, id, s.now), nil
}

// claim appends a claim. Unless it returns a lease with time left, it releases whatever it was
// granted.
func (s *Store) claim(c *rules.Claim, placeID uint64) (service.Lease, rules.Outcome, error) {
	var newest rules.Token
	if n := len(s.state.Grants); n > 0 {
		newest = s.state.Grants[n-1].Token
	}
	c.ClientID = s.clientID
	v, err := s.append(&rules.Op{Kind: rules.OpClaim, ID: placeID, Claim: *c})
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

// withdraw releases any lease of this Store's whose token is greater than after. It has to search
// for that, because an append can fail after its record took effect, and then the new token is not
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

// confirm makes a new grant safe to use, by calling off the writes of earlier holders, and returns
// it. The result has no time left if the lease has ended already.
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

// refuse builds the error that says who is in c's way, and which of those are themselves waiting
// for c's holder. id is c's place in the queue, or 0.
func (s *Store) refuse(c *rules.Claim, holders []*rules.Grant, ahead []*rules.Place, id uint64) *service.HeldError {
	ahead = s.stillWaiting(ahead)
	e := s.heldError(holders, ahead)
	e.Holder, e.QueueFull = c.Holder, s.state.QueueIsFull()
	if id != 0 {
		behind := s.state.Rivals(&c.Scope, s.now, 0)[len(s.state.Rivals(&c.Scope, s.now, id)):]
		e.Behind = len(s.stillWaiting(slices.DeleteFunc(behind, func(p *rules.Place) bool { return p.ID == id })))
	}
	if c.Holder == "" {
		return e
	}
	var stuck []*rules.Place
	for p := range s.state.Waiting(s.now, 0) {
		inTheWay := slices.ContainsFunc(holders, func(g *rules.Grant) bool { return g.SameHolder(&p.Mode) }) || len(holders) == 0 && slices.Contains(ahead, p)
		if inTheWay && !p.SameHolder(&c.Mode) &&
			slices.ContainsFunc(s.state.Blockers(rules.Held, &p.Claim, s.now), func(g *rules.Grant) bool { return g.SameHolder(&c.Mode) }) {
			stuck = append(stuck, p)
		}
	}
	e.WaitingForCaller = s.heldError(nil, s.stillWaiting(stuck)).Waiters
	return e
}
