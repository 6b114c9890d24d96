package locks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// TryAcquire implements [service.Backend]. It does wait in one case: if only leases that look
// abandoned are in the way, it watches them for their TTL, and then removes them.
func (s *Store) TryAcquire(ctx context.Context, want rules.Claim) (service.Lease, error) {
	return s.acquire(ctx, want, false)
}

// Acquire implements [service.Backend]. A lock's name cannot change during a wait, so it asks once.
func (s *Store) Acquire(ctx context.Context, resolved func() (rules.Claim, error)) (service.Lease, error) {
	want, err := resolved()
	if err != nil {
		return service.Lease{}, err
	}
	return s.acquire(ctx, want, true)
}

// A claimant is one call of TryAcquire or Acquire.
type claimant struct {
	*Store
	want   rules.Claim
	queues bool
	cache  *cache
	// waits is the caller's context, and ends the waiting. calls is for requests to etcd. It
	// ignores the caller's deadline, because cutting a request short would leave its outcome
	// unknown.
	waits, calls context.Context
	wait
	// previous is the end of the last lease that this claimant displaced, if any.
	previous *service.Event
}

func (s *Store) acquire(ctx context.Context, want rules.Claim, queues bool) (service.Lease, error) {
	if err := checkSupported(want); err != nil {
		return service.Lease{}, err
	}
	calls, cancel := context.WithCancel(s.open)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	c := &claimant{Store: s, want: want, queues: queues, cache: s.newCache(want.Keys), waits: ctx, calls: calls}
	defer c.leave()
	l, err := c.run()
	if err != nil && s.open.Err() != nil {
		return l, service.ErrClosed
	}
	return l, err
}

// run loops until the claim is granted or refused. It begins with an empty cache, as if the locks
// were free, so that a free lock takes only one transaction.
func (c *claimant) run() (service.Lease, error) {
	for lookedAgain := false; ; {
		state := c.cache.state(nil)
		outcome := state.Judge(&c.want, c.rank(), 0)
		leases := c.cache.inTheWay(state, &c.want)
		expired, nextExpiry := c.expired(leases)
		var err error
		switch {
		case outcome == rules.Accepted:
			l, err := c.tryGrant(state.SlotFor(&c.want.Scope))
			if err != nil {
				return service.Lease{}, err
			} else if l.Token != 0 {
				l.Previous = c.previous
				return l, nil
			}
			continue
		case outcome != rules.Held:
			err = fmt.Errorf("the store would hold more than %d locks; release some", rules.MaxHeld)
		case c.cache.widen():
			c.stopWatching()
			err = c.cache.read(c.calls)
		case len(expired) > 0 && c.isNextAfter(expired):
			err = c.displace(expired[0])
		case !c.queues && !c.onlyOverdueInTheWay(), lookedAgain, errors.Is(c.waits.Err(), context.Canceled):
			return service.Lease{}, c.refusal(state, leases)
		case c.waits.Err() != nil:
			// The wait is over. Read once more before refusing, so that a cluster which has stopped
			// answering is reported as such, and not as a held lock.
			lookedAgain, err = true, c.cache.read(c.calls)
		case c.queues && c.rank() == 0:
			err = c.join()
		default:
			err = c.awaitChange(nextExpiry)
		}
		if err != nil {
			return service.Lease{}, err
		}
	}
}

// expired returns the tied leases that have been seen unchanged for their TTL, and how long it is
// until the next one will have been.
func (c *claimant) expired(leases []cachedClaim) (expired []*claim, nextExpiry time.Duration) {
	nextExpiry = math.MaxInt64
	for _, seen := range leases {
		switch left := seen.since + seen.TTL - c.now(); {
		case !seen.Tied:
		case left <= 0:
			expired = append(expired, seen.claim)
		default:
			nextExpiry = min(nextExpiry, left)
		}
	}
	return expired, nextExpiry
}

// isNextAfter reports whether the claim would be granted if those leases were gone. Only then does
// it remove them, because only the claimant that removes a lease is warned that its work may be
// half done.
func (c *claimant) isNextAfter(leases []*claim) bool {
	among := func(l *claim) bool {
		return slices.ContainsFunc(leases, func(other *claim) bool { return other.created == l.created })
	}
	return c.cache.state(among).Judge(&c.want, c.rank(), 0) != rules.Held
}

// displace removes an expired lease, unless it has changed since it was seen.
func (c *claimant) displace(old *claim) error {
	answer, unsure, err := c.cluster.Commit(c.calls, c.unchanged(old), append(c.remove(old), c.cache.get()), c.cache.get())
	if err == nil {
		err = c.cache.takeFrom(answer)
	}
	if err != nil {
		return err
	}
	if _, stays := c.cache.claims[c.key(old)]; answer.Succeeded || unsure && !stays {
		c.previous = old.displacement()
	}
	return nil
}

