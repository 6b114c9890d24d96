//go:build unix

package journal

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheIndexHasEveryOpenAttemptAndIsRebuiltIfMissing(t *testing.T) {
	j := newRun(t, 1).Journal()
	mayRun := func() []string {
		ids, err := j.MayRun()
		require.NoError(t, err)
		return ids
	}
	settled, killed := take(t, j.Run("a.1"), 1), take(t, j.Run("b"), 1)
	require.Equal(t, []string{"a.1", "b", "job"}, mayRun())
	require.NoError(t, settled.Publish(Proof{State: "aborted"}))
	settled.GiveRoomBack()
	require.NoError(t, killed.Publish(Proof{State: "aborted"}))
	require.Equal(t, []string{"b", "job"}, mayRun())
	require.NoError(t, os.Mkdir(j.indexDir()+"-draft", 0o700))
	j.TidyIndex()
	require.NoDirExists(t, j.indexDir()+"-draft")
	require.Equal(t, []string{"job"}, mayRun())

	require.NoError(t, os.RemoveAll(j.indexDir())) // as an earlier release has left the journal
	require.Equal(t, []string{"a.1", "b", "job"}, mayRun())
	take(t, j.Run("c"), 1)
	require.Equal(t, []string{"c", "job"}, mayRun())
	require.NoError(t, j.Run("c").Remove([]int{1}, 1))
	require.Equal(t, []string{"job"}, mayRun())
}
