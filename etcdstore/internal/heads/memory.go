package heads

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
)

const (
	successFormat = "attempt-success/1"
	startsFormat  = "attempt-starts/1"
	// mostAtOnce keeps a transaction within etcd's limits on its operations and its size.
	mostAtOnce = 16
)

// Memory implements [head.Store].
func (s Store) Memory(runID string) journal.Memory { return memory{cluster: s.cluster, runID: runID} }

// MemoryOf implements [head.Store].
func (s Store) MemoryOf(e head.Entry) journal.Memory {
	sameRun := clientv3.Compare(clientv3.CreateRevision(s.cluster.Key(headArea, e.RunID)), "=", e.Created)
	return memory{s.cluster, e.RunID, []clientv3.Cmp{sameRun}}
}

// A memory is kept in these keys. No attempt on etcd publishes, so a once key has no path.
//
//	ROOT:once/RUN/KEY        a success with that once key
//	ROOT:once/RUN            the epoch up to which none of those is missing
//	ROOT:success/RUN/EPOCH   the last success that gc has removed
//	ROOT:refused/RUN         its first start, and those that were refused
type memory struct {
	cluster cluster.Cluster
	runID   string
	// conditions must hold, or a success is not written.
	conditions []clientv3.Cmp
}

type storedSuccess struct {
	Format string `json:"format"`
	journal.Success
}

func (m memory) keys() string  { return m.cluster.Key("once", m.runID) }
func (m memory) lasts() string { return m.cluster.Key("success", m.runID) + "/" }

func (m memory) Key(ctx context.Context, key, _ string) (*journal.Success, error) {
	return m.read(ctx, m.cluster.Key("once", m.runID, key))
}

func (m memory) KeepKeys(ctx context.Context, successes []journal.Success, through int) error {
	var ops []clientv3.Op
	seen := map[string]bool{} // A transaction may put a key only once.
	for _, s := range successes {
		if !seen[s.OnceKey] {
			ops = append(ops, putSuccess(m.cluster.Key("once", m.runID, s.OnceKey), s))
		}
		seen[s.OnceKey] = true
	}
	if through > 0 {
		ops = append(ops, clientv3.OpPut(m.keys(), strconv.Itoa(through)))
	}
	return m.commit(ctx, ops...)
}

func (m memory) Through(ctx context.Context) (int, error) {
	answer, err := m.cluster.Read(ctx, m.keys())
	if err != nil || len(answer.Kvs) == 0 {
		return 0, err
	}
	through, _ := strconv.Atoi(string(answer.Kvs[0].Value)) // Without it, every attempt is read.
	return max(through, 0), nil
}

func (m memory) Prune(ctx context.Context) error {
	answer, err := m.cluster.Read(ctx, m.keys()+"/", clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil || answer.Count <= journal.KeptKeys {
		return err
	}
	if answer, err = m.cluster.Read(ctx, m.keys()+"/", clientv3.WithPrefix()); err != nil {
		return err
	}
	byName := map[string]journal.Success{}
	for _, kv := range answer.Kvs {
		// One that is damaged stays, and goes on refusing its key.
		if s, err := decodeSuccess(kv); err == nil {
			byName[string(kv.Key)] = *s
		}
	}
	var ops []clientv3.Op
	for _, key := range journal.Outdated(byName) {
		ops = append(ops, clientv3.OpDelete(key))
	}
	return m.commit(ctx, ops...)
}

func (m memory) Last(ctx context.Context) (*journal.Success, error) {
	return m.read(ctx, m.lasts(), clientv3.WithPrefix())
}

// KeepLast pads the epoch, so that the keys sort by it and a late writer removes no later success.
func (m memory) KeepLast(ctx context.Context, s journal.Success) error {
	key := fmt.Sprintf("%s%010d", m.lasts(), s.Epoch)
	return m.commit(ctx, putSuccess(key, s), clientv3.OpDelete(m.lasts(), clientv3.WithRange(key)))
}

type storedStarts struct {
	Format string `json:"format"`
	journal.Starts
}

func (m memory) starts() string { return m.cluster.Key("refused", m.runID) }

func (m memory) Starts(ctx context.Context) (journal.Starts, error) {
	s, _, err := m.readStarts(ctx)
	return s, err
}

func (m memory) readStarts(ctx context.Context) (_ journal.Starts, revision int64, err error) {
	answer, err := m.cluster.Read(ctx, m.starts())
	if err != nil || len(answer.Kvs) == 0 {
		return journal.Starts{}, 0, err
	}
	return decodeStarts(answer.Kvs[0]), answer.Kvs[0].ModRevision, nil
}

// decodeStarts takes a damaged value for none, so that the next change replaces it.
func decodeStarts(kv *mvccpb.KeyValue) journal.Starts {
	var s storedStarts
	if json.Unmarshal(kv.Value, &s) != nil || s.Format != startsFormat {
		return journal.Starts{}
	}
	return s.Starts
}

func (m memory) ChangeStarts(ctx context.Context, change func(journal.Starts) journal.Starts) error {
	for {
		old, revision, err := m.readStarts(ctx)
		next := change(old)
		if err != nil || next == old {
			return err
		}
		value, _ := json.Marshal(storedStarts{startsFormat, next}) // It has only numbers, texts and dates of today.
		unchanged := clientv3.Compare(clientv3.ModRevision(m.starts()), "=", revision)
		answer, unsure, err := m.cluster.Commit(ctx, []clientv3.Cmp{unchanged}, []clientv3.Op{clientv3.OpPut(m.starts(), string(value))})
		if err != nil || unsure || answer.Succeeded {
			return err
		}
	}
}

// Starts implements [head.Store].
func (s Store) Starts(ctx context.Context) (map[string]journal.Starts, error) {
	prefix := s.cluster.Key("refused") + "/"
	answer, err := s.cluster.Read(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	byRun := map[string]journal.Starts{}
	for _, kv := range answer.Kvs {
		byRun[strings.TrimPrefix(string(kv.Key), prefix)] = decodeStarts(kv) // No character of a run id is escaped.
	}
	return byRun, nil
}

// read returns the last success that it finds, or nil.
func (m memory) read(ctx context.Context, key string, opts ...clientv3.OpOption) (*journal.Success, error) {
	answer, err := m.cluster.Read(ctx, key, opts...)
	if err != nil || len(answer.Kvs) == 0 {
		return nil, err
	}
	return decodeSuccess(answer.Kvs[len(answer.Kvs)-1])
}

// commit runs the operations in order, in as many transactions as that takes.
func (m memory) commit(ctx context.Context, ops ...clientv3.Op) error {
	for some := range slices.Chunk(ops, mostAtOnce) {
		if _, _, err := m.cluster.Commit(ctx, m.conditions, some); err != nil {
			return err
		}
	}
	return nil
}

func putSuccess(key string, s journal.Success) clientv3.Op {
	value, _ := json.Marshal(storedSuccess{successFormat, s}) // Its fields were read from JSON.
	return clientv3.OpPut(key, string(value))
}

func decodeSuccess(kv *mvccpb.KeyValue) (*journal.Success, error) {
	var s storedSuccess
	if json.Unmarshal(kv.Value, &s) != nil || s.Format != successFormat || s.Epoch < 1 {
		return nil, &journal.RecordError{Path: fmt.Sprintf("%q in etcd", kv.Key), Err: errors.New("it is damaged, or from a later version")}
	}
	return &s.Success, nil
}
