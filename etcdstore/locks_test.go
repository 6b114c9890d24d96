package etcdstore

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

// A network stands between a client and the real server, and can lose or delay a transaction.
type network struct {
	clientv3.KV
	// next, if set, is taken by the next transaction, and decides when that is sent.
	next atomic.Pointer[carrier]
	// beforeGet, if set, is called before each read of a key.
	beforeGet func(key string)
}

func (n *network) Get(ctx context.Context, key string, opts ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	if n.beforeGet != nil {
		n.beforeGet(key)
		ctx = context.WithoutCancel(ctx)
	}
	return n.KV.Get(ctx, key, opts...)
}

type carrier func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error)

type carried struct {
	clientv3.Txn
	carry carrier
}

func (n *network) Txn(ctx context.Context) clientv3.Txn {
	if carry := n.next.Swap(nil); carry != nil {
		return &carried{n.KV.Txn(context.WithoutCancel(ctx)), *carry}
	}
	return n.KV.Txn(ctx)
}

func (c *carried) If(cs ...clientv3.Cmp) clientv3.Txn     { c.Txn.If(cs...); return c }
func (c *carried) Then(ops ...clientv3.Op) clientv3.Txn   { c.Txn.Then(ops...); return c }
func (c *carried) Else(ops ...clientv3.Op) clientv3.Txn   { c.Txn.Else(ops...); return c }
func (c *carried) Commit() (*clientv3.TxnResponse, error) { return c.carry(c.Txn.Commit) }

var errLost = errors.New("the connection broke")

func (n *network) carryNext(carry carrier) { n.next.Store(&carry) }

// loseAnswer lets the next transaction take effect, and calls then before its sender sees an error.
func (n *network) loseAnswer(then func()) {
	n.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
		_, err := send()
		then()
		return nil, errors.Join(errLost, err)
	})
}

// holdBack fails the next transaction after calling then, and returns a function that
// delivers it late and says whether its conditions held.
func (n *network) holdBack(t *testing.T, then func()) (deliver func() bool) {
	late := make(chan func() (*clientv3.TxnResponse, error), 1)
	n.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
		late <- send
		then()
		return nil, errLost
	})
	return func() bool {
		answer, err := (<-late)()
		require.NoError(t, err)
		return answer.Succeeded
	}
}

// A link is a world in which one holder's transactions cross a network.
type link struct {
	world
	*network
	client     *clientv3.Client
	far, other *lease.Store
}

const linkPrefix = "link"

func newLink(t *testing.T, server testhelpers.Etcd) link {
	prefix := linkPrefix + "/" + strings.ReplaceAll(t.Name(), "/", "_")
	l := link{client: dial(t, server)}
	far := dial(t, server)
	l.network = &network{KV: far.KV}
	far.KV = l.network
	l.world = world{t, func() (*lease.Store, error) { return Leases(l.client, prefix) }}
	l.far, l.other = world{t, func() (*lease.Store, error) { return Leases(far, prefix) }}.open(), l.open()
	return l
}

// keys returns the keys that the test's claims have.
func (l link) keys() (keys []string) {
	answer, err := l.client.Get(ctx, "/"+linkPrefix+"/"+strings.ReplaceAll(l.Name(), "/", "_")+"/:locks/", clientv3.WithPrefix())
	require.NoError(l.T, err)
	for _, kv := range answer.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys
}

