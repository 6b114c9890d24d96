package locks

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
)

const (
	// placeLife bounds the delay that a dead or frozen waiter causes. It is safe to put a place on
	// a timer, because a waiter that loses its place early only goes to the back of the queue.
	placeLife  = 3 * time.Second
	placeRenew = time.Second
	// readAgain bounds how long a watch on a member that is paused or cut off can hide a change.
	readAgain = 3 * time.Second
)

// A wait is the part of a claimant that is needed only if its locks are held.
type wait struct {
	// place is the claim that was last put in the queue, if any.
	place *claim
	// firstRevision is that of the cache when the wait began.
	firstRevision int64

	changes   clientv3.WatchChan
	stopWatch context.CancelFunc
	// renewPlaceAt is by Store.now.
	renewPlaceAt time.Duration
}

// rank returns the revision that created the claimant's place, which is its id for the rules. It is
// 0 if the cache has no such place.
func (c *claimant) rank() uint64 {
	if c.place == nil {
		return 0
	}
	if seen, ok := c.cache.claims[c.key(c.place)]; ok {
		return uint64(seen.created)
	}
	return 0
}

// join takes a place at the back of the queue.
func (c *claimant) join() error {
	timer, _, err := c.cluster.Timer(c.calls, placeLife)
	if err != nil {
		return err
	}
	c.place = c.newClaim(waiting)
	c.place.timer, c.renewPlaceAt = timer, c.now()+placeRenew
	answer, _, err := c.cluster.Commit(c.calls, nil, append(c.put(c.place), c.cache.get()))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return nil // it took too long; the next round joins again
	} else if err != nil {
		return err
	}
	return c.cache.takeFrom(answer)
}

// leave ends the wait, so that nobody is held up by it.
func (c *claimant) leave() {
	c.stopWatching()
	if c.place != nil {
		c.cluster.EndTimer(c.place.timer)
	}
}

func (c *claimant) stopWatching() {
	if c.changes != nil {
		c.stopWatch()
		c.changes = nil
	}
}

// awaitChange returns after at most that long, and sooner if the cache may have changed.
func (c *claimant) awaitChange(most time.Duration) error {
	if c.changes == nil {
		// To open a watch blocks while no member answers, so its context must end by itself.
		var watching context.Context
		watching, c.stopWatch = context.WithTimeout(clientv3.WithRequireLeader(c.calls), readAgain)
		c.changes = c.cluster.Watch(watching, c.cache.prefix, clientv3.WithPrefix(), clientv3.WithRev(c.cache.revision+1))
	}
	if c.place != nil {
		most = min(most, c.renewPlaceAt-c.now())
	}
	select {
	case change, open := <-c.changes:
		if !open || change.Canceled || change.Err() != nil {
			// A watch also ends if its revision was compacted, or its member lost the leader.
			c.stopWatching()
			if open {
				cluster.Sleep(c.calls, 50*time.Millisecond)
			}
			return c.cache.read(c.calls)
		}
		if err := c.cache.apply(change.Events); err != nil {
			return err
		}
	case <-time.After(most):
	case <-c.waits.Done():
		return nil
	}
	return c.keepPlace()
}

func (c *claimant) keepPlace() error {
	if c.place == nil || c.now() < c.renewPlaceAt {
		return nil
	}
	c.renewPlaceAt = c.now() + placeRenew
	err := c.cluster.RestartTimer(c.calls, c.place.timer)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return c.cache.read(c.calls)
	}
	return err
}
