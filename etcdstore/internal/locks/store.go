// Package locks keeps leases on named locks in etcd. Package rules decides who may have what, and
// this one stores the outcome so that it holds across hosts.
//
// An untied lease is attached to one of etcd's own leases, which this package calls a timer. A tied
// lease must not be, because a leader that was paused deletes healthy timers when it wakes. So a
// tied lease stays until its holder removes it, or until a successor has watched it go unchanged
// for its whole TTL, by the successor's own clock. The holder is therefore safe for one TTL from
// the moment that it sent its last successful write, and no two clocks are ever compared.
package locks

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// mostLocks keeps a grant within the 128 operations that etcd allows a transaction.
const mostLocks = 50

var _ service.Remote = (*Store)(nil)

// A Store is a handle on the leases under one prefix.
type Store struct {
	cluster  cluster.Cluster
	host     string
	boot     string
	holderID uint64
	now      func() time.Duration
	// open ends when the Store is closed.
	open  context.Context
	close context.CancelFunc

	mu  sync.Mutex
	own map[rules.Token]ownLease
}

// An ownLease is a tied lease that this Store was granted.
type ownLease struct {
	*claim
	// safeUntil is the earliest time, by Store.now, at which a successor can displace it.
	safeUntil time.Duration
	// treeShared says that its tree's record has been copied to etcd.
	treeShared bool
}

// Open returns a Store. It makes no call.
func Open(c cluster.Cluster) *Store {
	clock := bootclock.System()
	s := &Store{cluster: c, boot: clock.Boot, holderID: rand.Uint64(), now: clock.Now, own: map[rules.Token]ownLease{}}
	s.host, _ = os.Hostname() // it is only shown
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

// Close implements [service.Backend].
func (s *Store) Close() (err error) {
	s.mu.Lock()
	s.close()
	own := slices.Collect(maps.Values(s.own))
	s.mu.Unlock()
	ctx, cancel := cluster.CleanupContext()
	defer cancel()
	for _, l := range own {
		if _, _, failure := s.evict(ctx, l.claim); err == nil {
			err = failure
		}
	}
	return err
}

// Status implements [service.Backend].
func (s *Store) Status(ctx context.Context) (leases []service.Lease, waiters []rules.Claim, err error) {
	if s.open.Err() != nil {
		return nil, nil, service.ErrClosed
	}
	v := s.newCache(nil)
	if err := v.read(ctx); err != nil {
		return nil, nil, err
	}
	for _, c := range v.inOrder(held) {
		l := s.describe(c)
		if c.Ended != nil { // It keeps its locks, but its token is stale.
			l.Left = min(l.Left, 0)
		}
		leases = append(leases, l)
	}
	for _, c := range v.inOrder(waiting) {
		waiters = append(waiters, c.forRules())
	}
	return leases, waiters, nil
}

// NeverCompacted reports whether etcd still has every revision that was ever written to it.
func (s *Store) NeverCompacted(ctx context.Context) (bool, error) {
	_, err := s.cluster.Read(ctx, s.cluster.Key(area), clientv3.WithRev(1))
	if errors.Is(err, rpctypes.ErrCompacted) {
		return false, nil
	}
	return err == nil, err
}

// Write implements [service.Backend].
func (s *Store) Write(context.Context, service.Write) (service.Written, error) {
	return service.Written{}, unsupported("a write", "a file belongs to one host; hand the token to the system that receives the change")
}

// History implements [service.Backend].
func (s *Store) History(service.Filter) func() ([]service.Event, error) {
	return func() ([]service.Event, error) {
		return nil, unsupported("history", "it keeps only the present claims")
	}
}

func unsupported(what, why string) error {
	return fmt.Errorf("%s is %w on etcd: %s", what, notSupported{}, why)
}

// notSupported matches errors.ErrUnsupported, and has a text that fits into a sentence.
type notSupported struct{}

func (notSupported) Error() string { return "not supported" }
func (notSupported) Unwrap() error { return errors.ErrUnsupported }

func onlyLocks(keys []rules.Key) error {
	if slices.ContainsFunc(keys, func(key rules.Key) bool { return key.Kind != rules.KindLock }) {
		return unsupported("a claim on a file", "a path means something else on each host; use a named lock")
	}
	return nil
}

func checkSupported(want rules.Claim) error {
	switch {
	case want.Process.PID != 0:
		return unsupported("a lease that ends with another process", "other hosts cannot see it")
	case len(want.Keys) > mostLocks:
		return fmt.Errorf("%w: the claim is for %d locks; the limit on etcd is %d", service.ErrInvalidInput, len(want.Keys), mostLocks)
	}
	return onlyLocks(want.Keys)
}

// describe returns c as a lease. For this Store's own leases, the time left comes from its own
// clock, and the TTL is the one which that time was counted with, even if somebody else has
// lengthened it since.
func (s *Store) describe(c *claim) service.Lease {
	l := service.Lease{Claim: c.forRules(), Token: c.token(), Left: c.leftByTheDate(), Seen: time.Now()}
	if own, ok := s.owned(c.token()); ok {
		l.TTL, l.Until, l.Left = own.TTL, own.safeUntil, own.safeUntil-s.now()
	}
	if c.Ended != nil {
		l.Why = c.Ended.String() + ", and its holder has yet to stop"
	}
	return l
}

func (s *Store) owned(token rules.Token) (ownLease, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own, ok := s.own[token]
	return own, ok
}

// noteGranted makes a tied lease this Store's own. It reports false if the Store is closed.
func (s *Store) noteGranted(c *claim, sent time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Tied && s.open.Err() == nil {
		s.own[c.token()] = ownLease{claim: c, safeUntil: sent + c.TTL}
	}
	return s.open.Err() == nil
}

// changeOwn does nothing unless the lease is this Store's own.
func (s *Store) changeOwn(token rules.Token, change func(*ownLease)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own, ok := s.own[token]; ok {
		change(&own)
		s.own[token] = own
	}
}

func (s *Store) forget(token rules.Token) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.own, token)
}
