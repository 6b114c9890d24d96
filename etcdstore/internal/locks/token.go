package locks

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// Find implements [service.Backend].
func (s *Store) Find(ctx context.Context, token rules.Token) (service.Lease, error) {
	c, err := s.shareTree(ctx, token)
	if c == nil && err == nil {
		c, err = s.current(ctx, token)
	}
	if err != nil {
		return service.Lease{}, err
	}
	return s.describe(c), nil
}

// Covers implements [service.Backend].
func (s *Store) Covers(ctx context.Context, token rules.Token, keys []rules.Key) error {
	_, err := s.covering(ctx, token, keys)
	return err
}

// Check implements [service.Backend].
func (s *Store) Check(ctx context.Context, token rules.Token, keys []rules.Key) error {
	l, err := s.covering(ctx, token, keys)
	if err == nil && l.Left <= 0 {
		return service.Stale(token, fmt.Sprintf("its lease expired %v ago", service.Brief(-l.Left)))
	}
	return err
}

func (s *Store) covering(ctx context.Context, token rules.Token, keys []rules.Key) (service.Lease, error) {
	if err := onlyLocks(keys); err != nil {
		return service.Lease{}, err
	}
	l, err := s.Find(ctx, token)
	if err != nil {
		return l, err
	}
	for _, key := range keys {
		if !l.Covers(key, 0) {
			return l, fmt.Errorf("%s is %w by token %d, which is for %s", service.List([]rules.Key{key}), service.ErrNotCovered, token, service.List(l.Keys))
		}
	}
	return l, nil
}

// Renew implements [service.Backend].
func (s *Store) Renew(ctx context.Context, token rules.Token, ttl time.Duration) (service.Lease, error) {
	for c, err := s.lastKnown(ctx, token); ; c, err = s.current(ctx, token) {
		if err != nil {
			return service.Lease{}, err
		}
		renewed := *c
		renewed.TTL, renewed.RenewedAt = cmp.Or(ttl, c.TTL), time.Now().UTC()
		if c.Tied && renewed.TTL < c.TTL {
			// A successor would go by the new TTL, and the holder, who may not hear of it, by the old.
			return service.Lease{}, fmt.Errorf("%w: the TTL of a tied lease on etcd cannot be shortened; it is %v", service.ErrInvalidInput, c.TTL)
		}
		if !c.Tied {
			if renewed.timer, renewed.TTL, err = s.timerFor(ctx, c, renewed.TTL); err != nil {
				return service.Lease{}, err
			}
		}
		sent := s.now()
		stored, err := s.commitRenewal(ctx, c, renewed)
		if err != nil {
			return service.Lease{}, err
		} else if stored != nil {
			// Answers can come out of order, so the lease's end only moves forward.
			s.changeOwn(token, func(own *ownLease) { own.claim, own.safeUntil = stored, max(own.safeUntil, sent+stored.TTL) })
			if stored.timer != c.timer {
				s.cluster.EndTimer(c.timer)
			}
			return s.describe(stored), nil
		}
	}
}

// timerFor returns a timer that has ttl left, for an untied lease. That is its own one if
// possible, since its keys would have to be written again to move to another.
func (s *Store) timerFor(ctx context.Context, c *claim, ttl time.Duration) (clientv3.LeaseID, time.Duration, error) {
	if (ttl + time.Second - 1).Truncate(time.Second) == c.TTL {
		if err := s.cluster.RestartTimer(ctx, c.timer); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return c.timer, c.TTL, err
		}
	}
	return s.cluster.Timer(ctx, ttl)
}

// commitRenewal returns renewed as it is stored, or nil if the lease has changed since old.
// It writes the whole record only if more than the date is new.
func (s *Store) commitRenewal(ctx context.Context, old *claim, renewed claim) (*claim, error) {
	writes := []clientv3.Op{clientv3.OpPut(s.renewalKey(old), cluster.Date(renewed.RenewedAt), clientv3.WithLease(renewed.timer))}
	whole := old.Format != format || renewed.TTL != old.TTL || renewed.timer != old.timer
	if whole {
		renewed.Format = format
		writes = append(writes, s.put(&renewed)...)
	}
	answer, unsure, err := s.cluster.Commit(ctx, s.unchanged(old), writes, s.get(old))
	switch {
	case err != nil:
		return nil, err
	case answer.Succeeded:
		renewed.renewal = answer.Header.Revision
		if whole {
			renewed.revision = answer.Header.Revision
		}
		return &renewed, nil
	case !unsure:
		if renewed.timer != old.timer {
			s.cluster.EndTimer(renewed.timer)
		}
		return nil, nil
	}
	// The condition may have failed because of our own earlier try, which got no answer. That one
	// bears our date to the nanosecond, so it can be recognised. Simply starting again could go on
	// for ever on a slow cluster, where no first try is answered in time.
	stored, err := leaseAmong(answer.Responses[0].GetResponseRange().Kvs)
	if stored == nil || stored.Ended != nil || !stored.RenewedAt.Equal(renewed.RenewedAt) {
		return nil, err
	}
	return stored, nil
}

// Release implements [service.Backend].
func (s *Store) Release(ctx context.Context, token rules.Token) error {
	ctx = context.WithoutCancel(ctx)
	own, ok := s.owned(token)
	if !ok || s.open.Err() != nil {
		return s.end(ctx, token, ending{})
	}
	inTime := s.now() < own.safeUntil
	last, unsure, err := s.evict(ctx, own.claim)
	switch {
	case err != nil:
		return err
	case last == nil && unsure && inTime:
		return nil // an earlier try removed it, or a successor did after its holder had stopped
	case last == nil:
		return service.Stale(token, service.NoSuchLease)
	case last.Ended != nil:
		return service.Stale(token, last.Ended.String())
	}
	return nil
}

