// Package service is the one way to use a store's leases. Package lease, the command, the MCP
// server and the hooks all call it. It validates their arguments, resolves names into keys, and
// stops the commands of earlier holders before it returns a new lease. A [Backend] stores the
// leases: package local in a directory, and package etcdstore in etcd.
//
// A method does what the method of lease.Store with the same name promises.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/redact"
)

// These two have short names here, since nearly every caller needs them.
type (
	Token    = rules.Token
	Resource = resolve.Resource
)

// Lock returns the resource for a named lock.
func Lock(name string) Resource { return Resource{Kind: rules.KindLock, Target: name} }

// File returns the resource for a file, or for a directory and all that is beneath it.
func File(path string) Resource { return Resource{Kind: rules.KindFile, Target: path} }

// A Store is a handle on the leases of one back end. It is safe for concurrent use.
type Store struct {
	backend Backend
	// running is read-locked by each function under Do, and closing ends when Close is called.
	running    sync.RWMutex
	closing    context.Context
	beginClose context.CancelFunc
}

// New returns the store that b keeps.
func New(b Backend) *Store {
	s := &Store{backend: b}
	s.closing, s.beginClose = context.WithCancel(context.Background())
	return s
}

// Remote returns the back end if several hosts share it, and otherwise nil.
func (s *Store) Remote() Remote {
	remote, _ := s.backend.(Remote)
	return remote
}

// TreeDirs returns the directories in which this host records the commands that run under the
// leases, the preferred one first. They need not exist.
func (s *Store) TreeDirs(ctx context.Context) ([]string, error) { return s.backend.TreeDirs(ctx) }

// Status lists the leases, oldest first, and the queue, first in line first.
func (s *Store) Status(ctx context.Context) (leases []Lease, waiters []rules.Claim, err error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	return s.backend.Status(ctx)
}

// Find returns a token's lease, if that is live or can still be renewed. Otherwise the error
// matches [ErrStale], or says why the store cannot tell.
func (s *Store) Find(ctx context.Context, token Token) (Lease, error) {
	return s.backend.Find(ctx, token)
}

// Check returns nil if the token is current and covers every resource.
func (s *Store) Check(ctx context.Context, token Token, resources ...Resource) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	keys, err := resolve.Keys(resources, false)
	if err != nil {
		return err
	}
	return s.backend.Check(ctx, token, keys)
}

// Covers returns an error if the token's lease is for other resources than those named. Unlike
// Check, it accepts a lease that has expired. It also accepts a stale token, because the renewal or
// release that follows gives a better error for that.
func (s *Store) Covers(ctx context.Context, token Token, resources ...Resource) error {
	if len(resources) == 0 {
		return nil
	}
	keys, err := resolve.Keys(resources, false)
	if err != nil {
		return err
	}
	if err := s.backend.Covers(ctx, token, keys); !errors.Is(err, ErrStale) {
		return err
	}
	return nil
}

// Renew makes a lease last for ttl from now, or for its present TTL if ttl is 0.
func (s *Store) Renew(ctx context.Context, token Token, ttl time.Duration) (Lease, error) {
	if err := checkRenewal(ctx, ttl); err != nil {
		return Lease{}, err
	}
	return s.backend.Renew(ctx, token, ttl)
}

func checkRenewal(ctx context.Context, ttl time.Duration) error {
	if err := ctx.Err(); err != nil || ttl == 0 {
		return err
	}
	return checkTTL(ttl)
}

// Release ends a lease. It works even after ctx has ended.
func (s *Store) Release(ctx context.Context, token Token) error {
	return s.backend.Release(ctx, token)
}

// Break ends someone else's lease. If that has ended already and its command may still run, the
// next claim is allowed to go on even if it cannot stop the command.
func (s *Store) Break(ctx context.Context, token Token, by, why string) error {
	if err := cmp.Or(ctx.Err(), checkText("owner", by), checkText("reason", why)); err != nil {
		return err
	}
	err := s.backend.Break(ctx, rules.Breakage{Token: token, By: by, Why: redact.Text(why)})
	if errors.Is(err, ErrStale) {
		return s.waive(ctx, token, err)
	}
	return err
}