// onlyOverdueInTheWay reports whether the claim would be granted but for leases that look abandoned
// by their dates. A lease that has been renewed during this call does not count as abandoned,
// whatever its date says.
func (c *claimant) onlyOverdueInTheWay() bool {
	if c.firstRevision == 0 {
		c.firstRevision = c.cache.revision
	}
	overdue := func(old *claim) bool {
		return old.Tied && old.leftByTheDate() <= 0 && max(old.revision, old.renewal) <= c.firstRevision
	}
	return c.cache.state(overdue).Judge(&c.want, 0, 0) == rules.Accepted
}

func (c *claimant) refusal(state *rules.State, leases []cachedClaim) error {
	held := &service.HeldError{Holder: c.want.Holder, Ended: c.waits.Err()}
	for _, seen := range leases {
		held.Holders = append(held.Holders, c.describe(seen.claim))
	}
	for _, p := range state.Rivals(&c.want.Scope, 0, c.rank()) {
		held.Waiters = append(held.Waiters, p.Claim)
	}
	return held
}

func (c *claimant) newClaim(role string) *claim {
	n := &claim{role: role, id: rand.Text(), record: record{
		Format: format, Mode: c.want.Mode, TTL: c.want.TTL, Owner: c.want.Owner, Why: c.want.Why,
		Host: c.host, HolderID: c.holderID, Tied: c.want.Tied, RenewedAt: time.Now().UTC(),
	}}
	for _, key := range c.want.Keys {
		n.Locks = append(n.Locks, lock{key.Name, key.Label})
	}
	return n
}

// tryGrant stores the lease, unless a rival has come since the cache was read. In that case it
// updates the cache, and returns a lease with no token. After an error there is no lease, provided
// that etcd can still be reached.
func (c *claimant) tryGrant(slot int) (_ service.Lease, err error) {
	n := c.newClaim(held)
	n.Slot = slot
	if !n.Tied {
		if n.timer, n.TTL, err = c.cluster.Timer(c.calls, n.TTL); err != nil {
			return service.Lease{}, err
		}
	}
	sent := c.now()
	granted, err := c.commitGrant(n)
	if err != nil {
		return service.Lease{}, c.withdraw(n, err)
	} else if granted == nil {
		c.cluster.EndTimer(n.timer)
		return service.Lease{}, nil
	}
	c.place = nil // the grant has removed it
	l, err := c.handOver(granted, sent)
	if err == nil {
		return l, nil
	}
	c.forget(granted.token())
	if errors.Is(err, service.ErrStale) {
		_, _, err = c.evict(c.calls, granted)
		return service.Lease{}, cmp.Or(err, c.cache.read(c.calls))
	}
	return service.Lease{}, c.withdraw(n, err)
}

// commitGrant returns n as it is stored, or nil if it is not and never will be.
func (c *claimant) commitGrant(n *claim) (*claim, error) {
	conditions, then := []clientv3.Cmp{c.cluster.NotVoid(n.id)}, c.put(n)
	if c.place != nil {
		then = append(then, c.remove(c.place)...)
	}
	for _, l := range n.Locks {
		// A claimant with a place is ahead of any waiter that has come since, so only a new lease
		// can stop it.
		rivals := c.cluster.Key(area, l.Name) + "/"
		if c.rank() != 0 {
			rivals += held + "/"
		}
		conditions = append(conditions, clientv3.Compare(clientv3.CreateRevision(rivals).WithPrefix(), "<", c.cache.revision+1))
	}
	answer, unsure, err := c.cluster.Commit(c.calls, conditions, then, c.cache.get())
	switch {
	case err != nil:
		return nil, err
	case unsure:
		// A try that got no answer may have been granted, or may still arrive after this lease has
		// ended. Call it off, and see what is stored.
		if answer, err = c.cluster.Void(c.calls, n.id, c.get(n)); err != nil {
			return nil, err
		}
		granted, err := leaseAmong(answer.Responses[0].GetResponseRange().Kvs)
		if granted == nil && err == nil {
			err = c.cache.read(c.calls)
		}
		return granted, err
	case answer.Succeeded:
		n.created, n.revision = answer.Header.Revision, answer.Header.Revision
		return n, nil
	}
	return nil, c.cache.takeFrom(answer)
}

// handOver returns a new lease to its claimant. If the grant took long, it renews the lease first,
// so that the holder starts with most of its time.
func (c *claimant) handOver(granted *claim, sent time.Duration) (service.Lease, error) {
	if granted.Ended != nil {
		return service.Lease{}, service.ErrStale
	}
	if !c.noteGranted(granted, sent) {
		return service.Lease{}, service.ErrClosed
	}
	if l := c.describe(granted); l.Left > l.TTL*4/5 {
		return l, nil
	}
	l, err := c.Renew(c.calls, granted.token(), 0)
	if err == nil && l.Left <= 0 {
		return service.Lease{}, fmt.Errorf("etcd takes longer to answer than the lease lasts; ask for a TTL longer than %v", l.TTL)
	}
	return l, err
}

// withdraw undoes a grant that cannot be returned to its claimant, and returns cause.
func (c *claimant) withdraw(n *claim, cause error) error {
	ctx, cancel := cluster.CleanupContext()
	defer cancel()
	if _, err := c.cluster.Void(ctx, n.id, c.remove(n)...); err != nil {
		c.place = nil // one more call would only delay the error, and its timer ends it
	}
	return cause
}
