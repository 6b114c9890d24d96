// Package heads keeps the heads of runs in etcd. No key is tied to a lease of etcd's:
//
//	ROOT:heads/RUN            the run's last attempt
//	ROOT:renewed/RUN          when that was last renewed, if it can expire
//	ROOT:attempts/RUN/EPOCH   an earlier one, until gc removes it
package heads

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/attempt/head"
)

const headArea, renewalArea, earlierArea = "heads", "renewed", "attempts"

// A Store implements [head.Store].
type Store struct{ cluster cluster.Cluster }

// Open makes no call.
func Open(c cluster.Cluster) Store { return Store{c} }

// Read implements [head.Store].
func (s Store) Read(ctx context.Context, runID string) (head.Entry, error) {
	answer, err := s.cluster.Read(ctx, s.cluster.Key(headArea, runID))
	if err != nil {
		return head.Entry{}, err
	}
	return s.withRenewal(ctx, s.headAmong(runID, answer.Kvs))
}

// withRenewal reads a head's renewal, if it can have one. The head may have changed meanwhile,
// as it may at any time, and then no swap that rests on the result succeeds.
func (s Store) withRenewal(ctx context.Context, e head.Entry) (head.Entry, error) {
	if !e.Expirable() {
		return e, nil
	}
	answer, err := s.cluster.Read(ctx, s.renewalKey(e))
	if err != nil {
		return head.Entry{}, err
	}
	for _, kv := range answer.Kvs {
		e.Renewal, e.RenewedAt = kv.ModRevision, cluster.DateOf(kv.Value)
	}
	return e, nil
}

// Earlier implements [head.Store].
func (s Store) Earlier(ctx context.Context, runID string, epoch int) (head.Entry, error) {
	answer, err := s.cluster.Read(ctx, s.cluster.Key(earlierArea, runID, strconv.Itoa(epoch)))
	if err != nil {
		return head.Entry{}, err
	}
	return s.headAmong(runID, answer.Kvs), nil
}

// Heads implements [head.Store].
func (s Store) Heads(ctx context.Context) ([]head.Entry, error) {
	return s.entries(ctx, s.allOf(headArea))
}

// List implements [head.Store].
func (s Store) List(ctx context.Context, runID string) ([]head.Entry, error) {
	if runID == "" {
		return s.entries(ctx, s.allOf(earlierArea), s.allOf(headArea))
	}
	return s.entries(ctx, s.allOf(earlierArea, runID), clientv3.OpGet(s.cluster.Key(headArea, runID)))
}

func (s Store) allOf(area string, names ...string) clientv3.Op {
	return clientv3.OpGet(s.cluster.Key(area, names...)+"/", clientv3.WithPrefix())
}

func (s Store) entries(ctx context.Context, reads ...clientv3.Op) (entries []head.Entry, err error) {
	answer, _, err := s.cluster.Commit(ctx, nil, reads)
	if err != nil {
		return nil, err
	}
	for _, response := range answer.Responses {
		for _, kv := range response.GetResponseRange().Kvs {
			entries = append(entries, s.decode(kv))
		}
	}
	return entries, nil
}

// Swap implements [head.Store]. Once it has an answer the head is no longer old, so a try
// that is still on its way fails.
func (s Store) Swap(ctx context.Context, old head.Entry, next head.Record) (_ head.Entry, swapped bool, err error) {
	value, err := next.Encode()
	if err != nil {
		return head.Entry{}, false, err
	}
	key := s.key(old)
	conditions, then := s.unchanged(old), []clientv3.Op{clientv3.OpPut(key, value)}
	if old.Expirable() {
		then = append(then, clientv3.OpDelete(s.renewalKey(old)))
	}
	if next.Epoch > old.Epoch {
		conditions = append(conditions, s.cluster.NotVoid(next.Nonce))
	}
	if next.Epoch > old.Epoch && old.Epoch > 0 {
		earlier := old
		earlier.Earlier = true
		kept, err := old.Encode()
		if err != nil {
			return head.Entry{}, false, err
		}
		then = append(then, clientv3.OpPut(s.key(earlier), kept))
	}
	answer, _, err := s.cluster.Commit(ctx, conditions, then, clientv3.OpGet(key))
	switch {
	case err != nil:
		return head.Entry{}, false, err
	case answer.Succeeded:
		return head.Entry{RunID: old.RunID, Record: next, Revision: answer.Header.Revision, Created: cmp.Or(old.Created, answer.Header.Revision), Stored: value}, true, nil
	}
	now, err := s.headAfter(ctx, old.RunID, answer)
	return now, false, err
}

// Renew implements [head.Store].
func (s Store) Renew(ctx context.Context, old head.Entry) (_ head.Entry, renewed bool, err error) {
	now := old
	now.RenewedAt = time.Now().UTC()
	put := clientv3.OpPut(s.renewalKey(old), cluster.Date(now.RenewedAt))
	answer, _, err := s.cluster.Commit(ctx, s.unchanged(old), []clientv3.Op{put}, clientv3.OpGet(s.key(old)))
	switch {
	case err != nil:
		return head.Entry{}, false, err
	case answer.Succeeded:
		now.Renewal = answer.Header.Revision
		return now, true, nil
	}
	now, err = s.headAfter(ctx, old.RunID, answer)
	return now, false, err
}

// headAfter returns the head that a transaction has read as its first operation.
func (s Store) headAfter(ctx context.Context, runID string, answer *clientv3.TxnResponse) (head.Entry, error) {
	return s.withRenewal(ctx, s.headAmong(runID, answer.Responses[0].GetResponseRange().Kvs))
}