// ReleaseHolder releases a holder's leases, or those that overlap one of the resources, and
// returns them as they were.
func (s *Store) ReleaseHolder(ctx context.Context, holder string, resources ...Resource) ([]Lease, error) {
	ctx = context.WithoutCancel(ctx)
	return s.eachOf(ctx, holder, resources, func(l Lease) (Lease, error) { return l, s.backend.Release(ctx, l.Token) })
}

// RenewHolder renews the leases that [Store.ReleaseHolder] would release, and returns them.
func (s *Store) RenewHolder(ctx context.Context, holder string, ttl time.Duration, resources ...Resource) ([]Lease, error) {
	if err := checkRenewal(ctx, ttl); err != nil {
		return nil, err
	}
	return s.eachOf(ctx, holder, resources, func(l Lease) (Lease, error) { return s.backend.Renew(ctx, l.Token, ttl) })
}

// eachOf returns the leases on which act succeeded, and its first failure other than a stale token.
func (s *Store) eachOf(ctx context.Context, holder string, resources []Resource, act func(Lease) (Lease, error)) (done []Lease, failure error) {
	if holder == "" {
		return nil, fmt.Errorf("%w: the holder is empty", ErrInvalidInput)
	}
	filter, err := filterOf(holder, resources)
	if err != nil {
		return nil, err
	}
	leases, _, err := s.backend.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, l := range leases {
		if !filter.Picks(l.Scope) {
			continue
		}
		if l, err := act(l); err == nil {
			done = append(done, l)
		} else if !errors.Is(err, ErrStale) {
			failure = cmp.Or(failure, err)
		}
	}
	return done, failure
}

func filterOf(holder string, resources []Resource) (Filter, error) {
	keys, err := resolve.Keys(resources, true)
	return Filter{Holder: holder, Keys: keys}, cmp.Or(checkHolder(holder), err)
}

// Write replaces a file, if the token is current and holds it.
func (s *Store) Write(ctx context.Context, w Write) (Written, error) {
	if err := ctx.Err(); err != nil {
		return Written{}, err
	}
	if w.Content == nil {
		return Written{}, fmt.Errorf("%w: the reader is nil", ErrInvalidInput)
	}
	if err := CheckSHA256(w.IfSHA256); err != nil && w.IfSHA256 != "" {
		return Written{}, err
	}
	w.IfSHA256 = strings.ToLower(w.IfSHA256)
	return s.backend.Write(ctx, w)
}

// A HistoryFilter picks events. Its zero value picks all.
type HistoryFilter struct {
	// Resources, if there are any, must overlap one of the event's.
	Resources []Resource
	// Holder, if set, must be the lease's.
	Holder string
	// Since, if set, leaves out earlier events.
	Since time.Time
}

// followInterval is how often FollowHistory looks for new events.
const followInterval = 200 * time.Millisecond

// History returns what has happened to leases, oldest first.
func (s *Store) History(ctx context.Context, filter HistoryFilter) ([]Event, error) {
	next, err := s.historyReader(ctx, filter)
	if err != nil {
		return nil, err
	}
	return next()
}

// FollowHistory calls each with what [Store.History] would return, and then with new events as
// they happen. It returns the first error of each, of ctx or of the store.
func (s *Store) FollowHistory(ctx context.Context, filter HistoryFilter, each func(Event) error) error {
	next, err := s.historyReader(ctx, filter)
	if err != nil {
		return err
	}
	for {
		events, err := next()
		if err != nil {
			return err
		}
		for _, e := range events {
			if err := each(e); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(followInterval):
		}
	}
}

// historyReader returns a function that returns the events which it has not yet returned.
func (s *Store) historyReader(ctx context.Context, filter HistoryFilter) (func() ([]Event, error), error) {
	picked, err := filterOf(filter.Holder, filter.Resources)
	if err != nil {
		return nil, err
	}
	next := s.backend.History(picked)
	return func() ([]Event, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		events, err := next()
		return slices.DeleteFunc(events, func(e Event) bool { return e.Date.Before(filter.Since) }), err
	}, nil
}
