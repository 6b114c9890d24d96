package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestARunThatWasKilledWithItsKeeperBlocksNobody(t *testing.T) {
	b := newBox(t)
	old := b.startWorker("run --lock job --")
	record := b.read("store/trees/" + old.token)
	keeper, err := os.FindProcess(old.keeper)
	require.NoError(t, err)
	require.NoError(t, keeper.Kill())
	old.Wait()
	testhelpers.Until(t, "the job ends with its keeper", func() bool { return !testhelpers.Alive(old.pid) })
	// The wrapper has removed the record. One that dies too, as when its console closes, cannot.
	b.write("store/trees/"+old.token, record)
	b.run("claim --lock job").ok()
	require.NoFileExists(t, b.path("store/trees/"+old.token))
}
