package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARunThatWasKilledWithItsKeeperBlocksNobody(t *testing.T) {
	b := newBox(t)
	old := b.startWorker("run --lock job --")
	record := b.read("store/trees/" + old.token)
	keeper, err := os.FindProcess(old.keeper)
	require.NoError(t, err)
	require.NoError(t, keeper.Kill())
	b.finish(old.Child).exits(4)
	// The wrapper has removed the record. One that dies too, as when its console closes, cannot.
	b.write("store/trees/"+old.token, record)
	b.run("claim --lock job").ok()
	require.NoFileExists(t, b.path("store/trees/"+old.token))
}
