package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/presence"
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
	l, v, err := s.attempt(&a, nil)
	if err == nil && v.outcome == held {
		err = s.heldError(v.holders, a.keys, 0)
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
	if w.id != 0 && ctx.Err() != nil {
		return Lease{}, 0, fmt.Errorf("%w (%w)", s.heldError(w.holders, a.keys, w.id), ctx.Err())
	}
	l, v, err := s.attempt(a, w)
	if err != nil || v.outcome != held {
		return l, 0, err
	}
	w.holders = v.holders
	var free time.Duration
	for _, g := range v.holders {
		free = max(free, g.expires-s.now)
	}
	if free <= 0 {
		return l, lookInterval, nil
	}
	return l, min(free, lookInterval), nil
}

// attempt makes one claim. If that is held and w is not nil, it keeps a place in the queue.
func (s *Store) attempt(a *ask, w *wait) (_ Lease, v verdict, err error) {
	if a.view, err = s.viewFor(a.keys); err != nil {
		return Lease{}, v, err
	}
	if err := s.refresh(); err != nil {
		return Lease{}, v, err
	}
	const maxLapses = 50
	for lapses := 0; lapses < maxLapses; {
		if v, err = s.submit(a, w); err != nil {
			return Lease{}, v, err
		}
		switch v.outcome {
		case accepted:
			if l, err := s.confirm(v.token); err != nil || l.Live {
				return l, v, err
			}
			lapses++
		case outOfTokens:
		default:
			if changed, err := s.buryDead(v.holders); err != nil {
				return Lease{}, v, err
			} else if !changed && (v.outcome != held || w == nil || w.id != 0) {
				return Lease{}, v, s.refusal(v)
			}
		}
	}
	return Lease{}, v, fmt.Errorf("%d leases in a row ended before they could be handed over; ask for a TTL longer than %v", maxLapses, a.ttl)
}

// submit appends a claim, unless the log already shows that it would change nothing.
func (s *Store) submit(a *ask, w *wait) (verdict, error) {
	var id uint64
	if w != nil {
		id = w.id
	}
	v := s.state.judge(a, id, s.now)
	switch p := s.state.place(id); {
	case v.outcome == accepted:
		if a.tied {
			if err := s.tie(); err != nil {
				return v, err
			}
		}
	case v.outcome != held || w == nil:
		return v, nil
	case p == nil && len(s.state.queue) >= maxPlaces && !s.state.anyForgotten(s.now):
		s.beginWait(w)
		return v, nil
	case p != nil && p.sameKeys(a):
		if p.until-s.now > placeLife*2/3 {
			return v, nil
		}
		_, err := s.append(&op{kind: opStay, id: id})
		return v, err
	default:
		// This record takes a place, or the lease if that has just come free.
		if a.tied {
			if err := s.tie(); err != nil {
				return v, err
			}
		}
		s.beginWait(w)
		id = w.id
	}
	a.holder = s.holder
	return s.append(&op{kind: opClaim, id: id, ask: *a})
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

// refusal returns the error for a verdict that waiting is not meant to change.
func (s *Store) refusal(v verdict) error {
	switch v.outcome {
	case otherView:
		return fmt.Errorf("%s, who sees the store at a path other than %s, as from a container, so its paths cannot be compared with these; mount the tree at one path everywhere, or use named locks",
			s.heldError(v.holders[:1], nil, 0).Error(), s.dir)
	case full:
		return fmt.Errorf("the store would hold more than %d resources; release some, or claim a directory instead of its files", maxHeld)
	}
	return nil
}

// A wait is one call's stay in the queue.
type wait struct {
	id      uint64 // 0 until it has to wait
	bell    *presence.Bell
	unrung  bool // the bell may be out of others' reach
	holders []*grant
}

func (s *Store) beginWait(w *wait) {
	if w.id != 0 {
		return
	}
	if w.bell, s.bell = s.bell, nil; w.bell == nil {
		w.bell, _ = s.live.NewBell() // without one, the waiter only looks
	}
	if w.id = presence.NewID(); w.bell != nil {
		w.id = w.bell.ID
	}
}

func (w *wait) sleep(ctx context.Context, pause time.Duration) {
	if deadline, ok := ctx.Deadline(); ok {
		pause = min(pause, max(time.Until(deadline), time.Millisecond))
	}
	switch {
	case ctx.Err() != nil:
	case w.bell == nil:
		time.Sleep(pause)
	default:
		w.unrung = !w.bell.Wait(pause)
	}
}

func (s *Store) endWait(w *wait) {
	if w.id == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.state.place(w.id) != nil {
		_, err = s.append(&op{kind: opLeave, id: w.id}) // otherwise the place lapses
	}
	switch {
	case w.bell == nil:
	case err != nil || w.unrung || s.closed || s.bell != nil:
		w.bell.Close()
	default:
		s.bell = w.bell
	}
}
