// Package takeover claims a lease for the command line and the hooks, and runs a command
// under one, on record so that the next holder can stop it.
package takeover

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/access"
	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/eventview"
	"github.com/fencepost/fencepost/internal/lease/succession"
	"github.com/fencepost/fencepost/lease"
)

// A Claim asks for a lease that no earlier holder's command outlives.
type Claim struct {
	// Store is a directory, or a URL if Remote is set.
	Store        string
	Remote       *Remote
	Locks, Files []string
	Owner, Why   string
	TTL, Wait    time.Duration
	// These are as in lease.Request.
	Holder            string
	Shared, Reentrant bool
	Slots, HolderPID  int
	// Grace is the time between TERM and KILL for an earlier holder's tree.
	Grace time.Duration
	// Strict gives the lease back if such a tree cannot be stopped.
	Strict bool
}

// Resources returns the locks and the files as one list.
func (c Claim) Resources() []lease.Resource {
	var resources []lease.Resource
	for _, name := range c.Locks {
		resources = append(resources, lease.Lock(name))
	}
	for _, path := range c.Files {
		resources = append(resources, lease.File(path))
	}
	return resources
}

// Acquire takes a lease for a caller that runs no command, and passes it to handOver.
// If that fails, or ctx ends before it or while it is stuck, the lease is released,
// since nobody would have its token. A refusal is a *lease.HeldError, or
// keeper.ErrRefused.
func Acquire(ctx context.Context, claim Claim, listener keeper.Listener, handOver func(lease.Lease) error) error {
	c, err := newClaimant(claim, listener)
	if err != nil {
		return err
	}
	defer c.close()
	granted, err := c.acquire(ctx)
	if err != nil {
		return err
	}
	if err = ctx.Err(); err == nil {
		err = unlessStuck(ctx, handOverLimit, func() error { return handOver(granted) })
	}
	if err != nil {
		_ = c.store.Release(ctx, granted.Token)
	}
	return err
}

// Take is Acquire for a caller that already has claim.Store open, and keeps the lease itself.
func Take(ctx context.Context, store *lease.Store, claim Claim, listener keeper.Listener) (lease.Lease, error) {
	return (&claimant{Claim: claim, store: store, listener: listener}).acquire(ctx)
}

// handOverLimit lets a token that is already on its way arrive, and keep its lease.
const handOverLimit = 500 * time.Millisecond

// unlessStuck returns what call returns, or ctx's error if call is still at work a
// while after ctx has ended.
func unlessStuck(ctx context.Context, while time.Duration, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(while):
		return ctx.Err()
	}
}

// Refusal words a held resource for the user of a command.
func Refusal(held *lease.HeldError) string {
	if len(held.WaitingForCaller) > 0 || held.Unstopped != "" {
		return held.Error()
	}
	return held.Error() + "; use --wait to wait for it"
}

type claimant struct {
	Claim
	store    *lease.Store
	listener keeper.Listener
	tied     bool
	// hung says that a call to the store has not returned, so no other is waited for.
	hung bool
}

func newClaimant(claim Claim, listener keeper.Listener) (*claimant, error) {
	if claim.Remote != nil {
		store, err := claim.Remote.open(claim.Store)
		return &claimant{Claim: claim, store: store, listener: listener}, err
	}
	store, err := lease.Open(claim.Store)
	return &claimant{Claim: claim, store: store, listener: listener}, err
}

func (c *claimant) close() {
	if !c.hung {
		_ = c.store.Close()
	}
}

// acquire is granted the claim and takes over, or else leaves no lease.
func (c *claimant) acquire(ctx context.Context) (lease.Lease, error) {
	request := lease.Request{
		Resources: c.Resources(), TTL: c.TTL, Owner: c.Owner, Why: c.Why, Tied: c.tied,
		Shared: c.Shared, Slots: c.Slots, Holder: c.Holder, Reentrant: c.Reentrant, HolderPID: c.HolderPID,
	}
	access.SetTakeover(c.store, backend.Takeover{Grace: c.Grace, Lenient: !c.Strict, Listener: c.listener, Abort: ctx.Done()})
	granted, err := c.store.TryAcquire(ctx, request)
	if held, ok := errors.AsType[*lease.HeldError](err); ok && held.Unstopped == "" && c.Wait > 0 {
		c.listener.Waiting(err.Error())
		waiting, cancel := context.WithTimeout(ctx, c.Wait)
		defer cancel()
		granted, err = c.store.Acquire(waiting, request)
	}
	if granted.Previous != nil {
		c.listener.Warn(eventview.Warning(granted.Previous))
	}
	c.hung = errors.Is(err, succession.ErrHung)
	if errors.Is(err, lease.ErrStale) && !c.hung {
		err = keeper.Failure(keeper.ErrRefused, fmt.Sprintf("the lease ended while an earlier holder's command was being stopped: %v; try again", err))
	}
	return granted, err
}
