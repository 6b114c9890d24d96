package attempt

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func (f *fixture) status(t *testing.T) JobStatus {
	t.Helper()
	jobs, err := f.Jobs(t.Context())
	require.NoError(t, err)
	require.Len(t, jobs, 1)
	return jobs[0]
}

func TestJobsLooksPastAChoreAndBackToASuccessThatWasRemoved(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := Options{Publish: f.dir + ".result", Every: time.Hour, Keep: 1}
	for range 2 {
		f.with("job", `echo > "$FENCEPOST_OUTPUT"`, opts)
	}
	_, err := f.Revert(t.Context(), "job")
	require.NoError(t, err)
	j := f.status(t)
	require.Equal(t, HealthOK, j.Health)
	require.Equal(t, 2, j.LastTry.Epoch)
	require.Equal(t, j.LastTry.EndedAt.Add(66*time.Minute), j.OverdueAt)
	failed, err := f.ListWhere(t.Context(), Filter{Failed: true})
	require.NoError(t, err)
	require.Empty(t, failed)

	f.with("job", "true", Options{Keep: 1})
	for range 2 {
		f.with("job", "false", Options{Keep: 1})
	}
	j = f.status(t)
	require.Equal(t, HealthFailed, j.Health)
	require.Equal(t, 4, j.LastSuccess.Epoch)
	require.Nil(t, j.LastSuccess.Fence, "it is only remembered")
}

func TestJobsFindsASuccessBehindManyFailures(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.mustRun("job", "true")
	for epoch := 2; epoch < 22; epoch++ {
		f.take("job", epoch)
		require.Equal(t, 1, f.status(t).LastSuccess.Epoch)
	}
}

// A failingQueue is a queue that cannot be reached while a file exists.
type failingQueue struct {
	queue
	file string
}

func (q failingQueue) Find(ctx context.Context, tag string) (string, []Work, error) {
	if _, err := os.Stat(q.file); err == nil {
		return "", nil, errors.New("down")
	}
	return q.queue.Find(ctx, tag)
}

func TestAJobThatItsCoverLeftUnresolvedIsNotRunningAlthoughItsProgramIs(t *testing.T) {
	t.Parallel()
	f, q := newFixture(t), failingQueue{queue{dir: t.TempDir(), server: "one"}, filepath.Join(t.TempDir(), "down")}
	_, err := f.Run(t.Context(), "job", f.sh("touch "+q.file), Options{Covers: []Cover{q}})
	require.ErrorIs(t, err, ErrUnresolved)
	require.Equal(t, HealthUnresolved, f.status(t).Health)
}
