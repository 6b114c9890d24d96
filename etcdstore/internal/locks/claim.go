package locks

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

const (
	// oldFormat is still read. It has no renewal key, so the first renewal writes the claim again
	// in format. An older binary then refuses the claim as unreadable, where it would otherwise
	// miss the renewal and take the lease for expired.
	format, oldFormat = "etcd-claim/2", "etcd-claim/1"

	// A claim has one key under each of its locks, and all have the same value:
	//
	//	ROOT:locks/NAME/held/ID      a lease; the revision that created it is its token
	//	ROOT:locks/NAME/waiting/ID   a place in the queue; that revision is its rank
	area    = "locks"
	held    = "held"
	waiting = "waiting"

	// A lease that has been renewed has one more key, under its first lock only:
	//
	//	ROOT:locks/NAME/held/ID/renewed   the date of its last renewal
	renewalSuffix = "/renewed"
)

// A record is the value of a claim's keys.
type record struct {
	Format string `json:"format"`
	Locks  []lock `json:"locks"`
	rules.Mode
	TTL      time.Duration `json:"ttlNs"`
	Owner    string        `json:"owner"`
	Why      string        `json:"why,omitempty"`
	Host     string        `json:"host"`
	HolderID uint64        `json:"holderId,string"`
	Tied     bool          `json:"tied,omitempty"`
	// RenewedAt is by the writer's wall clock, which may be wrong. So no grant depends on it.
	RenewedAt time.Time `json:"renewedAt"`
	// Ended is set on a tied lease that somebody other than its holder has ended. Its token
	// is stale, but it keeps its locks, since its holder may still be at work.
	Ended *ending `json:"ended,omitempty"`
}

type lock struct {
	Name  string `json:"name"`
	Label string `json:"label"`
}

// An ending is a break, or else a release.
type ending struct {
	Broken bool   `json:"broken,omitempty"`
	By     string `json:"by,omitempty"`
	Why    string `json:"why,omitempty"`
}

func (e *ending) String() string {
	if e.Broken {
		return "its lease was broken by " + service.Who(e.By, e.Why)
	}
	return "its lease was released"
}

// A claim is a lease or a place, as it was at one revision.
type claim struct {
	record
	role, id          string
	created, revision int64
	timer             clientv3.LeaseID
	// renewal is the revision of its renewal's key, or 0.
	renewal int64
}

// isRenewal tells the key of a renewal from that of a claim, whose id is never that word.
func isRenewal(kv *mvccpb.KeyValue) bool { return strings.HasSuffix(string(kv.Key), renewalSuffix) }

// renewedBy returns c with the renewal that kv stores.
func (c claim) renewedBy(kv *mvccpb.KeyValue) *claim {
	c.renewal, c.RenewedAt = kv.ModRevision, cluster.DateOf(kv.Value)
	return &c
}

func decode(kv *mvccpb.KeyValue) (*claim, error) {
	parts := strings.Split(string(kv.Key), "/")
	c := &claim{
		role: parts[len(parts)-2], id: parts[len(parts)-1],
		created: kv.CreateRevision, revision: kv.ModRevision, timer: clientv3.LeaseID(kv.Lease),
	}
	err := json.Unmarshal(kv.Value, &c.record)
	switch {
	case err != nil:
	case c.Format != format && c.Format != oldFormat:
		err = fmt.Errorf("its format is %q, and this version reads %s", c.Format, format)
	case len(c.Locks) == 0 || c.TTL <= 0 || c.role != held && c.role != waiting:
		err = errors.New("it is incomplete")
	}
	if err != nil {
		return nil, fmt.Errorf("the key %q in etcd is no claim that can be read: %w; upgrade, or delete the key once its holder is gone", kv.Key, err)
	}
	return c, nil
}

func (c *claim) token() rules.Token { return rules.Token(c.created) }

func (c *claim) forRules() rules.Claim {
	plain := rules.Claim{Scope: rules.Scope{Mode: c.Mode}, TTL: c.TTL, Owner: c.Owner, Why: c.Why, Tied: c.Tied, ClientID: c.HolderID, Host: c.Host}
	for _, l := range c.Locks {
		plain.Keys = append(plain.Keys, rules.Key{Kind: rules.KindLock, Name: l.Name, Label: l.Label})
	}
	return plain
}

// displacement is the event of c's removal by a successor.
func (c *claim) displacement() *service.Event {
	ended := c.forRules()
	event := rules.Event{Kind: rules.Expired, Token: c.token(), Claim: &ended}
	if c.Ended != nil && c.Ended.Broken {
		event.Kind, event.Breakage = rules.Broken, &rules.Breakage{Token: c.token(), By: c.Ended.By, Why: c.Ended.Why}
	}
	return &service.Event{Event: event, Date: time.Now()}
}

// leftByTheDate estimates a lease's time left from its writer's wall clock. That may be wrong, so
// the estimate is used to refuse a token or to start watching a lease, but never to end one.
func (c *claim) leftByTheDate() time.Duration {
	left := min(time.Until(c.RenewedAt.Add(c.TTL)), c.TTL)
	if !c.Tied {
		return max(left, time.Millisecond) // etcd deletes it when it ends
	}
	return left
}

// key returns the claim's key under its first lock, which stands for all of them.
func (s *Store) key(c *claim) string { return s.cluster.Key(area, c.Locks[0].Name, c.role, c.id) }

func (s *Store) renewalKey(c *claim) string { return s.key(c) + renewalSuffix }

// get reads a claim with its renewal, for leaseAmong.
func (s *Store) get(c *claim) clientv3.Op { return clientv3.OpGet(s.key(c), clientv3.WithPrefix()) }

// unchanged is the condition that c is still there as it was seen, and has not been renewed.
func (s *Store) unchanged(c *claim) []clientv3.Cmp {
	return []clientv3.Cmp{
		clientv3.Compare(clientv3.ModRevision(s.key(c)), "=", c.revision),
		clientv3.Compare(clientv3.ModRevision(s.renewalKey(c)), "=", c.renewal),
	}
}

func (s *Store) put(c *claim) (ops []clientv3.Op) {
	value, _ := json.Marshal(c.record) // none of its fields can fail
	for _, l := range c.Locks {
		ops = append(ops, clientv3.OpPut(s.cluster.Key(area, l.Name, c.role, c.id), string(value), clientv3.WithLease(c.timer)))
	}
	return ops
}

func (s *Store) remove(c *claim) (ops []clientv3.Op) {
	for _, l := range c.Locks {
		ops = append(ops, clientv3.OpDelete(s.cluster.Key(area, l.Name, c.role, c.id)))
	}
	return append(ops, clientv3.OpDelete(s.renewalKey(c)))
}
