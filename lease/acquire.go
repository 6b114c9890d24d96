package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// TryAcquire claims the resources, or returns a [*HeldError] at once. It does not
// jump the queue. A lease held through the same Store conflicts like any other.
func (s *Store) TryAcquire(ctx context.Context, req Request) (Lease, error) {
	if err := ctx.Err(); err != nil {
		return Lease{}, err
	}
	a, err := req.resolve()
	if err != nil {
		return Lease{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	l, holders, err := s.attempt(&a, nil)
	if errors.Is(err, ErrHeld) {
		err = s.heldError(holders, s.state.rivals(nil, a.keys, s.now, 0))
	}
	return l, err
}

// Acquire claims the resources, and waits its turn if need be. It tries once even
// if ctx's deadline has passed. If ctx ends while it waits, the error matches both
// ctx.Err() and the last [*HeldError].
//
// Of the waiters whose resources are all free, the earliest is served. A waiter
// reserves nothing until then, so a wide request can be overtaken for ever.
func (s *Store) Acquire(ctx context.Context, req Request) (Lease, error) {
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return Lease{}, err
	}
	var w wait
	defer s.endWait(&w)
	for {
		// Paths are resolved afresh: a link may change during a long wait.
		a, err := req.resolve()
		if err != nil {
			return Lease{}, err
		}
		l, pause, err := s.takeTurn(ctx, &a, &w)
		if pause == 0 {
			return l, err
		}
		w.sleep(ctx, pause)
	}
}

// lookInterval bounds how late a waiter notices what rings no bell: a holder's
// death, or the end of its own context.
const lookInterval = 20 * time.Millisecond

// takeTurn returns Acquire's result, or else how long to pause.
func (s *Store) takeTurn(ctx context.Context, a *ask, w *wait) (Lease, time.Duration, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	over := ctx.Err()
	if w.id == 0 || over == nil {
		queue := w
		if over != nil {
			queue = nil
		}
		l, holders, err := s.attempt(a, queue)
		if !errors.Is(err, ErrHeld) {
			return l, 0, err
		}
		if w.holders = holders; len(holders) == 0 {
			w.waiters = s.state.rivals(w.waiters[:0], a.keys, s.now, w.id)
		}
	}
	if over != nil {
		if len(w.holders) > 0 {
			w.waiters = s.state.rivals(w.waiters[:0], a.keys, s.now, w.id)
		}
		return Lease{}, 0, fmt.Errorf("%w (%w)", s.heldError(w.holders, w.waiters), over)
	}
	if w.bell == nil {
		// A crowd that looked as often would keep s.mu from the holder, and from each other.
		return Lease{}, min(max(lookInterval, time.Duration(len(s.crowd))*time.Millisecond), placeLife/3), nil
	}
	var free time.Duration
	for _, g := range w.holders {
		free = max(free, g.expires-s.now)
	}
	if free <= 0 {
		return Lease{}, lookInterval, nil
	}
	return Lease{}, min(free, lookInterval), nil
}

// attempt makes one claim. If that is held, it returns the holders and a bare
// ErrHeld, and keeps a place in the queue unless w is nil.
func (s *Store) attempt(a *ask, w *wait) (_ Lease, holders []*grant, err error) {
	if err := s.refresh(); err != nil {
		return Lease{}, nil, err
	}
	if a.view, err = s.viewToClaim(a.keys); err != nil {
		return Lease{}, nil, err
	}
	// Each further round follows a change in the log: a lost race, a burial or a rotation.
	const maxLapses = 50
	for lapses := 0; lapses < maxLapses; {
		var id uint64
		if w != nil {
			id = w.id
		}
		if o := s.state.judge(a, id, s.now); o != accepted {
			holders = s.state.behind(o, a, s.now)
			if changed, err := s.buryDead(holders); err != nil {
				return Lease{}, nil, err
			} else if changed {
				continue
			}
			if o != held || w == nil {
				return Lease{}, holders, s.refusal(o, holders)
			}
			s.beginWait(w)
			if id = w.id; !s.state.needsPlace(a, id, s.now) {
				return Lease{}, holders, cmp.Or(s.keepPlace(id), ErrHeld)
			}
		}
		// This record takes the lease if that is free by now, and otherwise a place.
		if a.tied {
			if err := s.tie(); err != nil {
				return Lease{}, nil, err
			}
		}
		a.holder = s.holder
		v, err := s.append(&op{kind: opClaim, id: id, ask: *a})
		if err != nil {
			return Lease{}, nil, err
		}
		if v.outcome == accepted {
			if l, err := s.confirm(v.token); err != nil || l.Live {
				return l, nil, err
			}
			lapses++
		}
	}
	return Lease{}, nil, fmt.Errorf("%d leases in a row ended before they could be handed over; ask for a TTL longer than %v", maxLapses, a.ttl)
}

// confirm returns a new lease, which is not Live if it ended before this process saw it.
func (s *Store) confirm(token Token) (Lease, error) {
	g := s.state.find(token)
	if g == nil || !g.live(s.now) {
		return Lease{}, nil
	}
	if len(s.state.intents) == 0 {
		return s.describe(g), nil
	}
	if err := s.revokeOlder(g); err != nil {
		_, _ = s.append(&op{kind: opRelease, token: token}) // otherwise its TTL ends it
		return Lease{}, err
	}
	s.retireIntents()
	if g = s.state.find(token); g == nil {
		return Lease{}, nil
	}
	return s.describe(g), nil
}

func (s *Store) refusal(o outcome, holders []*grant) error {
	switch o {
	case otherView:
		return fmt.Errorf("%s, who sees the store at a path other than %s, as from a container or before the tree was moved or copied, so its paths cannot be compared with these; mount the tree at one path everywhere, use named locks, or end lease %d",
			s.heldError(holders[:1], nil).Error(), s.seen.path, holders[0].token)
	case full:
		return fmt.Errorf("the store would hold more than %d resources; release some, or claim a directory instead of its files", maxHeld)
	}
	return ErrHeld
}
