// Package cluster makes the calls to etcd for one store. It tries each again through a change of
// leader, gives up within a stated time, and says why it failed.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// Limit is how long a call is tried again before it fails.
	Limit = 10 * time.Second
	// CleanupLimit is the time for tidying up after a call that has failed or was cancelled.
	CleanupLimit = 2 * time.Second

	// The first try is short, since it may have gone to a member that is paused, and the
	// next goes to another. Each later one gets half as long again, for a slow cluster.
	firstTry   = 500 * time.Millisecond
	retryPause = 50 * time.Millisecond
)

// A Cluster is one store's part of an etcd cluster.
type Cluster struct {
	*clientv3.Client
	// Root begins and ends with a slash. Every key of the store begins with it.
	Root string
	// id is the answer of [Cluster.ID], once there is one.
	id *atomic.Pointer[string]
}

// New returns the part of the cluster under prefix. Slashes around it make no difference.
func New(client *clientv3.Client, prefix string) (Cluster, error) {
	root, err := RootOf(prefix)
	return Cluster{client, root, new(atomic.Pointer[string])}, err
}

// RootOf returns [Cluster.Root] for a prefix.
func RootOf(prefix string) (string, error) {
	trimmed := strings.Trim(prefix, "/")
	if trimmed == "" {
		return "", errors.New("bad prefix: it is empty; give the store a name, such as prod")
	}
	for part := range strings.SplitSeq(trimmed, "/") {
		// A colon begins the store's own parts of a key, so that no store lies inside another's.
		if part == "" || part == "." || part == ".." || part[0] == ':' || strings.ContainsFunc(part, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
			return "", fmt.Errorf("bad prefix: %q has a part that is empty or only dots, begins with a colon, or has a space or a control character", prefix)
		}
	}
	return "/" + trimmed + "/", nil
}

// Key returns a key in one area of the store. Whatever is in a name stays inside its own part.
func (c Cluster) Key(area string, names ...string) string {
	parts := []string{c.Root + ":" + area}
	for _, name := range names {
		parts = append(parts, url.PathEscape(name))
	}
	return strings.Join(parts, "/")
}

// Commit runs a transaction, which must be safe to repeat. unsure says that a try ended
// with no answer. That one may have taken effect, or may still do so later.
func (c Cluster) Commit(ctx context.Context, conditions []clientv3.Cmp, then []clientv3.Op, otherwise ...clientv3.Op) (answer *clientv3.TxnResponse, unsure bool, err error) {
	err = c.Call(ctx, func(ctx context.Context) (err error) {
		answer, err = c.Txn(ctx).If(conditions...).Then(then...).Else(otherwise...).Commit()
		unsure = unsure || err != nil
		return err
	})
	return answer, unsure, err
}

// Read returns what the cluster has agreed on.
func (c Cluster) Read(ctx context.Context, key string, opts ...clientv3.OpOption) (answer *clientv3.GetResponse, err error) {
	err = c.Call(ctx, func(ctx context.Context) (err error) {
		answer, err = c.Get(ctx, key, opts...)
		return err
	})
	return answer, err
}

// Timer creates what etcd calls a lease. It has another name here to keep it apart from Fencepost's
// leases. etcd deletes the keys on a timer after about ttl, and the second result is the time that
// it really gave. A leader that was paused can delete them early.
func (c Cluster) Timer(ctx context.Context, ttl time.Duration) (clientv3.LeaseID, time.Duration, error) {
	const leastSeconds = 2
	var answer *clientv3.LeaseGrantResponse
	err := c.Call(ctx, func(ctx context.Context) (err error) {
		answer, err = c.Grant(ctx, max(leastSeconds, int64((ttl+time.Second-1)/time.Second)))
		return err
	})
	if err != nil {
		return clientv3.NoLease, 0, err
	}
	return answer.ID, time.Duration(answer.TTL) * time.Second, nil
}

// RestartTimer gives a timer its whole time again.
func (c Cluster) RestartTimer(ctx context.Context, timer clientv3.LeaseID) error {
	return c.Call(ctx, func(ctx context.Context) error {
		_, err := c.KeepAliveOnce(ctx, timer)
		return err
	})
}

// EndTimer deletes a timer and its keys now. If that fails, they go when the timer runs out.
func (c Cluster) EndTimer(timer clientv3.LeaseID) {
	if timer == clientv3.NoLease {
		return
	}
	ctx, cancel := CleanupContext()
	defer cancel()
	_ = c.Call(ctx, func(ctx context.Context) error {
		_, err := c.Revoke(ctx, timer)
		return err
	})
}