var etcdPromises = map[string]func(*testing.T, link){
	"a grant whose answer is lost is adopted": func(t *testing.T, l link) {
		l.loseAnswer(func() {})
		granted := l.granted(l.far, tied(on("db"), time.Hour))
		require.Equal(t, granted.Token, l.refused(l.other, on("db")).Holders[0].Token)
		require.NoError(t, l.far.Release(ctx, granted.Token))
		require.Empty(t, l.keys())
	},
	"a grant that arrives after its lease has ended fails": func(t *testing.T, l link) {
		deliver := l.holdBack(t, func() {})
		require.NoError(t, l.far.Release(ctx, l.granted(l.far, tied(on("db"), time.Hour)).Token))
		require.False(t, deliver())
		require.Empty(t, l.keys())
	},
	"a claim that is cancelled on its way leaves no lease": func(t *testing.T, l link) {
		for _, arrives := range []bool{true, false} {
			cancellable, cancel := context.WithCancel(ctx)
			interrupt := func() { cancel(); time.Sleep(20 * time.Millisecond) }
			deliver := func() bool { return false }
			if arrives {
				l.loseAnswer(interrupt)
			} else {
				deliver = l.holdBack(t, interrupt)
			}
			if granted, err := l.far.TryAcquire(cancellable, tied(on("db"), time.Hour)); err == nil {
				require.NoError(t, l.far.Release(ctx, granted.Token)) // the retry was quicker than the cancellation
			}
			require.False(t, deliver())
			require.Empty(t, l.keys())
		}
	},
	"a late renewal neither shortens a lease nor undoes a break": func(t *testing.T, l link) {
		granted := l.granted(l.far, tied(on("db"), time.Minute))
		deliver := l.holdBack(t, func() {})
		for _, ttl := range []time.Duration{0, time.Hour} {
			_, err := l.far.Renew(ctx, granted.Token, ttl)
			require.NoError(t, err)
		}
		require.False(t, deliver())
		require.NoError(t, l.other.Break(ctx, granted.Token, "bob", "stuck"))
		_, err := l.far.Renew(ctx, granted.Token, 0)
		require.ErrorIs(t, err, lease.ErrStale)
	},
	"a holder counts its time from when it sent the renewal": func(t *testing.T, l link) {
		const delay = 300 * time.Millisecond
		granted := l.granted(l.far, tied(on("db"), time.Hour))
		l.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
			defer time.Sleep(delay)
			return send()
		})
		renewed, err := l.far.Renew(ctx, granted.Token, 0)
		require.NoError(t, err)
		require.LessOrEqual(t, renewed.Remaining, time.Hour-delay)
	},
	"a lease that is renewed at the last moment is not displaced": func(t *testing.T, l link) {
		granted := l.granted(l.other, tied(on("db"), 2*time.Second))
		waiting, cancel := context.WithCancel(ctx)
		waiter := l.queue(waiting, l.far, on("db"))
		l.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
			defer cancel()
			_, _ = l.other.Renew(ctx, granted.Token, time.Hour)
			return send()
		})
		require.Error(t, (<-waiter).err)
		require.NoError(t, l.other.Check(ctx, granted.Token))
	},
	"a wrong date neither displaces a lease early nor one that is renewed": func(t *testing.T, l link) {
		const ttl = 2 * time.Second
		l.granted(l.far, tied(on("db"), ttl))
		key := l.keys()[0]
		stored, err := l.client.Get(ctx, key)
		require.NoError(t, err)
		renewByAnOldDate := func() error {
			value := strings.Replace(string(stored.Kvs[0].Value), `"renewedAt":"2`, `"renewedAt":"1`, 1)
			_, err := l.client.Put(ctx, key, value)
			return err
		}
		require.NoError(t, renewByAnOldDate())
		began := time.Now()
		next := l.granted(l.other, on("db"))
		require.GreaterOrEqual(t, time.Since(began), ttl)
		require.Equal(t, lease.EventExpired, next.Previous.Kind)
		require.NoError(t, l.other.Release(ctx, next.Token))

		require.NoError(t, renewByAnOldDate())
		renewing, stop := context.WithCancel(ctx)
		defer stop()
		go func() {
			for renewing.Err() == nil && renewByAnOldDate() == nil {
				time.Sleep(20 * time.Millisecond)
			}
		}()
		l.refused(l.other, on("db"))
	},
	"neither a tied lease nor that of Do rests on an etcd lease": func(t *testing.T, l link) {
		l.granted(l.far, tied(on("db"), time.Hour))
		require.NoError(t, l.far.Do(ctx, on("work"), func(context.Context, lease.Lease) error {
			for _, key := range l.keys() {
				stored, err := l.client.Get(ctx, key)
				require.NoError(t, err)
				require.Zero(t, stored.Kvs[0].Lease)
			}
			require.Len(t, l.keys(), 2)
			return nil
		}))
	},
	"a tied lease that another has ended keeps its lock until its holder lets go": func(t *testing.T, l link) {
		for _, end := range []func(lease.Token) error{
			func(token lease.Token) error { return l.other.Break(ctx, token, "bob", "stuck") },
			func(token lease.Token) error { return l.other.Release(ctx, token) },
		} {
			granted := l.granted(l.far, tied(on("db"), time.Hour))
			require.NoError(t, end(granted.Token))
			l.requireStale(l.other, granted.Token)
			l.refused(l.other, on("db"))
			require.ErrorIs(t, l.far.Release(ctx, granted.Token), lease.ErrStale)
			require.Empty(t, l.keys())
		}
	},
	"nobody can shorten a tied lease": func(t *testing.T, l link) {
		_, err := l.other.Renew(ctx, l.granted(l.far, tied(on("db"), time.Hour)).Token, time.Second)
		require.ErrorIs(t, err, lease.ErrInvalidInput)
	},
	"a waiter whose place was deleted is still served": func(t *testing.T, l link) {
		granted := l.granted(l.other, on("db"))
		waiter := l.queue(t.Context(), l.far, on("db"))
		place := l.keys()[1]
		_, err := l.client.Delete(ctx, place)
		require.NoError(t, err)
		testhelpers.Until(t, "it has a new place", func() bool { return len(l.keys()) == 2 })
		require.NoError(t, l.other.Release(ctx, granted.Token))
		l.served(waiter)
	},
	"a claim that cannot be read is an error, and never free": func(t *testing.T, l link) {
		l.granted(l.far, tied(on("db"), time.Hour))
		for _, value := range []string{"", "{}", `{"format":"etcd-claim/3"}`, `{"format":"etcd-claim/2"}`, `{"format":"etcd-claim/1"}`} {
			_, err := l.client.Put(ctx, l.keys()[0], value)
			require.NoError(t, err)
			_, err = l.other.TryAcquire(ctx, on("db"))
			require.ErrorContains(t, err, l.keys()[0])
			require.NotErrorIs(t, err, lease.ErrHeld)
		}
	},
	"a claim as version 1 stored it still holds": func(t *testing.T, l link) {
		sample, err := os.ReadFile("testdata/claim-1.json")
		require.NoError(t, err)
		l.granted(l.far, tied(on("gpu"), time.Hour))
		_, err = l.client.Put(ctx, l.keys()[0], string(sample))
		require.NoError(t, err)
		stored := l.status(l.other).Leases[0]
		stored.Token, stored.ExpiresAt = 0, time.Time{}
		require.Equal(t, lease.Lease{
			Claims: []lease.Claim{{Kind: lease.KindLock, Key: "gpu", Label: "GPU"}}, Owner: "ann", Why: "training", Host: "web-1",
			HolderID: "2a", TTL: 30 * time.Second, Tied: true, Slots: 4, Slot: 1, Holder: "batch",
		}, stored)
	},
	"what needs one machine is refused with the reason": func(t *testing.T, l link) {
		_, file := l.far.TryAcquire(ctx, with(on("db"), func(r *lease.Request) { r.Resources = append(r.Resources, lease.File("a")) }))
		_, process := l.far.TryAcquire(ctx, with(on("db"), func(r *lease.Request) { r.HolderPID = os.Getpid() }))
		_, history := l.far.History(ctx, lease.HistoryFilter{})
		_, write := l.far.WriteWith(ctx, 1, "a", strings.NewReader(""), lease.WriteOptions{})
		for _, err := range []error{file, process, history, write} {
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorContains(t, err, "on etcd: ")
		}
		require.Empty(t, l.keys())
	},
}

