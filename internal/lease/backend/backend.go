// Package backend is the interface between lease.Store and whatever keeps its leases.
package backend

import (
	"context"
	"time"

	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A Backend keeps leases. A method does what that of lease.Store with the same name
// promises. Its arguments have been validated, and a refused claim is a *HeldError.
type Backend interface {
	TryAcquire(ctx context.Context, ask rules.Ask) (Lease, error)
	// Acquire calls ask before each try, since a link may change during a long wait.
	Acquire(ctx context.Context, ask func() (rules.Ask, error)) (Lease, error)
	// Find returns a lease that is live or can still be renewed, and otherwise
	// ErrStale.
	Find(ctx context.Context, token rules.Token) (Lease, error)
	// Covers is Check for a lease that may have expired, so long as Find returns it.
	Covers(ctx context.Context, token rules.Token, keys []resource.Key) error
	Check(ctx context.Context, token rules.Token, keys []resource.Key) error
	Renew(ctx context.Context, token rules.Token, ttl time.Duration) (Lease, error)
	Release(ctx context.Context, token rules.Token) error
	Break(ctx context.Context, broken rules.Breakage) error
	Status(ctx context.Context) (leases []Lease, waiters []rules.Ask, err error)
	Write(ctx context.Context, w Write) (Written, error)
	History(filter Filter) Cursor
	// TreeDirs returns the directories in which this host records the commands that run under
	// the leases, the preferred one first. They need not exist.
	TreeDirs(ctx context.Context) ([]string, error)
	Close() error
}

// A Lease is a grant at the moment it was looked at. Its keys must not be changed.
type Lease struct {
	rules.Ask
	Token rules.Token
	// Left is the time until it expires. It is not positive once it has.
	Left time.Duration
	// Until is when it expires, on this host's boot clock, or 0. A Remote sets it for its own
	// tied leases, since its answers can take too long for Left to be of use.
	Until time.Duration
	// Previous is set only on a new grant, whose predecessor died, expired or was broken.
	Previous *Event
}

// A Handle is what a lease.Store is made of. Our own packages convert one to the
// other, which reaches the Backend without adding to the public API.
type Handle struct {
	_        [0]func() // keeps == away from lease.Store
	backend  Backend
	work     Work
	takeover Takeover
}

// NewHandle returns a Handle on b.
func NewHandle(b Backend) *Handle {
	return &Handle{backend: b, takeover: Takeover{Grace: defaultGrace}}
}

// Backend returns what NewHandle was given.
func (h *Handle) Backend() Backend { return h.backend }

// Work returns the functions that run under the leases of a store that hosts share.
func (h *Handle) Work() *Work { return &h.work }

// Takeover returns the settings of the claims. Change them only while no claim is under way.
func (h *Handle) Takeover() *Takeover { return &h.takeover }

// A Filter picks leases. Its zero value picks all.
type Filter struct {
	// Holder, if set, must be the lease's.
	Holder string
	// Keys, if there are any, must overlap one of the lease's.
	Keys []resource.Key
}

// Picks reports whether a lease on scope passes the filter.
func (f Filter) Picks(scope rules.Scope) bool {
	return (f.Holder == "" || f.Holder == scope.Holder) && (len(f.Keys) == 0 || scope.Overlaps(f.Keys...))
}
