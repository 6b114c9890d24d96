// Package etcdstore keeps named locks and attempts in etcd, so that they hold across hosts.
//
// Every call needs a leader. One that gets no answer is tried again for 10 seconds, and
// then fails with the cause. Such a failure is never reported as a lock that is held.
//
// A holder that is cut off must stop its own work in time. One that is frozen, overloaded or
// in a paused virtual machine can be late, and so can a request that it has already sent. For
// those, have the system that receives the writes check the token. docs/hosts.md says how,
// and what to do after a restore.
package etcdstore

import (
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/etcdstore/internal/locks"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/lease"
)

// Leases returns the leases under a prefix such as "prod". It makes no call, and closing
// the store leaves the client open. The store differs from a local one in these ways:
//
//   - It has only named locks, up to 50 in a claim. Files, writes, history and
//     [lease.Request.HolderPID] are refused with [errors.ErrUnsupported].
//   - A token is greater than all before it, but tokens are not consecutive.
//   - A tied lease does not end when its process dies, since no other host can see that. It
//     ends once a successor has watched it go unrenewed for its whole TTL, and
//     [lease.Store.TryAcquire] takes that time if the lease looks overdue. If another Store
//     breaks or releases it, its token is stale at once, but it keeps its locks until its
//     holder releases it or is displaced. Its TTL cannot be shortened.
//   - Any other lease is ended by etcd. Its TTL is rounded up to whole seconds, 2 at least.
//     A change of leader can lengthen it or cut it short, so only its token protects it.
//   - [lease.Store.Do] always takes a tied lease, and cancels its function's context while
//     there is still time to stop.
func Leases(client *clientv3.Client, prefix string) (*lease.Store, error) {
	c, err := open(client, prefix)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", lease.ErrInvalidInput, err)
	}
	return (*lease.Store)(service.New(locks.Open(c))), nil
}

func open(client *clientv3.Client, prefix string) (cluster.Cluster, error) {
	if client == nil {
		return cluster.Cluster{}, errors.New("the etcd client is nil")
	}
	return cluster.New(client, prefix)
}
