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
