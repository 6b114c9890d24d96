// Package access gives our own commands what they need of a lease.Store beyond its public API.
package access

import (
	"context"
	"errors"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/lease"
)

// Backend returns what keeps the store's leases.
func Backend(store *lease.Store) backend.Backend { return (*backend.Handle)(store).Backend() }

// SetTakeover says how the store's later claims treat the command of an earlier holder.
func SetTakeover(store *lease.Store, how backend.Takeover) {
	*(*backend.Handle)(store).Takeover() = how
}

// Find returns token's lease as the store recorded it, if that is live or can still
// be renewed. Otherwise the error matches lease.ErrStale, or says why the store cannot tell.
func Find(ctx context.Context, store *lease.Store, token lease.Token) (backend.Lease, error) {
	return Backend(store).Find(ctx, rules.Token(token))
}

// Covers refuses a token that is for other resources than those named, even if its
// lease has expired and can still be renewed or released. A token that is stale for
// good passes, so that the call which follows deals with it.
func Covers(ctx context.Context, store *lease.Store, token lease.Token, resources ...lease.Resource) error {
	if len(resources) == 0 {
		return nil
	}
	keys, err := resolve.Keys(resources, false)
	if err != nil {
		return err
	}
	if err := Backend(store).Covers(ctx, rules.Token(token), keys); !errors.Is(err, lease.ErrStale) {
		return err
	}
	return nil
}
