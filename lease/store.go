package lease

import (
	"context"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Store is a handle on the leases in a directory or, from package etcdstore, in etcd.
// It is safe for concurrent use, and any number of processes may open the same store.
type Store service.Store

func (s *Store) service() *service.Store { return (*service.Store)(s) }

// Find returns the store that the fencepost commands would use in workdir, and
// creates nothing. That is $FENCEPOST_STORE; else fencepost in git's common
// directory; else the nearest .fencepost at or above workdir; else one in workdir.
// A store that was in use before the repository appeared stays the store. If workdir
// has come to have two, Find fails while the earlier one has a lease or an open attempt.
func Find(workdir string) (dir string, err error) { return choose(storedir.Options{Workdir: workdir}) }

// Open returns the store at dir, in which a leading "~/" is the home directory. A URL
// is refused. Open creates nothing: the first claim makes the directory, and until
// then the store reads as empty.
func Open(dir string) (*Store, error) {
	dir, err := choose(storedir.Options{Path: dir, Named: true})
	if err != nil {
		return nil, err
	}
	return (*Store)(local.Open(dir)), nil
}

func choose(opts storedir.Options) (string, error) {
	opts.KeepLinks = true
	choice, err := local.Choose(opts)
	if err == nil {
		err = choice.CheckIdle()
	}
	if err != nil {
		return "", err
	}
	return choice.Dir, nil
}

// Close ends the tied leases that s was granted, and leaves its other leases to
// run on. Calls that are waiting, and later ones, fail with [io/fs.ErrClosed].
// In a store that several hosts share, it first cancels each function that runs under
// [Store.Do], and gives it up to 5 seconds to return.
func (s *Store) Close() error { return s.service().Close() }

// Status lists the leases and the queue. It changes neither, and creates no store.
func (s *Store) Status(ctx context.Context) (Status, error) {
	leases, waiters, err := s.service().Status(ctx)
	return Status{convert(leases, leaseOf), convert(waiters, waiterOf)}, err
}

// TryAcquire claims the resources, or returns a [*HeldError] at once. It does not
// jump the queue. A lease held through the same Store conflicts like any other.
//
// If a `fencepost run` on this host has lost its lease on one of the resources, and its command
// still runs, every claim first stops that command: TERM, and KILL after 5 seconds. Cancelling
// ctx cuts that short, and a deadline does not. If the command cannot be stopped, the claim
// is refused; see [HeldError.Unstopped].
func (s *Store) TryAcquire(ctx context.Context, req Request) (Lease, error) {
	return granted(s.service().TryAcquire(ctx, req.internal(), service.DefaultTakeover))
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
	return granted(s.service().Acquire(ctx, req.internal(), service.DefaultTakeover))
}

// Do acquires a lease as [Store.Acquire] does, keeps it renewed while fn runs, and
// releases it, even if fn panics. If the lease is lost, fn's context is cancelled,
// with the reason as its cause, and Do's error matches [ErrStale] as well as fn's.
// A store that fails or hangs until the lease could run out counts as a loss.
// Renewal goes on after ctx ends, until fn returns.
//
// In a store that several hosts share, nothing else can stop fn. So its context is
// cancelled early, and it has a third of the TTL to return, but at most 5 seconds.
func (s *Store) Do(ctx context.Context, req Request, fn func(context.Context, Lease) error) error {
	if fn == nil {
		return fmt.Errorf("%w: the function is nil", ErrInvalidInput)
	}
	// In a store that several hosts share, only a tied lease is sure to last for its whole TTL.
	req.Tied = req.Tied || s.service().Remote() != nil
	l, err := s.service().Acquire(ctx, req.internal(), service.DefaultTakeover)
	if err != nil {
		return publicError(err)
	}
	return s.service().Do(ctx, l, func(ctx context.Context) error { return fn(ctx, leaseOf(l)) })
}

// granted puts the service's answer into this package's types.
func granted(l service.Lease, err error) (Lease, error) {
	if err != nil {
		return Lease{}, publicError(err)
	}
	return leaseOf(l), nil
}

// Check returns nil if token is current and covers every resource given.
// Otherwise the error matches [ErrStale] or [ErrNotCovered], or says why the store
// cannot tell. After a nil, no [Store.Write] of an earlier holder can land.
func (s *Store) Check(ctx context.Context, token Token, resources ...Resource) error {
	return s.service().Check(ctx, service.Token(token), internalResources(resources)...)
}

// Renew makes a lease last for ttl from now, or for its present TTL if ttl is 0.
// The token stays the same. An expired lease is stale, unless it is tied and
// nobody has taken any of its resources since. So is one that expires before
// Renew has finished.
func (s *Store) Renew(ctx context.Context, token Token, ttl time.Duration) (Lease, error) {
	return granted(s.service().Renew(ctx, service.Token(token), ttl))
}

// Release ends a lease, and calls off its writes in flight. If the token is stale
// it harms no other lease and returns [ErrStale]. After either answer the token is
// never current again. It works even after ctx has ended, so that it can be deferred.
func (s *Store) Release(ctx context.Context, token Token) error {
	return s.service().Release(ctx, service.Token(token))
}

// Break ends someone else's lease as Release would. The holder's next error says
// who broke it and why, with passwords masked. The holder's process is not signalled.
//
// If the lease has ended already, and its command may still run, Break lets the next claim
// go on even if that cannot stop the command.
func (s *Store) Break(ctx context.Context, token Token, by, why string) error {
	return s.service().Break(ctx, service.Token(token), by, why)
}

// ReleaseHolder releases a holder's leases, and returns them as they were, oldest
// first. With resources, it releases only the leases that overlap one of them, each
// as a whole. To find none is no error. If one release fails, the rest are still
// tried. Like [Store.Release], it works after ctx has ended.
func (s *Store) ReleaseHolder(ctx context.Context, holder string, resources ...Resource) ([]Lease, error) {
	released, err := s.service().ReleaseHolder(ctx, holder, internalResources(resources)...)
	return convert(released, leaseOf), err
}

// RenewHolder renews the leases that [Store.ReleaseHolder] would release, as
// [Store.Renew] does, and returns them. One that has ended is left out.
func (s *Store) RenewHolder(ctx context.Context, holder string, ttl time.Duration, resources ...Resource) ([]Lease, error) {
	renewed, err := s.service().RenewHolder(ctx, holder, ttl, internalResources(resources)...)
	return convert(renewed, leaseOf), err
}
