package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/succession"
	"github.com/fencepost/fencepost/internal/redact"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Store is a handle on the leases in a directory or, from package etcdstore, in etcd.
// It is safe for concurrent use, and any number of processes may open the same store.
type Store backend.Handle

func (s *Store) backend() backend.Backend { return (*backend.Handle)(s).Backend() }

func (s *Store) doing() *backend.Work { return (*backend.Handle)(s).Work() }

// Find returns the store that the fencepost commands would use in workdir, and
// creates nothing. That is $FENCEPOST_STORE; else fencepost in git's common
// directory; else the nearest .fencepost at or above workdir; else one in workdir.
// A store that was in use before the repository appeared stays the store. If workdir
// has come to have two, Find fails while the earlier one has a lease or an open attempt.
func Find(workdir string) (dir string, err error) { return usable(storedir.Locate(workdir)) }

// Open returns the store at dir, in which a leading "~/" is the home directory. A URL
// is refused. Open creates nothing: the first claim makes the directory, and until
// then the store reads as empty.
func Open(dir string) (*Store, error) {
	dir, err := usable(storedir.Named(dir, ""))
	if err != nil {
		return nil, err
	}
	return (*Store)(backend.NewHandle(local.Open(dir))), nil
}

func usable(choice storedir.Choice, err error) (string, error) {
	if err == nil {
		err = choice.CheckIdle(local.HasLeases)
	}
	switch {
	case errors.Is(err, storedir.ErrBadPath):
		return "", fmt.Errorf("%w: %w", ErrInvalidInput, err)
	case err != nil:
		return "", err
	}
	return choice.Dir, nil
}

// Close ends the tied leases that s was granted, and leaves its other leases to
// run on. Calls that are waiting, and later ones, fail with [io/fs.ErrClosed].
// In a store that several hosts share, it first cancels each function that runs under
// [Store.Do], and gives it up to 5 seconds to return.
func (s *Store) Close() error {
	s.doing().End(errClosing, doGrace)
	return s.backend().Close()
}

// Status lists the leases and the queue. It changes neither, and creates no store.
func (s *Store) Status(ctx context.Context) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, err
	}
	leases, waiters, err := s.backend().Status(ctx)
	return statusOf(leases, waiters), err
}

// TryAcquire claims the resources, or returns a [*HeldError] at once. It does not
// jump the queue. A lease held through the same Store conflicts like any other.
//
// If a `fencepost run` on this host has lost its lease on one of the resources, and its command
// still runs, every claim first stops that command: TERM, and KILL after 5 seconds. Cancelling
// ctx cuts that short, and a deadline does not. If the command cannot be stopped, the claim
// is refused; see [HeldError.Unstopped].
func (s *Store) TryAcquire(ctx context.Context, req Request) (Lease, error) {
	if err := ctx.Err(); err != nil {
		return Lease{}, err
	}
	process, err := req.process()
	if err != nil {
		return Lease{}, err
	}
	ask, err := req.resolve(process)
	if err != nil {
		return Lease{}, err
	}
	return granted(s.claim(ctx, func() (backend.Lease, error) { return s.backend().TryAcquire(ctx, ask) }))
}

// Acquire claims the resources, and waits its turn if need be. It tries once even
// if ctx's deadline has passed. If ctx ends while it waits, the error matches both
// ctx.Err() and the last [*HeldError]. A lease that is granted just as ctx ends is
// returned, so an error never leaves one behind.
//
// Of the waiters whose resources are all free, the earliest is served. A waiter
// reserves nothing against exclusive claims until then, so a wide request can be
// overtaken by them for ever. Shared claims and claims for a slot stay behind it.
func (s *Store) Acquire(ctx context.Context, req Request) (Lease, error) {
	return granted(s.acquire(ctx, req))
}

func (s *Store) acquire(ctx context.Context, req Request) (backend.Lease, error) {
	if err := ctx.Err(); errors.Is(err, context.Canceled) {
		return backend.Lease{}, err
	}
	process, err := req.process()
	if err != nil {
		return backend.Lease{}, err
	}
	return s.claim(ctx, func() (backend.Lease, error) {
		return s.backend().Acquire(ctx, func() (rules.Ask, error) { return req.resolve(process) })
	})
}

// claim is the one way to a grant, so that none is handed over without a takeover.
func (s *Store) claim(ctx context.Context, acquire func() (backend.Lease, error)) (backend.Lease, error) {
	return succession.Claim(ctx, s.backend(), *(*backend.Handle)(s).Takeover(), acquire)
}

// granted puts a back end's answer into this package's types.
func granted(l backend.Lease, err error) (Lease, error) {
	if err == nil {
		return leaseOf(l), nil
	}
	if held, ok := errors.AsType[*backend.HeldError](err); ok {
		status := statusOf(held.Holders, held.Waiters)
		err = &HeldError{
			Holders: status.Leases, Waiters: status.Waiters, Behind: held.Behind, QueueFull: held.QueueFull,
			Holder: held.Holder, WaitingForCaller: statusOf(nil, held.WaitingForCaller).Waiters, Unstopped: held.Unstopped,
		}
		if held.Ended != nil {
			err = fmt.Errorf("%w (%w)", err, held.Ended)
		}
	}
	return Lease{}, err
}

// Check returns nil if token is current and covers every resource given.
// Otherwise the error matches [ErrStale] or [ErrNotCovered], or says why the store
// cannot tell. After a nil, no [Store.Write] of an earlier holder can land.
func (s *Store) Check(ctx context.Context, token Token, resources ...Resource) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	keys, err := resolve.Keys(resources, false)
	if err != nil {
		return err
	}
	return s.backend().Check(ctx, rules.Token(token), keys)
}

// Renew makes a lease last for ttl from now, or for its present TTL if ttl is 0.
// The token stays the same. An expired lease is stale, unless it is tied and
// nobody has taken any of its resources since. So is one that expires before
// Renew has finished.
func (s *Store) Renew(ctx context.Context, token Token, ttl time.Duration) (Lease, error) {
	if err := ctx.Err(); err != nil {
		return Lease{}, err
	}
	if err := checkTTL(ttl); err != nil && ttl != 0 {
		return Lease{}, err
	}
	return granted(s.backend().Renew(ctx, rules.Token(token), ttl))
}

// Release ends a lease, and calls off its writes in flight. If the token is stale
// it harms no other lease and returns [ErrStale]. After either answer the token is
// never current again. It works even after ctx has ended, so that it can be deferred.
func (s *Store) Release(ctx context.Context, token Token) error {
	return s.backend().Release(ctx, rules.Token(token))
}

// Break ends someone else's lease as Release would. The holder's next error says
// who broke it and why, with passwords masked. The holder's process is not signalled.
//
// If the lease has ended already, and its command may still run, Break lets the next claim
// go on even if that cannot stop the command.
func (s *Store) Break(ctx context.Context, token Token, by, why string) error {
	if err := cmp.Or(ctx.Err(), checkText("owner", by), checkText("reason", why)); err != nil {
		return err
	}
	return succession.Break(ctx, s.backend(), rules.Breakage{Token: rules.Token(token), By: by, Why: redact.Text(why)})
}
