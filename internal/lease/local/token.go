package local

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// Find implements [service.Backend].
func (s *Store) Find(_ context.Context, token rules.Token) (service.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, err := s.lookUp(token)
	if err != nil {
		return service.Lease{}, err
	}
	return s.describe(g), nil
}

// Covers implements [service.Backend].
func (s *Store) Covers(_ context.Context, token rules.Token, keys []rules.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	g, err := s.lookUp(token, keys...)
	if err != nil {
		return err
	}
	return s.checkCoverage(g, keys)
}

// Check implements [service.Backend].
func (s *Store) Check(_ context.Context, token rules.Token, keys []rules.Key) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.authorize(token, keys...)
}

// Renew implements [service.Backend].
func (s *Store) Renew(_ context.Context, token rules.Token, ttl time.Duration) (service.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		if _, err := s.lookUp(token); err != nil {
			return service.Lease{}, err
		}
		v, err := s.append(&rules.Op{Kind: rules.OpRenew, Token: token, TTL: ttl})
		if err != nil {
			return service.Lease{}, err
		}
		// This process may have been frozen just before or after its append, so check that the
		// lease is live now.
		g := s.state.Find(token)
		if v.Outcome != rules.Accepted || g == nil || !g.Live(s.now) {
			continue // the next round says why, or renews a tied lease again
		}
		if !g.Tied && s.now >= v.From && g.Expires == v.To {
			return service.Lease{}, s.undoLateRenewal(token)
		}
		if err := s.revokeOlder(g); err != nil {
			return service.Lease{}, err
		}
		return s.describe(g), nil
	}
}

// undoLateRenewal ends a lease whose renewal may have reached the log only after the lease had
// expired. In between, a process with read-only access may have told its caller that the token is
// stale, without a record to make that final.
func (s *Store) undoLateRenewal(token rules.Token) error {
	if _, err := s.append(&rules.Op{Kind: rules.OpRelease, Token: token}); err != nil {
		return err
	}
	return service.Stale(token, "its lease expired while it was being renewed")
}

// Release implements [service.Backend].
func (s *Store) Release(_ context.Context, token rules.Token) error {
	return s.end(token, &rules.Op{Kind: rules.OpRelease, Token: token})
}

// Break implements [service.Backend].
func (s *Store) Break(_ context.Context, broken rules.Breakage) error {
	return s.end(broken.Token, &rules.Op{Kind: rules.OpBreak, Broken: broken})
}

// end appends a release or a break. Once it has returned nil or ErrStale, the lease cannot be
// renewed, and none of its writes can land.
func (s *Store) end(token rules.Token, o *rules.Op) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, answer := s.lookUp(token)
	if answer != nil && !errors.Is(answer, service.ErrStale) {
		return answer
	}
	if s.state.CanRenew(token) {
		v, err := s.append(o)
		if err != nil {
			return err
		}
		if answer == nil && v.Outcome != rules.Accepted {
			answer = s.stale(token)
		}
	}
	if err := s.revoke(s.state.Intents, func(in *rules.Intent) bool { return in.Token == token }); err != nil {
		return fmt.Errorf("lease %d has ended, but %w", token, err)
	}
	s.retireIntents()
	return answer
}

// lookUp returns token's lease if that is live or can be renewed. Otherwise its error says who has
// keys now.
func (s *Store) lookUp(token rules.Token, keys ...rules.Key) (*rules.Grant, error) {
	if err := s.refresh(); err != nil {
		return nil, err
	}
	if g := s.state.Find(token); g != nil && g.Tied {
		switch s.life(g.ClientID) {
		case presence.Dead:
			return nil, service.Stale(token, "the process that it was tied to has ended")
		case presence.Unknown:
			// The file may be missing because another process has just logged the holder's death
			// and removed it, so read the log again.
			if err := s.refresh(); err != nil {
				return nil, err
			}
		}
	}
	if g := s.state.Find(token); g != nil && processIsDead(g.Process) {
		return nil, service.Stale(token, fmt.Sprintf("process %d, which it was tied to, has ended", g.Process.PID))
	}
	for {
		if g := s.state.Find(token); g != nil && g.Renewable(s.now) {
			return g, nil
		}
		stale := s.stale(token, keys...)
		if !s.state.CanRenew(token) {
			return nil, stale
		}
		// The lease has expired, but the log does not show it yet:
		//
		//  1. A renewer reads its clock in time, and freezes.
		//  2. The lease expires, and this process calls the token stale.
		//  3. The renewal is appended with its old time, and is accepted.
		//
		// Any record with a later time rules out step 3. No place has the id 0, so
		// this one does nothing else. A reader that cannot append still gets its answer.
		if _, err := s.append(&rules.Op{Kind: rules.OpLeave}); err != nil {
			return nil, stale
		}
	}
}

// authorize is Check for a caller that has s.mu.
func (s *Store) authorize(token rules.Token, keys ...rules.Key) error {
	g, err := s.lookUp(token, keys...)
	if err != nil {
		return err
	}
	if !g.Live(s.now) {
		return s.stale(token, keys...)
	}
	if err := s.checkCoverage(g, keys); err != nil {
		return err
	}
	return s.revokeOlder(g)
}

// checkWriteLocked is authorize for a token that is about to change a file, which a shared lease
// may not do.
func (s *Store) checkWriteLocked(token rules.Token, key rules.Key) error {
	if err := s.authorize(token, key); err != nil {
		return err
	}
	if s.state.Find(token).Shared {
		return fmt.Errorf("a write to %s is %w by token %d, whose lease is shared; claim the file exclusively", service.Quote(key.Label), service.ErrNotCovered, token)
	}
	return nil
}

func (s *Store) checkCoverage(g *rules.Grant, keys []rules.Key) error {
	pathHash, err := s.pathHashFor(keys)
	if err != nil {
		return err
	}
	for _, key := range keys {
		if g.Covers(key, pathHash) {
			continue
		}
		name := service.List([]rules.Key{key})
		if key.Kind == rules.KindFile && g.StorePathHash != 0 && g.StorePathHash != pathHash {
			return fmt.Errorf("%s is %w by token %d, whose holder sees the store at a path other than %s", name, service.ErrNotCovered, g.Token, s.dir)
		}
		return fmt.Errorf("%s is %w by token %d, which is for %s%s", name, service.ErrNotCovered, g.Token, service.List(g.Keys), s.holdersOf(key))
	}
	return nil
}

// stale says as much as the log knows about why token is refused.
func (s *Store) stale(token rules.Token, keys ...rules.Key) error {
	cause := service.NoSuchLease
	if g := s.state.Find(token); g != nil && !g.Live(s.now) {
		cause = fmt.Sprintf("its lease expired %v ago", service.Brief(s.now-g.Expires))
	} else if i := slices.IndexFunc(s.state.Broken, func(b rules.Breakage) bool { return b.Token == token }); i >= 0 {
		cause = "its lease was broken by " + service.Who(s.state.Broken[i].By, s.state.Broken[i].Why)
	}
	return service.Stale(token, cause+s.holdersOf(keys...))
}

// holdersOf returns a clause about who has keys now, or "".
func (s *Store) holdersOf(keys ...rules.Key) string {
	holders := rules.OnlyLive(s.state.Overlapping(keys), s.now)
	if len(holders) == 0 {
		return ""
	}
	return "; " + s.heldError(holders, nil).Error()
}
