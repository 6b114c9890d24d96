package local

import (
	"fmt"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/presence"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/sys/process"
)

// lockOwnFile takes this Store's lock file, so that others can tell when this process dies.
func (s *Store) lockOwnFile() error {
	if s.lockFile.Visible() {
		return nil
	}
	// Remove some files of dead processes, unless the log is still another boot's. That boot's
	// unlocked files are needed as proof that its tied leases have ended.
	if !s.log.Rebooted() {
		// A failure here is harmless, and the claim that follows reports its cause.
		s.live.Sweep(s.reap)
	}
	if err := s.lockFile.Lock(); err != nil {
		return fmt.Errorf("tie the lease to this process: %w", err)
	}
	return nil
}

// life probes a client's lock file, and changes nothing.
func (s *Store) life(client uint64) presence.Life {
	if client == s.clientID {
		return presence.Alive
	}
	life, _ := s.live.Probe(client, nil)
	return life
}

// holderProbe returns a function that probes whatever a lease is tied to. It remembers its
// answers, since many leases can have one holder.
func (s *Store) holderProbe() func(*rules.Grant) presence.Life {
	isDead, life := cached(processIsDead), cached(s.life)
	return func(g *rules.Grant) presence.Life {
		switch {
		case isDead(g.Process):
			return presence.Dead
		case g.Tied:
			return life(g.ClientID)
		}
		return presence.Unknown
	}
}

// cached returns a function that calls f at most once for each argument.
func cached[K comparable, V any](f func(K) V) func(K) V {
	known := map[K]V{}
	return func(key K) V {
		if _, ok := known[key]; !ok {
			known[key] = f(key)
		}
		return known[key]
	}
}

// releaseTied releases this Store's tied leases, so that history does not show a clean Close as a
// death. Any that it misses end when the caller reaps the Store.
func (s *Store) releaseTied() {
	if s.refresh() != nil {
		return
	}
	for _, g := range slices.Clone(s.state.Grants) {
		if !g.Tied || g.ClientID != s.clientID {
			continue
		}
		if _, err := s.append(&rules.Op{Kind: rules.OpRelease, Token: g.Token}); err != nil {
			return
		}
	}
}

// reapExpired probes the holders of the expired tied leases that c would replace. History can then
// say whether a holder died, or only froze.
func (s *Store) reapExpired(c *rules.Claim) {
	expired := slices.DeleteFunc(s.state.Overlapping(c.Keys), func(g *rules.Grant) bool { return !g.Tied || g.Live(s.now) })
	_, _ = s.reapDead(expired)
}

// processIsDead reports whether a lease's HolderPID is known to have ended. It is false for a lease
// that has none.
func processIsDead(p rules.Process) bool { return p.PID != 0 && process.Identity(p).Dead() }

// reap ends the tied leases and the waits of a client that is gone.
func (s *Store) reap(client uint64) error {
	// Read the log again, since the client may have claimed more between our last look and its
	// death.
	if err := s.refresh(); err != nil {
		return err
	}
	for _, p := range s.state.Places() {
		if p.ClientID != client {
			continue
		}
		s.live.RemoveWaker(p.ID)
		if _, err := s.append(&rules.Op{Kind: rules.OpLeave, ID: p.ID}); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(s.state.Grants, func(g *rules.Grant) bool { return g.EndsWith(client) }) {
		return nil
	}
	_, err := s.append(&rules.Op{Kind: rules.OpDied, ID: client})
	return err
}

// reapIfDead probes a client, and reaps it if it has died.
func (s *Store) reapIfDead(client uint64) error {
	if client == s.clientID {
		return nil
	}
	life, err := s.live.Probe(client, func() error { return s.reap(client) })
	if life == presence.Unknown {
		err = s.refresh() // someone else may have reaped it
	}
	return err
}

// reapDead ends those of the grants whose holders have died. It reports whether any of the grants
// is gone now, whether this call or another process ended it.
func (s *Store) reapDead(grants []*rules.Grant) (changed bool, err error) {
	var probed []uint64
	for _, g := range grants {
		if g.Process.PID != 0 && !slices.Contains(probed, g.Process.ID()) {
			probed = append(probed, g.Process.ID())
			if processIsDead(g.Process) {
				if err := s.reap(g.Process.ID()); err != nil {
					return false, err
				}
				changed = true
			}
		}
		if !g.Tied || slices.Contains(probed, g.ClientID) {
			continue
		}
		probed = append(probed, g.ClientID)
		if err := s.reapIfDead(g.ClientID); err != nil {
			return false, err
		}
		changed = changed || s.state.Find(g.Token) == nil
	}
	return changed, nil
}

// removeDeadWaiters takes those of the places whose waiters have died out of the queue. It reports
// whether any of the places is gone now.
func (s *Store) removeDeadWaiters(places []*rules.Place) (changed bool, err error) {
	for _, p := range places {
		if err := s.reapIfDead(p.ClientID); err != nil {
			return false, err
		}
		changed = changed || s.state.Place(p.ID) == nil
	}
	return changed, nil
}
