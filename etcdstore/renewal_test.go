package etcdstore

import (
	"context"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

// bytesWritten returns the size of the keys and values that write puts under a prefix.
func bytesWritten(t *testing.T, client *clientv3.Client, prefix string, write func()) (size int) {
	before, err := client.Get(ctx, prefix)
	require.NoError(t, err)
	write()
	written, err := client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithMinModRev(before.Header.Revision+1))
	require.NoError(t, err)
	require.NotEmpty(t, written.Kvs)
	for _, kv := range written.Kvs {
		size += len(kv.Key) - len(prefix) + len(kv.Value)
	}
	return size
}

func (l link) root() string {
	return "/" + linkPrefix + "/" + strings.ReplaceAll(l.Name(), "/", "_") + "/"
}

func (l link) renew(store *lease.Store, token lease.Token) {
	_, err := store.Renew(ctx, token, 0)
	require.NoError(l.T, err)
}

var renewalPromises = map[string]func(*testing.T, link){
	"a renewal writes a few bytes, and a release removes them": func(t *testing.T, l link) {
		var names []string
		for i := range 50 {
			names = append(names, "lock-"+strconv.Itoa(i))
		}
		for _, request := range []lease.Request{on(names...), tied(on(names...), time.Hour)} {
			token := l.granted(l.far, request).Token
			for _, store := range []*lease.Store{l.far, l.other, l.far} {
				require.Less(t, bytesWritten(t, l.client, l.root(), func() { l.renew(store, token) }), 100)
			}
			require.NoError(t, l.far.Release(ctx, token))
			require.Empty(t, l.keys())
		}
	},
	"renewals keep a lease, whichever of its locks a rival wants": func(t *testing.T, l link) {
		const ttl = 2 * time.Second
		untied := with(on("c", "d"), func(r *lease.Request) { r.TTL = ttl })
		tokens := []lease.Token{l.granted(l.far, tied(on("a", "b"), ttl)).Token, l.granted(l.far, untied).Token, l.granted(l.far, tied(on("e"), ttl)).Token}
		var waiters []<-chan outcome
		for _, name := range []string{"b", "d", "e"} {
			waiters = append(waiters, l.queue(t.Context(), l.open(), on(name)))
		}
		var renewed time.Time
		for until := time.Now().Add(2 * ttl); time.Now().Before(until); <-time.After(ttl / 10) {
			renewed = time.Now()
			for _, token := range tokens {
				l.renew(l.far, token)
				require.NoError(t, l.other.Check(ctx, token))
			}
		}
		for _, waiter := range waiters {
			l.served(waiter)
			require.GreaterOrEqual(t, time.Since(renewed), ttl)
		}
	},
	"a renewal at the last moment counts though it writes only the date": func(t *testing.T, l link) {
		granted := l.granted(l.other, tied(on("db"), 2*time.Second))
		waiting, cancel := context.WithCancel(ctx)
		waiter := l.queue(waiting, l.far, on("db"))
		l.carryNext(func(send func() (*clientv3.TxnResponse, error)) (*clientv3.TxnResponse, error) {
			defer cancel()
			_, _ = l.other.Renew(ctx, granted.Token, 0)
			return send()
		})
		require.Error(t, (<-waiter).err)
		require.NoError(t, l.other.Release(ctx, granted.Token))
	},
	"the revision of a renewal is no token": func(t *testing.T, l link) {
		l.renew(l.far, l.granted(l.far, tied(on("db"), time.Hour)).Token)
		renewal, err := l.client.Get(ctx, l.keys()[1])
		require.NoError(t, err)
		require.ErrorIs(t, l.other.Check(ctx, lease.Token(renewal.Kvs[0].CreateRevision)), lease.ErrStale)
	},
	// Version 1 does not look for renewals, and refuses any other format.
	"a claim of either version holds, and is of version 2 once it is renewed": func(t *testing.T, l link) {
		token := l.granted(l.far, tied(on("gpu"), time.Hour)).Token
		for _, name := range []string{"testdata/claim-1.json", "testdata/claim-2.json"} {
			sample, err := os.ReadFile(name)
			require.NoError(t, err)
			_, err = l.client.Put(ctx, l.keys()[0], string(sample))
			require.NoError(t, err)
			l.renew(l.other, token)
			require.Equal(t, "training", l.refused(l.other, on("gpu")).Holders[0].Why)
			stored, err := l.client.Get(ctx, l.keys()[0])
			require.NoError(t, err)
			require.Contains(t, string(stored.Kvs[0].Value), `"format":"etcd-claim/2"`)
		}
	},
	"a holder's leases are released after the context has ended": func(t *testing.T, l link) {
		l.granted(l.far, with(on("db"), func(r *lease.Request) { r.Holder = "ann" }))
		ended, cancel := context.WithCancel(ctx)
		cancel()
		released, err := l.far.ReleaseHolder(ended, "ann")
		require.NoError(t, err)
		require.Len(t, released, 1)
		require.Empty(t, l.keys())
	},
}

func TestRenewalsAreSmallAndCount(t *testing.T) {
	eachEtcd(t, func(t *testing.T, server testhelpers.Etcd) {
		for name, promise := range renewalPromises {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				promise(t, newLink(t, server))
			})
		}
	})
}
