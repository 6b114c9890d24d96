package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/resolve"
)

// ReleaseHolder releases a holder's leases, and returns them as they were, oldest
// first. With resources, it releases only the leases that overlap one of them, each
// as a whole. To find none is no error. If one release fails, the rest are still
// tried. Like [Store.Release], it works after ctx has ended.
func (s *Store) ReleaseHolder(ctx context.Context, holder string, resources ...Resource) ([]Lease, error) {
	ctx = context.WithoutCancel(ctx)
	return s.eachOf(ctx, holder, resources, func(l backend.Lease) (backend.Lease, error) {
		return l, s.backend().Release(ctx, l.Token)
	})
}

// RenewHolder renews the leases that [Store.ReleaseHolder] would release, as
// [Store.Renew] does, and returns them. One that has ended is left out.
func (s *Store) RenewHolder(ctx context.Context, holder string, ttl time.Duration, resources ...Resource) ([]Lease, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := checkTTL(ttl); err != nil && ttl != 0 {
		return nil, err
	}
	return s.eachOf(ctx, holder, resources, func(l backend.Lease) (backend.Lease, error) {
		return s.backend().Renew(ctx, l.Token, ttl)
	})
}

// eachOf returns the leases on which act succeeded, and its first failure other than a stale token.
func (s *Store) eachOf(ctx context.Context, holder string, resources []Resource, act func(backend.Lease) (backend.Lease, error)) (done []Lease, failure error) {
	if holder == "" {
		return nil, fmt.Errorf("%w: the holder is empty", ErrInvalidInput)
	}
	keys, err := resolve.Keys(resources, true)
	if err := cmp.Or(checkHolder(holder), err); err != nil {
		return nil, err
	}
	leases, _, err := s.backend().Status(ctx)
	if err != nil {
		return nil, err
	}
	filter := backend.Filter{Holder: holder, Keys: keys}
	for _, l := range leases {
		if !filter.Picks(l.Scope) {
			continue
		}
		l, err := act(l)
		if err == nil {
			done = append(done, leaseOf(l))
		} else if !errors.Is(err, ErrStale) {
			failure = cmp.Or(failure, err)
		}
	}
	return done, failure
}
