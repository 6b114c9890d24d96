package multihost

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/renewloop"
)

// The code in this file runs in the keeper's process.

const keeperRole keeper.Role[keep.Task] = "shared-attempt"

// ServeKeeper runs the keeper of an attempt on etcd and exits, if this process was started as one.
// Call it from an init function of a package that imports all that dial needs, since later init
// functions do not run in a keeper. dial is given a [head.Store.Address].
func ServeKeeper(dial func(address string) (head.Store, error)) {
	keeperRole.Serve(func(k *keeper.Keeper, t keep.Task) (int, error) {
		// Connect only on demand: most keepers never need the store, and must start even if it
		// cannot be reached.
		connect := sync.OnceValues(func() (head.Store, error) { return dial(t.Shared.Address) })
		held, share, err := keep.Hold(k.Starting, t.ID.Fence)
		if err != nil {
			return 1, err
		}
		status := 1
		stopRenewing, err := keepRenewed(k, t, connect)
		if err == nil {
			status, err = keep.RunHeld(k, t, share)
			stopRenewing()
			if status == 0 && err == nil && t.Shared.Expire > 0 {
				heads, _ := connect()             // It has renewed the attempt, so it has connected.
				_ = stopExpiry(heads, t.ID.Fence) // If this fails and the attempt expires, sendVerdict finds out.
			}
		} else {
			_ = t.Attempt().Publish(journal.Drained{}) // without it, recovery scans
		}
		var use journal.Use // Once the hold is gone, only this keeps the run from being forgotten.
		defer use.End()
		if k.Orphaned() && use.Begin(t.Attempt().Run()) == nil && held.Release() == nil {
			childproc.CloseShares()
			standIn(t, connect)
		}
		return status, err
	})
}

// standIn settles the attempt and sends its verdict, in place of a controller that has died. Nobody
// is left to hear of a failure, after which the run stays held until this host's next recovery.
func standIn(t keep.Task, connect func() (head.Store, error)) {
	ctx := context.Background()
	r := reconcile.Settle(ctx, t.Attempt(), reconcile.Options{Until: time.Now().Add(reconcile.LastStepsWait), Strict: t.Shared.Strict})
	if !r.Settled() {
		return
	}
	heads, err := connect()
	if err != nil {
		return
	}
	if e, err := heads.Read(ctx, r.RunID); err == nil && e.Nonce == t.ID.Fence.Nonce() {
		_, _ = sendVerdict(ctx, heads, e, verdictOf(r))
	}
}

// keepRenewed renews the head of an attempt that can expire. If renewals fail, it has the tree ended before
// another host may declare the attempt expired. The first renewal comes before the command starts.
func keepRenewed(k *keeper.Keeper, t keep.Task, connect func() (head.Store, error)) (stop func(), err error) {
	if t.Shared.Expire == 0 {
		return func() {}, nil
	}
	var mu sync.Mutex
	stopped := false
	holder := renewloop.Holder{
		Grace: k.Grace(),
		Lost: func(err error) {
			k.Lose(keeper.Failure(keeper.ErrLost, fmt.Sprintf("%v; the command was stopped, so check what it wrote", err)))
		},
		MustStopBy: func(at time.Duration) {
			mu.Lock()
			defer mu.Unlock()
			if !stopped {
				k.KillAt(at)
			}
		},
	}
	var stopRenewing func()
	heads, err := connect()
	if err == nil {
		stopRenewing, err = startRenewing(k.Starting, heads, t.ID.Fence, t.Shared.Expire, holder)
	}
	if err != nil {
		return nil, fmt.Errorf("the command was not started, because its keeper cannot renew the attempt: %w", err)
	}
	return func() {
		mu.Lock()
		stopped = true
		k.Spare()
		mu.Unlock()
		stopRenewing()
	}, nil
}