// CleanupContext returns a context for tidying up after the caller's own has ended.
func CleanupContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), CleanupLimit)
}

// NotVoid is a condition to add to a transaction, so that [Cluster.Void] can call it off by its id.
func (c Cluster) NotVoid(id string) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(c.Key("void", id)), "=", 0)
}

// Void calls off the transaction with that id, in case it is still on its way to etcd. It runs the
// operations then in the same step, so what they read shows for certain whether the transaction
// took effect.
func (c Cluster) Void(ctx context.Context, id string, then ...clientv3.Op) (*clientv3.TxnResponse, error) {
	timer, _, err := c.Timer(ctx, 24*time.Hour)
	if err != nil {
		return nil, err
	}
	answer, _, err := c.Commit(ctx, nil, append(slices.Clip(then), clientv3.OpPut(c.Key("void", id), "", clientv3.WithLease(timer))))
	return answer, err
}

// Call repeats try, on members that have a leader, until it gets an answer, ctx ends or
// Limit has passed.
func (c Cluster) Call(ctx context.Context, try func(context.Context) error) error {
	limited, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), Limit)
	defer cancel()
	var cause error
	for patience := firstTry; limited.Err() == nil; {
		one, cancel := context.WithTimeout(limited, patience)
		err := try(one)
		timedOut := one.Err() != nil
		cancel()
		switch {
		case err == nil:
			return nil
		case c.Ctx().Err() != nil:
			return fmt.Errorf("%s: its client is closed: %w", c, fs.ErrClosed)
		case timedOut:
			patience += patience / 2
		case errors.Is(err, rpctypes.ErrUserEmpty):
			return fmt.Errorf("%s wants a login; set ETCDCTL_USER and ETCDCTL_PASSWORD: %w", c, err)
		case errors.Is(err, rpctypes.ErrPermissionDenied):
			return fmt.Errorf("%s: %w; the user needs to read and write the keys that begin with %s", c, err, c.Root)
		case isFinal(err):
			return fmt.Errorf("%s: %w", c, err)
		default:
			cause = err
			Sleep(limited, retryPause)
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("%s has not answered: %w", c, ctx.Err())
	}
	return fmt.Errorf("%s has not answered in %v: %s", c, Limit, c.diagnose(cause))
}

func (c Cluster) String() string { return "etcd at " + strings.Join(c.Endpoints(), ",") }

// isFinal reports whether every member would give the same refusal. Only etcd's own errors
// about the request are such. Any other may come from one endpoint that cannot serve, such as
// a learner, a proxy with nothing behind it, or another program that now has the port.
func isFinal(err error) bool {
	known, ok := errors.AsType[rpctypes.EtcdError](err)
	if !ok || errors.Is(err, rpctypes.ErrAuthOldRevision) {
		return false
	}
	return errors.Is(err, rpctypes.ErrNoSpace) || slices.Contains([]codes.Code{
		codes.InvalidArgument, codes.NotFound, codes.PermissionDenied, codes.OutOfRange,
	}, known.Code())
}

// diagnose says why calls fail. The client waits for a connection and then reports only
// the timeout, so this asks once more without waiting.
func (c Cluster) diagnose(last error) string {
	ctx, cancel := context.WithTimeout(context.Background(), firstTry)
	defer cancel()
	_, err := etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{}, grpc.WaitForReady(false))
	switch {
	case status.Code(err) == codes.Unavailable:
		return status.Convert(err).Message()
	case last != nil:
		return last.Error()
	case err == nil:
		return "a member is up, but the cluster agrees on nothing; it may have lost its majority"
	}
	return "every request timed out; the network may be down"
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// Date returns the value of a renewal's key, which is the date in Unix nanoseconds. etcd keeps
// every value until it is compacted, so a renewal stores nothing else.
func Date(t time.Time) string { return strconv.FormatInt(t.UnixNano(), 10) }

// DateOf reads such a value. One that is damaged reads as long ago, which is safe: a renewal
// counts by its revision, and an old date only makes others watch for the next.
func DateOf(value []byte) time.Time {
	nanos, err := strconv.ParseInt(string(value), 10, 64)
	if err != nil {
		nanos = 0
	}
	return time.Unix(0, nanos).UTC()
}
