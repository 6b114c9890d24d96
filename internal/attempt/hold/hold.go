// Package hold runs a command under a hold on a bare fence, with no journal.
package hold

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
)

// fencerWait is how long Enter waits for a fencer to succeed or give up.
const fencerWait = 2 * time.Second

const role keeper.Role[Identity] = "hold"

func init() { role.Serve(keep) }

// An Identity is a fence's on its way to a keeper.
type Identity struct{ Fence attemptfence.Identity }

// GobEncode uses the JSON, since the fields of a fence's identity are private.
func (id Identity) GobEncode() ([]byte, error) { return json.Marshal(id.Fence) }

// GobDecode undoes GobEncode.
func (id *Identity) GobDecode(data []byte) error { return json.Unmarshal(data, &id.Fence) }

// Run runs the command under a hold on the fence, and returns when the whole tree
// is gone. Its results are those of a [keeper.Result].
func Run(command keeper.Command, id attemptfence.Identity, listener keeper.Listener) (status int, err error) {
	ctx := context.Background()
	w, err := role.Start(ctx, command, proctree.NewMarks(), listener)
	if err != nil {
		return 1, err
	}
	// The wrapper holds too, in case the keeper is killed and some of the tree has
	// closed the shared descriptor.
	if _, err := Enter(ctx, id); err != nil {
		w.Dismiss()
		return 1, err
	}
	result := w.Run(ctx, Identity{id})
	return result.Status, result.Err
}

// keep runs in the keeper, whose exit alone ends its hold.
func keep(k *keeper.Keeper, id Identity) (status int, err error) {
	share, err := Enter(k.Starting, id.Fence)
	if err != nil {
		return 1, err
	}
	o := k.Supervise(keeper.Plan{Share: share, Leftovers: keeper.AwaitAll, Conclude: func(o keeper.Outcome) error {
		if !o.Empty {
			k.Waiting("the command has exited, and left processes that keep the fence held")
		}
		return nil
	}})
	return o.Status, o.Err
}

// Enter takes a hold for the rest of this process's life. It returns a descriptor
// that holds for a child, where the system has such a thing.
func Enter(ctx context.Context, id attemptfence.Identity) (*os.File, error) {
	_, share, err := Take(ctx, id)
	return share, err
}

// Take is Enter for a caller that may release the hold, which also closes the descriptor.
func Take(ctx context.Context, id attemptfence.Identity) (*attemptfence.Hold, *os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, fencerWait)
	defer cancel()
	hold, err := attemptfence.Acquire(ctx, id)
	owner := id.Owner()
	switch {
	case errors.Is(err, attemptfence.ErrFenced):
		return nil, nil, keeper.Failure(keeper.ErrRefused, fmt.Sprintf("run %s epoch %d is fenced, so nothing was started; a new attempt needs a new fence", owner.RunID, owner.Epoch))
	case errors.Is(err, attemptfence.ErrBusy):
		return nil, nil, keeper.Failure(keeper.ErrRefused, fmt.Sprintf("run %s epoch %d is being fenced, so nothing was started; look for a frozen fencer", owner.RunID, owner.Epoch))
	case err != nil:
		return nil, nil, err
	}
	share, err := hold.Share()
	if errors.Is(err, errors.ErrUnsupported) {
		return hold, nil, nil
	}
	return hold, share, err
}
