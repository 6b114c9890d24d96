//go:build unix

package journal

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSamplesOfCheckedExitsReadAndWriteAlike(t *testing.T) {
	for epoch, want := range map[int]Exit{
		2: {Status: new(0), ToPublish: true, Verified: true, Drained: true},
		3: {Status: new(0), Unverified: "its check failed with status 1", Drained: true, Cause: "unpublished"},
	} {
		stored := In("testdata/store-verified").Run("job").Attempt(epoch)
		got, err := load[Exit](stored)
		require.NoError(t, err)
		require.Equal(t, &want, got)

		a := take(t, newRun(t, epoch-1), epoch)
		require.NoError(t, a.Publish(want))
		require.Equal(t, filesIn(t, stored.Dir), filesIn(t, a.Dir))
	}
}
