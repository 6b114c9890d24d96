package etcdstore

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.TestsAtOnce = 13
	testhelpers.Main(m, nil)
}

var ctx = context.Background()

// eachEtcd runs test on a new server of each version.
func eachEtcd(t *testing.T, test func(*testing.T, testhelpers.Etcd)) {
	t.Parallel()
	for version, program := range testhelpers.EtcdPrograms(t) {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, testhelpers.StartEtcd(t, program, "http"))
		})
	}
}

func dial(t *testing.T, server testhelpers.Etcd) *clientv3.Client {
	t.Helper()
	client, _, err := Dial(ctx, server.URL("unused"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// A world is one empty store, on which a test opens as many handles as it has holders.
type world struct {
	*testing.T
	openStore func() (*lease.Store, error)
}

func localWorld(t *testing.T) world {
	dir := testhelpers.TempDir(t)
	return world{t, func() (*lease.Store, error) { return lease.Open(dir) }}
}

func etcdWorld(t *testing.T, client *clientv3.Client) world {
	prefix := rand.Text()
	return world{t, func() (*lease.Store, error) { return Leases(client, prefix) }}
}

func (w world) open() *lease.Store {
	w.Helper()
	store, err := w.openStore()
	require.NoError(w, err)
	w.Cleanup(func() { _ = store.Close() })
	return store
}

// on asks for a lease that outlasts any test.
func on(names ...string) lease.Request {
	request := lease.Request{TTL: time.Hour}
	for _, name := range names {
		request.Resources = append(request.Resources, lease.Lock(name))
	}
	return request
}

func with(request lease.Request, change func(*lease.Request)) lease.Request {
	change(&request)
	return request
}

func tied(request lease.Request, ttl time.Duration) lease.Request {
	request.Tied, request.TTL = true, ttl
	return request
}

func shared(name string) lease.Request {
	return with(on(name), func(r *lease.Request) { r.Shared = true })
}

func slotOf(n int, name string) lease.Request {
	return with(on(name), func(r *lease.Request) { r.Slots = n })
}

func (w world) granted(store *lease.Store, request lease.Request) lease.Lease {
	w.Helper()
	l, err := store.TryAcquire(ctx, request)
	require.NoError(w, err)
	return l
}

type refusal struct {
	Holders []lease.Lease
	Waiters []lease.Waiter
	text    string
}

func (w world) refused(store *lease.Store, request lease.Request) refusal {
	w.Helper()
	_, err := store.TryAcquire(ctx, request)
	var held *lease.HeldError
	require.ErrorAs(w, err, &held)
	return refusal{held.Holders, held.Waiters, held.Error()}
}

func (w world) status(store *lease.Store) lease.Status {
	w.Helper()
	status, err := store.Status(ctx)
	require.NoError(w, err)
	return status
}

type outcome struct {
	lease.Lease
	err error
}

// queue begins a wait, and returns once that has a place.
func (w world) queue(ctx context.Context, store *lease.Store, request lease.Request) <-chan outcome {
	w.Helper()
	request.Why = rand.Text()
	result := make(chan outcome, 1)
	go func() {
		l, err := store.Acquire(ctx, request)
		result <- outcome{l, err}
	}()
	testhelpers.Until(w, "the waiter has a place", func() bool {
		waiters := w.status(store).Waiters
		return len(waiters) > 0 && waiters[len(waiters)-1].Why == request.Why
	})
	return result
}

func (w world) served(result <-chan outcome) lease.Lease {
	w.Helper()
	select {
	case o := <-result:
		require.NoError(w, o.err)
		return o.Lease
	case <-time.After(testhelpers.Patience):
		w.Fatal("the waiter was never served")
		return lease.Lease{}
	}
}
