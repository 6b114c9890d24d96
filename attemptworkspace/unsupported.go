//go:build !unix

package attemptworkspace

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/fencepost/fencepost/attemptfence"
)

func provision(root string, _ attemptfence.Identity, _ *attemptfence.Hold) (Ref, error) {
	return Ref{}, supported(opProvision, root)
}

func check(ref Ref, _ attemptfence.Identity) error { return supported(opCheck, ref.Path()) }
func isEmpty(ref Ref) (bool, error)                { return false, supported(opRead, ref.Path()) }
func dispose(ref Ref) (Disposal, error)            { return Disposal{}, supported(opDispose, ref.Path()) }

func supported(op, path string) error {
	return &Error{Op: op, Path: path, Code: ErrUnavailable, Err: fmt.Errorf("%w on %s", errors.ErrUnsupported, runtime.GOOS)}
}
