package locks

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

// A view is what a claimant knows of the claims under one lock, or under all. It may be
// out of date, so every write that follows from it is conditional.
type view struct {
	store *Store
	// prefix is that of the keys in view.
	prefix string
	// revision is the one that the view is complete up to. At 0, the view is empty.
	revision int64
	claims   map[string]sighting // by key
	renewals map[string]renewal  // by key
}

// A renewal is such a key, and since when it has been seen at that revision.
type renewal struct {
	*mvccpb.KeyValue
	since time.Duration
}

// A sighting is a claim, and since when it has been seen at that revision.
type sighting struct {
	*claim
	since time.Duration
}

func (s *Store) newView(locks []resource.Key) *view {
	v := &view{store: s, prefix: s.cluster.Key(area) + "/"}
	if len(locks) == 1 {
		v.prefix = s.cluster.Key(area, locks[0].Name) + "/"
	}
	return v
}

// widen takes in all locks if a claim in view is for another one too. The rules ask whether
// such a waiter's turn has come, and such a lease may have its renewals under the other lock.
// It reports whether the view must be read again.
func (v *view) widen() bool {
	all := v.store.newView(nil).prefix
	if v.prefix == all || !slices.ContainsFunc(slices.Concat(v.inOrder(held), v.inOrder(waiting)), func(c *claim) bool { return len(c.Locks) > 1 }) {
		return false
	}
	v.prefix = all
	return true
}

func (v *view) read(ctx context.Context) error {
	answer, err := v.store.cluster.Read(ctx, v.prefix, clientv3.WithPrefix())
	if err != nil {
		return err
	}
	return v.replace(answer.Kvs, answer.Header.Revision)
}

// get is the operation that reads the view in a transaction, as its last.
func (v *view) get() clientv3.Op { return clientv3.OpGet(v.prefix, clientv3.WithPrefix()) }

// takeFrom takes the answer to get.
func (v *view) takeFrom(answer *clientv3.TxnResponse) error {
	last := answer.Responses[len(answer.Responses)-1].Response.(*etcdserverpb.ResponseOp_ResponseRange)
	return v.replace(last.ResponseRange.Kvs, answer.Header.Revision)
}

func (v *view) replace(kvs []*mvccpb.KeyValue, revision int64) error {
	before, renewals := v.claims, v.renewals
	v.claims, v.renewals, v.revision = make(map[string]sighting, len(kvs)), map[string]renewal{}, revision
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

// apply takes in the events of a watch, which may be older than the view.
func (v *view) apply(events []*clientv3.Event) error {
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

// add reads the clock after the claim has arrived, and so after its holder sent it.
func (v *view) add(kv *mvccpb.KeyValue) error {
	if isRenewal(kv) {
		v.renewals[string(kv.Key)] = renewal{kv, v.store.now()}
		return nil
	}
	c, err := decode(kv)
	if err == nil {
		v.claims[string(kv.Key)] = sighting{c, v.store.now()}
	}
	return err
}

// renewed adds its last renewal to a sighting, which then counts from the later of the two.
func (v *view) renewed(seen sighting) sighting {
	if r, ok := v.renewals[v.store.renewalKey(seen.claim)]; ok {
		return sighting{seen.renewedBy(r.KeyValue), max(seen.since, r.since)}
	}
	return seen
}

// inOrder returns each claim with that role once, oldest first.
func (v *view) inOrder(role string) (claims []*claim) {
	for _, seen := range v.claims {
		if seen.role == role {
			claims = append(claims, v.renewed(seen).claim)
		}
	}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.created, b.created) })
	return slices.CompactFunc(claims, func(a, b *claim) bool { return a.created == b.created })
}

// state is for the rules, at time 0. Every lease that is stored counts as live, unless
// leftOut is true of it.
func (v *view) state(leftOut func(*claim) bool) *rules.State {
	var grants []*rules.Grant
	for _, c := range v.inOrder(held) {
		if leftOut == nil || !leftOut(c) {
			grants = append(grants, &rules.Grant{Ask: c.ask(), Token: c.token(), Expires: math.MaxInt64})
		}
	}
	var places []*rules.Place
	for _, c := range v.inOrder(waiting) {
		places = append(places, &rules.Place{Ask: c.ask(), ID: uint64(c.created), Until: math.MaxInt64})
	}
	return rules.Of(grants, places)
}

// inTheWay returns the leases that leave no room for a, oldest first.
func (v *view) inTheWay(state *rules.State, a *rules.Ask) (leases []sighting) {
	byToken := map[rules.Token]sighting{}
	for _, seen := range v.claims {
		if seen.role == held {
			byToken[seen.token()] = seen
		}
	}
	for _, g := range state.Behind(rules.Held, a, 0) {
		leases = append(leases, v.renewed(byToken[g.Token]))
	}
	return leases
}
