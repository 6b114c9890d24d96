package attempt

import (
	"context"
	"errors"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/control"
)

// Forget removes runs whole: their attempts, logs, once keys and last success, the result that each last
// replaced, and outputs that were not published. What they have published stays. A later attempt with one
// of the ids has epoch 1, and skips nothing.
//
// Each run is first recovered, so one that is not settled fails with [ErrHeld] or [ErrUnresolved]. One
// that another call is using fails with [ErrHeld] too; on macOS, so does any while the store is in use. One
// that has no attempt fails with [io/fs.ErrNotExist]. One that has other files in a workspace is not
// forgotten until a [Store.GC] with Purge has deleted those. An error in one run does not stop the others.
//
// On etcd, call it on each host that has run an attempt, before the id is used again there.
func (s *Store) Forget(ctx context.Context, runIDs ...string) (err error) {
	for _, id := range runIDs {
		l, run, runErr := s.useRun(ctx, id)
		if runErr == nil {
			runErr = control.Forget(ctx, l, run, Options{}.recovery(), collect.New(collect.Options{}))
		}
		err = errors.Join(err, runErr)
	}
	return err
}

// Revert puts back the result that a run last replaced with Options.Publish, in one step. The result that
// was there is kept in its place, as the Previous of the Publication that Revert returns, so a second call
// undoes the first. If the run keeps no such result, the error matches [io/fs.ErrNotExist].
//
// The run is first recovered, and is held meanwhile by an attempt that ends as aborted. Its once keys stay done.
// If that recovery would publish a newer result, nothing changes, and the error matches [ErrUnresolved].
func (s *Store) Revert(ctx context.Context, runID string) (Publication, error) {
	l, run, err := s.useRun(ctx, runID)
	if err != nil {
		return Publication{}, err
	}
	publisher, err := control.Revert(ctx, l, run, Options{}.recovery())
	if err != nil {
		return Publication{}, err
	}
	return Publication(*publisher.Publication), nil
}