func TestLocksHoldWhateverTheNetworkAndOtherHostsDo(t *testing.T) {
	eachEtcd(t, func(t *testing.T, server testhelpers.Etcd) {
		for name, promise := range etcdPromises {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				promise(t, newLink(t, server))
			})
		}
	})
}

func TestNoNameOrPrefixReachesAnotherStore(t *testing.T) {
	eachEtcd(t, func(t *testing.T, server testhelpers.Etcd) {
		client := dial(t, server)
		in := func(prefix string) (world, *lease.Store) {
			w := world{t, func() (*lease.Store, error) { return Leases(client, prefix) }}
			return w, w.open()
		}
		w, prod := in("prod")
		for _, name := range []string{"db", "../staging/:locks/db", "/", "..", "%2e%2e/x", "\u00ff"} {
			w.granted(prod, tied(on(name), time.Hour))
		}
		everything, err := client.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithKeysOnly())
		require.NoError(t, err)
		require.Len(t, everything.Kvs, 7)
		require.Equal(t, "/prod/:id", string(everything.Kvs[0].Key))
		for _, kv := range everything.Kvs[1:] {
			require.Regexp(t, `^/prod/:locks/[^/]+/held/[A-Z2-7]+$`, string(kv.Key))
		}

		_, same := in("/prod/")
		token := w.refused(same, on("db")).Holders[0].Token
		for _, prefix := range []string{"pro", "prod2", "prod/locks", "staging"} {
			_, other := in(prefix)
			require.Empty(t, w.status(other).Leases)
			w.requireStale(other, token)
		}
		for _, prefix := range []string{"", "/", "a//b", "a/../b", "prod/:locks", "a b", "a\n"} {
			_, err := Leases(client, prefix)
			require.ErrorIs(t, err, lease.ErrInvalidInput, prefix)
		}
	})
}
