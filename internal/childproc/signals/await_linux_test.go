package signals

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestAwaitReturnsOnlyOnceTheSignalIsInItsChannel(t *testing.T) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGUSR1)
	defer signal.Stop(caught)
	for i := range testhelpers.Size(100, 5000) {
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGUSR1))
		Await()
		require.Len(t, caught, 1, "try %d", i)
		<-caught
	}
}

func TestAWatchThatBeganBeforeTheSignalServesNoCaller(t *testing.T) {
	watching.Lock() // as by a watch that is under way
	begun, returned := watchesBegun.Add(1), make(chan struct{})
	go func() {
		Await()
		close(returned)
	}()
	watching.Unlock()
	<-returned
	require.Equal(t, begun+1, watchesBegun.Load())
}
