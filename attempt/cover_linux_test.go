package attempt

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// A queue stands for a cloud's jobs: each is a file that is named after its tag.
type queue struct {
	dir, server string
	// err is that of Find, and a stuck queue stops nothing.
	err   error
	stuck bool
}

func (queue) Name() string { return "queue" }

func (q queue) Env(tag string) []string { return []string{"JOB=" + filepath.Join(q.dir, tag)} }

func (q queue) Find(_ context.Context, tag string) (server string, work []Work, err error) {
	if _, err := os.Stat(filepath.Join(q.dir, tag)); err == nil {
		work = []Work{{Name: "a queued job"}}
	}
	return q.server, work, q.err
}

func (q queue) Stop(_ context.Context, tag string, _ time.Duration) error {
	if q.stuck {
		return nil
	}
	return os.RemoveAll(filepath.Join(q.dir, tag))
}

type untagging struct{ queue }

func (untagging) Env(tag string) []string { return []string{tag} }

func (q queue) length(t *testing.T) int {
	entries, err := os.ReadDir(q.dir)
	require.NoError(t, err)
	return len(entries)
}

func TestACoverOfTheCallersStopsEachTrysWorkBeforeTheNext(t *testing.T) {
	t.Parallel()
	f, q := newFixture(t), queue{dir: t.TempDir(), server: "one"}
	const script = `[ -z "$(ls "${JOB%/*}")" ] || exit 9; touch "$JOB"; [ $FENCEPOST_EPOCH = 2 ]`
	r, err := f.Run(t.Context(), "job", f.sh(script), Options{Covers: []Cover{q}, Retries: 1, Backoff: None, Linger: None})
	require.NoError(t, err)
	require.Equal(t, []string{"queue"}, r.Covers)
	require.Equal(t, []Process{{Command: "a queued job"}}, r.Stopped)
	require.Zero(t, q.length(t))
}

func TestAnAttemptIsSettledOnlyByItsOwnCoverAndServer(t *testing.T) {
	testhelpers.Slow(t, "waiting for covers")
	t.Parallel()
	f, q := newFixture(t), queue{dir: t.TempDir(), server: "one"}
	for _, covers := range [][]Cover{{nil}, {q, q}, {Postgres("db")}} {
		_, err := f.Run(t.Context(), "job", f.sh(""), Options{Covers: covers})
		require.ErrorIs(t, err, ErrInvalidInput)
	}
	for _, broken := range []queue{{server: "one", err: errors.New("down")}, {server: ""}} {
		_, err := f.Run(t.Context(), "job", f.sh(""), Options{Covers: []Cover{broken}})
		require.ErrorContains(t, err, "nothing was started")
	}
	_, err := f.Run(t.Context(), "job", f.sh(""), Options{Covers: []Cover{untagging{q}}})
	require.ErrorContains(t, err, "NAME=value")
	require.Empty(t, f.ran())

	job, err := f.Start(t.Context(), "job", f.sh(`touch "$JOB"; exec sleep 1000`), Options{Covers: []Cover{q}})
	require.NoError(t, err)
	testhelpers.Until(t, "the job is queued", func() bool { return q.length(t) == 1 })
	job.Detach()
	require.Contains(t, f.recover("job", Options{Kill: true}).Reason, "only the cover queue")
	for reason, wrong := range map[string]queue{
		"has reached two":           {dir: t.TempDir(), server: "two"},
		"down at https://u:***@api": {dir: q.dir, server: "one", err: errors.New("down at https://u:secret@api")},
	} {
		r := f.recover("job", Options{Covers: []Cover{wrong}})
		require.Equal(t, StateUnresolved, r.State)
		require.Contains(t, r.Reason, reason)
	}
	r := f.recover("job", Options{Covers: []Cover{queue{dir: q.dir, server: "one", stuck: true}}})
	require.Equal(t, StateHeld, r.State)
	require.Contains(t, r.Reason, "a queued job")

	job, err = f.Attach(t.Context(), "job", q)
	require.NoError(t, err)
	require.NoError(t, job.Stop(t.Context()))
	require.Zero(t, q.length(t))
}

func TestAJobThatIsStoppedStaysHeldUntilItsServerHangsUp(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"Stop", "Signal from another handle"} {
		f := newFixture(t)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer func() { _ = listener.Close() }()
		port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		client := exec.Command(testhelpers.Need(t, "bash"), "-c", "exec sleep 1000 3<>/dev/tcp/127.0.0.1/"+port)
		job, err := f.Start(t.Context(), "job", client, Options{Grace: None})
		require.NoError(t, err)
		conn, err := listener.Accept()
		require.NoError(t, err)

		if how == "Stop" {
			require.ErrorIs(t, job.Stop(t.Context()), ErrHeld)
		} else {
			other, err := f.Attach(t.Context(), "job")
			require.NoError(t, err)
			require.NoError(t, other.Signal(os.Kill))
		}
		r, err := job.Wait(t.Context())
		require.ErrorIs(t, err, ErrHeld, how)
		require.NotErrorIs(t, err, ErrFailed)
		require.Equal(t, listener.Addr().String(), r.Connections[0].Peer)

		require.NoError(t, conn.Close())
		testhelpers.Until(t, "the job is settled", func() bool { return job.Stop(t.Context()) == nil })
		require.Equal(t, StateInterrupted, job.Report().State)
	}
}
