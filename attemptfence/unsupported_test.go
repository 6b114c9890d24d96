//go:build !unix

package attemptfence_test

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestEveryCallIsUnsupported(t *testing.T) {
	_, id := sample(t)
	path := filepath.Join(testhelpers.TempDir(t), "fence.sqlite")
	var errs [5]error
	_, errs[0] = attemptfence.Create(path, id.Owner())
	_, errs[1] = attemptfence.TryAcquire(id)
	_, errs[2] = attemptfence.Acquire(t.Context(), id)
	_, errs[3] = attemptfence.TryFence(id)
	_, errs[4] = attemptfence.Fence(t.Context(), id)
	for _, err := range errs {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
	require.NoFileExists(t, path)
}
