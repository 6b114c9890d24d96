package proctree

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/procfs"
	"github.com/fencepost/fencepost/testhelpers"
)

// A process that ran on during the search could start a successor. One that died during it
// would leave children that carry no mark, and have no marked parent to be found by.
func TestAKillFreezesEachProcessAsItIsFoundAndEndsItOnlyAfterTheSearch(t *testing.T) {
	marks, child := startMarked(t, testhelpers.RoleArgs("idle")...)
	searches := 0
	s := stopper{list: func(known []Process, found func(Process)) ([]Process, error) {
		searches++
		alive, err := marks.newScan().list(known, found)
		require.Len(t, alive, 1)
		testhelpers.Until(t, "the process is frozen", func() bool {
			status, _ := procfs.Read(child.Pid(), "status")
			return bytes.Contains(status, []byte("T (stopped)"))
		})
		return alive, err
	}}
	require.NoError(t, s.freezeAndKill())
	require.Equal(t, 2, searches, "only a search that finds nothing new may be the last")
	child.Wait()
}
