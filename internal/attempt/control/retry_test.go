package control

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestBackoffDoublesUpToAnHourWithJitter(t *testing.T) {
	t.Parallel()
	const forever time.Duration = math.MaxInt64
	for retry, least := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 5: 16 * time.Second, 1 << 30: time.Hour} {
		seen := map[time.Duration]bool{}
		for range 20 {
			pause := backoff(time.Second, retry)
			require.True(t, pause >= least && pause <= least+least/4, "retry %d waits %v", retry, pause)
			seen[pause] = true
		}
		require.Greater(t, len(seen), 1)
	}
	require.Equal(t, forever, backoff(forever, 3))
	require.Zero(t, backoff(0, 3))
}
