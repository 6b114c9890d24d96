//go:build !unix

package attemptworkspace_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
)

func TestEveryCallIsUnsupported(t *testing.T) {
	_, ref := sample(t)
	var fence attemptfence.Identity
	errs := [5]error{attemptworkspace.Check(ref, fence), attemptworkspace.CheckHold(fence, nil)}
	_, errs[2] = attemptworkspace.Provision(`C:\work`, fence, nil)
	_, errs[3] = attemptworkspace.IsEmpty(ref)
	_, errs[4] = attemptworkspace.Dispose(ref)
	for _, err := range errs {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}
