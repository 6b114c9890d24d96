package multihost

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/renewloop"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// errHeadLost means that the attempt is not the open head any more. Its text begins the message
// "lost run X epoch N".
var errHeadLost = errors.New("lost")

// startRenewing renews the head of the attempt with that fence, once before it returns and
// then until stop is called. ctx is only for the first time.
func startRenewing(ctx context.Context, heads head.Store, fence attemptfence.Identity, ttl time.Duration, holder renewloop.Holder) (stop func(), err error) {
	owner := fence.Owner()
	r := &renewer{heads: heads, nonce: fence.Nonce(), ttl: ttl, name: report.Report{RunID: owner.RunID, Epoch: owner.Epoch}.Name()}
	if r.last, err = heads.Read(ctx, owner.RunID); err != nil {
		return nil, err
	}
	term, err := r.renew(ctx)
	if err != nil {
		return nil, err
	}
	renewing, cancel := context.WithCancel(context.Background())
	loop := renewloop.Start(renewloop.Lease{
		Find:  func() (renewloop.Term, error) { return r.term(), nil },
		Renew: func() (renewloop.Term, error) { return r.renew(renewing) },
		Stale: errHeadLost, Name: r.name, Remote: true,
	}, term, holder)
	return func() {
		cancel()
		_ = loop.Stop() // if the head is lost after the tree is gone, sendVerdict finds out
	}, nil
}

// stopExpiry keeps the attempt from ever expiring, once its command has ended with 0. The verdict may be
// long in coming, as from a frozen controller, and a host that declared it expired would run the job again.
func stopExpiry(heads head.Store, fence attemptfence.Identity) error {
	ctx, cancel := context.WithTimeout(context.Background(), partingWait)
	defer cancel()
	e, err := heads.Read(ctx, fence.Owner().RunID)
	for err == nil && e.Expirable() && e.Nonce == fence.Nonce() {
		lasting := e.Record
		lasting.Expire = 0
		e, _, err = heads.Swap(ctx, e, lasting)
	}
	return err
}

// A renewer keeps one attempt's head changing. Its calls do not overlap.
type renewer struct {
	heads       head.Store
	nonce, name string
	ttl         time.Duration

	last head.Entry
	// until is the earliest time, on the boot clock, at which another host can record an expiry.
	until time.Duration
}

func (r *renewer) term() renewloop.Term {
	return renewloop.Term{TTL: r.ttl, Left: r.until - bootclock.System().Now(), Until: r.until}
}

// renew renews the head once. The new term counts from when the renewal was sent, since no other
// host can have seen it any earlier.
func (r *renewer) renew(ctx context.Context) (renewloop.Term, error) {
	for r.last.Open() && r.last.Nonce == r.nonce {
		sent := bootclock.System().Now()
		if r.last.Expirable() { // It no longer is once its command has succeeded.
			now, renewed, err := r.heads.Renew(ctx, r.last)
			if err != nil {
				return renewloop.Term{}, err
			} else if r.last = now; !renewed {
				continue
			}
		}
		r.until = sent + r.ttl
		return r.term(), nil
	}
	return renewloop.Term{}, fmt.Errorf("%w %s: it is no longer open in %s", errHeadLost, r.name, r.heads)
}
