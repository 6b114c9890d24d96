package keeper

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

func TestKillTimeMovesOnlyUntilItHasCome(t *testing.T) {
	k, now := new(Keeper), bootclock.System().Now()
	k.KillAt(now + time.Hour)
	k.KillAt(now + 3*time.Hour)
	require.Greater(t, until(k.deadline.get().Kill), 2*time.Hour)

	k.KillAt(now)
	k.KillAt(now + time.Hour)
	require.True(t, k.Overdue(), "a late renewal hides why the tree was killed")

	k.Spare()
	require.False(t, k.Overdue())
}