// Void implements [head.Store].
func (s Store) Void(ctx context.Context, runID, nonce string) (head.Entry, error) {
	answer, err := s.cluster.Void(ctx, nonce, clientv3.OpGet(s.cluster.Key(headArea, runID)))
	if err != nil {
		return head.Entry{}, err
	}
	return s.headAfter(ctx, runID, answer)
}

// Remove implements [head.Store].
func (s Store) Remove(ctx context.Context, e head.Entry) error {
	_, _, err := s.cluster.Commit(ctx, s.unchanged(e), []clientv3.Op{clientv3.OpDelete(s.key(e))})
	return err
}

// Forget implements [head.Store].
func (s Store) Forget(ctx context.Context, e head.Entry) (forgotten bool, err error) {
	var deletions []clientv3.Op
	for _, area := range []string{headArea, renewalArea, earlierArea, "once", "success", "refused"} {
		key := s.cluster.Key(area, e.RunID)
		deletions = append(deletions, clientv3.OpDelete(key), clientv3.OpDelete(key+"/", clientv3.WithPrefix()))
	}
	answer, _, err := s.cluster.Commit(ctx, s.unchanged(e), deletions, clientv3.OpGet(s.key(e)))
	// A transaction that had to be sent twice finds the head gone.
	return err == nil && (answer.Succeeded || len(answer.Responses[0].GetResponseRange().Kvs) == 0), err
}

// ID implements [head.Store].
func (s Store) ID(ctx context.Context) (string, error) { return s.cluster.ID(ctx) }

// Address implements [head.Store]. It is the store's URL, and after a "#" the client's namespace.
func (s Store) Address() string { return s.String() + "#" + url.PathEscape(namespaceOf(s.cluster.KV)) }

// namespaceOf returns what a client's wrappers from package namespace put before every key. That
// package has no way to ask, so this reads their fields, through any wrapper that embeds a KV.
func namespaceOf(kv clientv3.KV) (prefix string) {
	namespaced := reflect.TypeOf(namespace.NewKV(nil, "")).Elem()
	for v := reflect.Indirect(reflect.ValueOf(kv)); v.Kind() == reflect.Struct; {
		if v.Type() == namespaced {
			prefix = v.FieldByName("pfx").String() + prefix
		}
		inner, ok := v.Type().FieldByName("KV")
		if !ok || len(inner.Index) > 1 || inner.Type.Kind() != reflect.Interface {
			break
		}
		v = reflect.Indirect(v.Field(inner.Index[0]).Elem())
	}
	return prefix
}

// Dial opens the store at an Address. connect is given its URL.
func Dial(address string, connect func(url string) (client *clientv3.Client, prefix string, err error)) (head.Store, error) {
	at := strings.LastIndex(address, "#")
	client, prefix, err := connect(address[:at])
	if err != nil {
		return nil, err
	}
	if keys, _ := url.PathUnescape(address[at+1:]); keys != "" {
		client.KV = namespace.NewKV(client.KV, keys)
	}
	c, err := cluster.New(client, prefix)
	return Open(c), err
}

// String returns a URL for etcdstore.Dial. That takes nothing but hosts and ports, so an endpoint
// of another form, which might have a password in it, is left out.
func (s Store) String() string {
	scheme := "etcd"
	if slices.ContainsFunc(s.cluster.Endpoints(), func(endpoint string) bool { return strings.HasPrefix(endpoint, "https://") }) {
		scheme = "etcds"
	}
	return scheme + "://" + strings.Join(s.Endpoints(), ",") + strings.TrimSuffix(s.cluster.Root, "/")
}

// ClusterID implements [head.Store].
func (s Store) ClusterID(ctx context.Context) (uint64, error) {
	answer, err := s.cluster.Read(ctx, s.cluster.Root, clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return answer.Header.ClusterId, nil
}

// Endpoints implements [head.Store].
func (s Store) Endpoints() (members []string) {
	for _, endpoint := range s.cluster.Endpoints() {
		member := strings.TrimPrefix(strings.TrimPrefix(strings.TrimSuffix(endpoint, "/"), "http://"), "https://")
		if !strings.ContainsAny(member, "@/?#") {
			members = append(members, member)
		}
	}
	return members
}

func (s Store) key(e head.Entry) string {
	if e.Earlier {
		return s.cluster.Key(earlierArea, e.RunID, strconv.Itoa(e.Epoch))
	}
	return s.cluster.Key(headArea, e.RunID)
}

func (s Store) renewalKey(e head.Entry) string { return s.cluster.Key(renewalArea, e.RunID) }

// unchanged also holds for a head that was missing and still is.
func (s Store) unchanged(e head.Entry) []clientv3.Cmp {
	conditions := []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(s.key(e)), "=", e.Revision)}
	if e.Revision != 0 {
		conditions = append(conditions, clientv3.Compare(clientv3.Value(s.key(e)), "=", e.Stored))
	}
	if e.Expirable() {
		conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(s.renewalKey(e)), "=", e.Renewal))
	}
	return conditions
}

func (s Store) headAmong(runID string, kvs []*mvccpb.KeyValue) head.Entry {
	if len(kvs) == 0 {
		return head.Entry{RunID: runID}
	}
	return s.decode(kvs[0])
}

// decode takes the run's id from the key as it stands, since no character of one is escaped.
func (s Store) decode(kv *mvccpb.KeyValue) head.Entry {
	area, rest, _ := strings.Cut(strings.TrimPrefix(string(kv.Key), s.cluster.Root+":"), "/")
	runID, _, _ := strings.Cut(rest, "/")
	record, err := head.Decode(kv.Value)
	if err != nil {
		err = fmt.Errorf("the key %q in etcd: %w", kv.Key, err)
	}
	return head.Entry{RunID: runID, Record: record, Revision: kv.ModRevision, Created: kv.CreateRevision, Stored: string(kv.Value), Earlier: area == earlierArea, Damage: err}
}
