package attempt

import (
	"context"
	"fmt"
	"os"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/control"
)

// Join gives a worker a hold of its own on the attempt that FENCEPOST_FENCE names. That
// attempt cannot be settled until the hold is released or the process ends.
//
// A process in the command's tree is covered without it. Join is for one outside the
// tree, such as a worker that a service manager started with a copy of the variable, and
// on macOS for one that has not inherited the command's descriptors. Call it before the
// first write, once in each process. If the error matches
// [attemptfence.ErrFenced], the attempt is over, and the worker must do nothing.
func Join(ctx context.Context) (*attemptfence.Hold, error) {
	identity := os.Getenv(control.FenceVariable)
	if identity == "" {
		return nil, fmt.Errorf("%w: %s is not set, so this process is part of no attempt", ErrInvalidInput, control.FenceVariable)
	}
	id, err := attemptfence.ParseIdentity([]byte(identity))
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrInvalidInput, control.FenceVariable, err)
	}
	return attemptfence.Acquire(ctx, id)
}
