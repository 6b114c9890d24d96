package local

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestAHoldersDeathRingsTheFirstWaiter(t *testing.T) {
	g := newStage(t)
	holder, tied := g.open(), askFor("a")
	tied.Tied = true
	_, err := holder.TryAcquire(ctx, tied)
	require.NoError(t, err)
	first := g.join(askFor("a"))
	for range quickLooks + 1 {
		first.look()
	}
	require.Equal(t, activeInterval, first.pause, "it has a watch, and so need not look often")
	require.False(t, first.wait.waker.Wait(0), "a probe is no death")
	holder.lockFile.Close(false)
	testhelpers.Until(t, "the waiter is woken", func() bool { return first.wait.waker.Wait(0) })
	testhelpers.Until(t, "the lease is granted", func() bool { return first.look() != 0 })
}
