package keep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/keeper"
)

// fencerWait is how long Hold waits for a process that is closing the fence to succeed or give up.
const fencerWait = 2 * time.Second

// bare is the keeper of `fencepost fence hold`, which has a fence and no journal.
const bare keeper.Role[Identity] = "hold"

func init() { bare.Serve(keepBare) }

// An Identity wraps a fence's identity, so that package gob can send it to a keeper.
type Identity struct{ Fence attemptfence.Identity }

// GobEncode uses the JSON, since the fields of a fence's identity are private.
func (id Identity) GobEncode() ([]byte, error) { return json.Marshal(id.Fence) }

// GobDecode undoes GobEncode.
func (id *Identity) GobDecode(data []byte) error { return json.Unmarshal(data, &id.Fence) }

// UnderHold runs the command under a hold on a bare fence, and returns when the whole tree
// is gone. Its results are those of a [keeper.Result].
func UnderHold(command keeper.Command, id attemptfence.Identity, listener keeper.Listener) (status int, err error) {
	ctx := context.Background()
	command.NoCgroup = true // No record would name it.
	w, err := bare.Start(ctx, command, command.NewMarks(), listener)
	if err != nil {
		return 1, err
	}
	// The wrapper holds too, in case the keeper is killed and some of the tree has
	// closed the shared descriptor.
	if _, err := holdForLife(ctx, id); err != nil {
		w.Dismiss()
		return 1, err
	}
	result := w.Run(ctx, Identity{id})
	w.LeaveAfterGrace(result, "the fence")
	return result.Status, result.Err
}

// keepBare runs the command of UnderHold, in the keeper. The keeper's hold ends only when it exits.
func keepBare(k *keeper.Keeper, id Identity) (status int, err error) {
	share, err := holdForLife(k.Starting, id.Fence)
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

// holdForLife takes a hold for the rest of this process's life. It returns a descriptor by which a
// child that inherits it holds the fence too, or nil where the system has no such thing.
func holdForLife(ctx context.Context, id attemptfence.Identity) (*os.File, error) {
	_, share, err := Hold(ctx, id)
	return share, err
}

// Hold is holdForLife for a caller that may release the hold, which also closes the descriptor.
func Hold(ctx context.Context, id attemptfence.Identity) (*attemptfence.Hold, *os.File, error) {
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
