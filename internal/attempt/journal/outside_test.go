//go:build unix

package journal

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/drain"
)

func TestTheSampleWithWorkInServersReadsAndWritesAlike(t *testing.T) {
	want := sample(t)[4]
	setup := want.Identity.Setup
	setup.Marks.StopSignal, setup.About = syscall.SIGINT, &About{Covers: []Cover{{"postgres", "system 7300000000000000001 on port 5432"}}}
	want.Workspace.Setup = *setup
	want.Connections = &Connections{State: drain.State{
		Open:    []drain.Connection{{Peer: "[::1]:5432", Command: "psql -f 42.sql"}},
		GivenUp: []drain.Connection{{Command: "sudo curl", Why: "its descriptors cannot be listed: permission denied"}},
	}}
	want.Missed, want.Swept = &Missed{map[string]string{"postgres": "[::1]:5432"}}, &Swept{[]Leftover{{0, "container job"}}}

	a := take(t, newRun(t, 4), 5)
	require.NoError(t, errors.Join(a.Publish(*want.Identity), a.Publish(*want.Workspace), a.RecordConnections(*want.Connections),
		a.RecordMissed(*want.Missed), a.Publish(*want.Swept), a.NoteStarted("containers-db")))
	stored := In("testdata/store-outside").Run("job").Attempt(5)
	require.Equal(t, filesIn(t, stored.Dir), filesIn(t, a.Dir))
	require.Contains(t, filesIn(t, a.Dir)["identity"], guardedFormat, "an earlier release would overlook the cover")

	got, err := stored.Read()
	require.NoError(t, err)
	require.Equal(t, want, got)
	started, err := stored.Started()
	require.NoError(t, err)
	require.Equal(t, []string{"containers-db"}, started)
}

func TestTheSampleThatMayLeaveWorkReadsAndWritesAlike(t *testing.T) {
	want := sample(t)[4].Identity
	want.Setup.About = &About{Covers: []Cover{{"docker", "engine 1"}}, MayLeaveWork: true}

	a := take(t, newRun(t, 4), 5)
	require.NoError(t, a.Publish(*want))
	stored := In("testdata/store-linger").Run("job").Attempt(5)
	require.Equal(t, filesIn(t, stored.Dir), filesIn(t, a.Dir))

	got, err := stored.Read()
	require.NoError(t, err)
	require.Equal(t, want, got.Identity)
}
