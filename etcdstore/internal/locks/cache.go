package locks

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A cache is what a claimant knows of the claims under one lock, or under all. It may be
// out of date, so every write that follows from it is conditional.
type cache struct {
	store *Store
	// prefix is that of the keys in the cache.
	prefix string
	// revision is the one that the cache is complete up to. At 0, the cache is empty.
	revision int64
	claims   map[string]cachedClaim // by key
	renewals map[string]renewal     // by key
}

// A renewal is a lease's renewal key, and since when it has been seen at that revision.
type renewal struct {
	*mvccpb.KeyValue
	since time.Duration
}

// A cachedClaim is a claim, and since when it has been seen at that revision.
type cachedClaim struct {
	*claim
	since time.Duration
}

func (s *Store) newCache(locks []rules.Key) *cache {
	v := &cache{store: s, prefix: s.cluster.Key(area) + "/"}
	if len(locks) == 1 {
		v.prefix = s.cluster.Key(area, locks[0].Name) + "/"
	}
	return v
}

// widen extends the cache to all locks if a claim in it is also for another lock. The rules need
// the other lock to tell whether such a waiter's turn has come, and such a lease may have its
// renewals under it. widen reports whether the cache must be read again.
func (v *cache) widen() bool {
	all := v.store.newCache(nil).prefix
	if v.prefix == all || !slices.ContainsFunc(slices.Concat(v.inOrder(held), v.inOrder(waiting)), func(c *claim) bool { return len(c.Locks) > 1 }) {
		return false
	}
	v.prefix = all
	return true
}

func (v *cache) read(ctx context.Context) error {
	answer, err := v.store.cluster.Read(ctx, v.prefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	return v.replace(answer.Kvs, answer.Header.Revision)
}

// get returns the operation that reads the cache's keys. It must be the last of its transaction.
func (v *cache) get() clientv3.Op { return clientv3.OpGet(v.prefix, clientv3.WithPrefix()) }

// takeFrom fills the cache from a transaction that ended with get.
func (v *cache) takeFrom(answer *clientv3.TxnResponse) error {
	last := answer.Responses[len(answer.Responses)-1]
	return v.replace(last.GetResponseRange().Kvs, answer.Header.Revision)
}

func (v *cache) replace(kvs []*mvccpb.KeyValue, revision int64) error {
	before, renewals := v.claims, v.renewals
	v.claims, v.renewals, v.revision = make(map[string]cachedClaim, len(kvs)), map[string]renewal{}, revision
	for _, kv := range kvs {
		if seen, ok := before[string(kv.Key)]; ok && seen.revision == kv.ModRevision {
			v.claims[string(kv.Key)] = seen
		} else if seen, ok := renewals[string(kv.Key)]; ok && seen.ModRevision == kv.ModRevision {
			v.renewals[string(kv.Key)] = seen
		} else if err := v.add(kv); err != nil {
			return err
		}
	}
	return nil
}

// apply takes in the events of a watch, which may be older than the cache.
func (v *cache) apply(events []*clientv3.Event) error {
	known := v.revision
	for _, e := range events {
		if e.Kv.ModRevision <= known {
			continue
		}
		v.revision = e.Kv.ModRevision
		if e.Type == mvccpb.DELETE {
			delete(v.claims, string(e.Kv.Key))
			delete(v.renewals, string(e.Kv.Key))
		} else if err := v.add(e.Kv); err != nil {
			return err
		}
	}
	return nil
}

// add stores a key that has just arrived. It reads the clock now, which is after the holder sent
// the write, so the holder's own count of its TTL always ends first.
func (v *cache) add(kv *mvccpb.KeyValue) error {
	if isRenewal(kv) {
		v.renewals[string(kv.Key)] = renewal{kv, v.store.now()}
		return nil
	}
	c, err := decode(kv)
	if err == nil {
		v.claims[string(kv.Key)] = cachedClaim{c, v.store.now()}
	}
	return err
}

// renewed returns a cachedClaim with its last renewal applied. Its TTL then counts from when that
// renewal was seen.
func (v *cache) renewed(seen cachedClaim) cachedClaim {
	if r, ok := v.renewals[v.store.renewalKey(seen.claim)]; ok {
		return cachedClaim{seen.renewedBy(r.KeyValue), max(seen.since, r.since)}
	}
	return seen
}

// inOrder returns each claim with that role once, oldest first.
func (v *cache) inOrder(role string) (claims []*claim) {
	for _, seen := range v.claims {
		if seen.role == role {
			claims = append(claims, v.renewed(seen).claim)
		}
	}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.created, b.created) })
	return slices.CompactFunc(claims, func(a, b *claim) bool { return a.created == b.created })
}

// state builds a state for the rules to judge, at time 0. Every stored lease counts as live in it,
// except those for which leftOut is true.
func (v *cache) state(leftOut func(*claim) bool) *rules.State {
	var grants []*rules.Grant
	for _, c := range v.inOrder(held) {
		if leftOut == nil || !leftOut(c) {
			grants = append(grants, &rules.Grant{Claim: c.forRules(), Token: c.token(), Expires: math.MaxInt64})
		}
	}
	var places []*rules.Place
	for _, c := range v.inOrder(waiting) {
		places = append(places, &rules.Place{Claim: c.forRules(), ID: uint64(c.created), Until: math.MaxInt64})
	}
	return rules.Of(grants, places)
}

// inTheWay returns the leases that block the claim, oldest first.
func (v *cache) inTheWay(state *rules.State, want *rules.Claim) (leases []cachedClaim) {
	byToken := map[rules.Token]cachedClaim{}
	for _, seen := range v.claims {
		if seen.role == held {
			byToken[seen.token()] = seen
		}
	}
	for _, g := range state.Blockers(rules.Held, want, 0) {
		leases = append(leases, v.renewed(byToken[g.Token]))
	}
	return leases
}