// Break implements [service.Backend].
func (s *Store) Break(ctx context.Context, broken rules.Breakage) error {
	return s.end(ctx, broken.Token, ending{Broken: true, By: broken.By, Why: broken.Why})
}

// Evict implements [service.Remote].
func (s *Store) Evict(ctx context.Context, token rules.Token) error {
	c, err := s.lookUp(ctx, token)
	if c != nil {
		_, _, err = s.evict(ctx, c)
	}
	return err
}

// evict removes a lease whose holder has stopped, and returns it as it was then, or nil.
// unsure says that a try which got no answer may have removed it.
func (s *Store) evict(ctx context.Context, c *claim) (last *claim, unsure bool, err error) {
	ops := []clientv3.Op{clientv3.OpGet(s.key(c)), clientv3.OpDelete(s.treeKey(s.boot, c.token()))}
	answer, unsure, err := s.cluster.Commit(ctx, nil, append(ops, s.remove(c)...))
	if err != nil {
		return nil, unsure, err
	}
	s.forget(c.token())
	last, err = leaseAmong(answer.Responses[0].GetResponseRange().Kvs)
	return last, unsure, err
}

// end makes a token stale, for a caller who may not be its holder.
func (s *Store) end(ctx context.Context, token rules.Token, how ending) error {
	for mayHaveEnded := false; ; {
		c, err := s.lookUp(ctx, token)
		switch {
		case err != nil:
			return err
		case (c == nil || c.Ended != nil) && mayHaveEnded:
			return nil
		case c == nil || c.Ended != nil:
			return s.whyStale(ctx, token, c)
		}
		answer, unsure, err := s.cluster.Commit(ctx, s.unchanged(c), s.ending(*c, how))
		if err != nil {
			return err
		}
		if answer.Succeeded {
			if !how.Broken {
				s.cluster.EndTimer(c.timer)
			}
			return nil
		}
		mayHaveEnded = mayHaveEnded || unsure
	}
}

// ending returns the operations that end a lease. A tied one is only marked as ended, and keeps its
// locks, since its holder may still be at work.
func (s *Store) ending(c claim, how ending) []clientv3.Op {
	if c.Tied {
		c.Ended = &how
		return s.put(&c)
	}
	if !how.Broken {
		return s.remove(&c)
	}
	// The reason is kept for as long as the lease would have lasted.
	reason, _ := json.Marshal(how) // none of its fields can fail
	return append(s.remove(&c), clientv3.OpPut(s.reasonKey(c.token()), string(reason), clientv3.WithLease(c.timer)))
}

func (s *Store) reasonKey(token rules.Token) string {
	return s.cluster.Key("broken", strconv.FormatInt(int64(token), 10))
}

// lastKnown is like current, but does not ask etcd about one of this Store's own leases. The result
// may be out of date, so any write that uses it must be conditional.
func (s *Store) lastKnown(ctx context.Context, token rules.Token) (*claim, error) {
	if own, ok := s.owned(token); ok && s.open.Err() == nil {
		return own.claim, nil
	}
	return s.current(ctx, token)
}

// current returns token's lease, unless that has ended.
func (s *Store) current(ctx context.Context, token rules.Token) (*claim, error) {
	c, err := s.lookUp(ctx, token)
	if err == nil && (c == nil || c.Ended != nil) {
		return nil, s.whyStale(ctx, token, c)
	}
	return c, err
}

// lookUp returns what is stored under a token, or nil.
func (s *Store) lookUp(ctx context.Context, token rules.Token) (*claim, error) {
	if s.open.Err() != nil {
		return nil, service.ErrClosed
	}
	if token <= 0 { // etcd would take it for no filter at all
		return nil, nil
	}
	own, ok := s.owned(token)
	c := own.claim
	if !ok {
		answer, err := s.cluster.Read(ctx, s.cluster.Key(area)+"/", clientv3.WithPrefix(), clientv3.WithMinCreateRev(int64(token)), clientv3.WithMaxCreateRev(int64(token)))
		if err != nil {
			return nil, err
		} else if c, err = leaseAmong(answer.Kvs); c == nil {
			return nil, err
		}
	}
	answer, err := s.cluster.Read(ctx, s.key(c), clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	return leaseAmong(answer.Kvs)
}

// leaseAmong decodes a lease from its keys, which are in etcd's order. It returns nil if there are
// none, or only a renewal.
func leaseAmong(kvs []*mvccpb.KeyValue) (*claim, error) {
	if len(kvs) == 0 || isRenewal(kvs[0]) {
		return nil, nil
	}
	c, err := decode(kvs[0])
	if err != nil || c.role != held {
		return nil, err
	} else if last := kvs[len(kvs)-1]; isRenewal(last) {
		return c.renewedBy(last), nil
	}
	return c, nil
}

// whyStale returns the error for a token whose lease is c, which has ended or is nil.
func (s *Store) whyStale(ctx context.Context, token rules.Token, c *claim) error {
	if c != nil {
		return service.Stale(token, c.Ended.String())
	}
	s.forget(token)
	// One short try is enough for what only adds to the message.
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	var how ending
	if answer, err := s.cluster.Read(ctx, s.reasonKey(token)); err == nil && len(answer.Kvs) > 0 && json.Unmarshal(answer.Kvs[0].Value, &how) == nil {
		return service.Stale(token, how.String())
	}
	return service.Stale(token, service.NoSuchLease)
}
