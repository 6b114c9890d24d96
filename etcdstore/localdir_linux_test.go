package etcdstore

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

// twins are two clusters with one prefix, which an earlier version took for one store.
type twins struct {
	*testing.T
	production, staging *clientv3.Client
	// former is the directory that it used for both.
	former string
}

func newTwins(t *testing.T) twins {
	t.Setenv("XDG_STATE_HOME", testhelpers.TempDir(t))
	program := testhelpers.Need(t, "etcd")
	w := twins{T: t, production: dial(t, testhelpers.StartEtcd(t, program, "http")), staging: dial(t, testhelpers.StartEtcd(t, program, "http"))}
	c, err := open(w.production, "app")
	require.NoError(t, err)
	dir, err := c.LocalDir(ctx, "etcd")
	require.NoError(t, err)
	answer, err := w.production.Get(ctx, "any")
	require.NoError(t, err)
	w.former = filepath.Join(filepath.Dir(dir), fmt.Sprintf("etcd-%016x%s", answer.Header.ClusterId, dir[strings.LastIndex(dir, "-"):]))
	return w
}

func (w twins) open(client *clientv3.Client, dir string) *attempt.Store {
	store, err := Attempts(ctx, client, "app", dir)
	require.NoError(w, err)
	return store
}

// startInFormer starts an attempt as that version did, which bound no directory to a store.
// finish lets its command end, and returns its error.
func (w twins) startInFormer(client *clientv3.Client, runID string) (finish func() error) {
	input, hangUp, err := os.Pipe()
	require.NoError(w, err)
	w.Cleanup(func() { _, _ = input.Close(), hangUp.Close() })
	cmd := exec.Command("cat")
	cmd.Stdin = input
	store, started, ended := w.open(client, w.former), make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := store.Run(ctx, runID, cmd, attempt.Options{OnStart: func(attempt.Report) { close(started) }})
		ended <- err
	}()
	select {
	case <-started:
	case err := <-ended:
		w.Fatal(err)
	}
	notes, err := filepath.Glob(filepath.Join(w.former, "attempts", ".endpoint-*"))
	require.NoError(w, err)
	for _, note := range append(notes, journal.In(w.former).BindingPath()) {
		require.NoError(w, os.Remove(note))
	}
	return func() error {
		_ = hangUp.Close()
		return <-ended
	}
}

func (w twins) run(client *clientv3.Client, opts attempt.Options) (inFormer bool) {
	r, err := w.open(client, "").Run(ctx, "job", exec.Command("true"), opts)
	require.NoError(w, err)
	return strings.HasPrefix(r.Fence.Path(), w.former+"/")
}

func TestADirectoryOfAnEarlierVersionGoesToTheStoreThatKnowsItsAttempts(t *testing.T) {
	w := newTwins(t)
	finish := w.startInFormer(w.production, "job")
	require.False(t, w.run(w.staging, attempt.Options{Kill: true}))
	running, err := w.open(w.production, "").Running(ctx)
	require.NoError(t, err)
	require.True(t, *running[0].Alive)
	require.NoError(t, finish())

	require.True(t, w.run(w.production, plain))
	// It stays the store's, even once etcd has none of its attempts left.
	_, err = w.open(w.production, filepath.Join(testhelpers.TempDir(t), "elsewhere")).Run(ctx, "job", exec.Command("true"), plain)
	require.NoError(t, err)
	_, err = w.open(w.production, "").GC(ctx, everything)
	require.NoError(t, err)
	require.True(t, w.run(w.production, plain))
}

func TestInADirectoryThatTwoStoresSharedNeitherStopsTheOthersAttempt(t *testing.T) {
	w := newTwins(t)
	finishStaging, finishProduction := w.startInFormer(w.staging, "other"), w.startInFormer(w.production, "job")
	_, err := w.open(w.staging, "").Recover(ctx, "job", attempt.Options{Kill: true})
	require.ErrorIs(t, err, attempt.ErrHeld)
	require.ErrorContains(t, err, "may be another store's")
	require.NoError(t, finishProduction())
	require.NoError(t, finishStaging())
}

func TestAStoreThatLosesASharedDirectoryUsesItOnlyForWhatIsOpenThere(t *testing.T) {
	w := newTwins(t)
	require.NoError(t, w.startInFormer(w.staging, "job")())
	finish := w.startInFormer(w.production, "open")
	require.True(t, w.run(w.staging, plain))

	require.False(t, w.run(w.production, plain))
	production := w.open(w.production, "")
	_, err := production.Run(ctx, "", exec.Command("true"), plain)
	require.NoError(t, err)
	_, err = production.GC(ctx, everything)
	require.NoError(t, err)
	running, err := production.Running(ctx)
	require.NoError(t, err)
	require.True(t, *running[0].Alive)
	_, err = production.Run(ctx, "open", exec.Command("true"), plain)
	require.ErrorIs(t, err, attempt.ErrHeld)

	r, err := production.Run(ctx, "open", exec.Command("true"), attempt.Options{Kill: true})
	require.NoError(t, err)
	require.Equal(t, 2, r.Epoch)
	require.Error(t, finish())
}

func TestAnotherStoresSuccessIsNotTakenOverByAnAbandon(t *testing.T) {
	w := newTwins(t)
	require.NoError(t, w.startInFormer(w.production, "job")())
	r, err := w.open(w.staging, w.former).Abandon(ctx, "job", "restored")
	require.NoError(t, err)
	require.Equal(t, attempt.StateAbandoned, r.State)
}

func TestALocalDirectoryServesOneStore(t *testing.T) {
	w := newTwins(t)
	dir := filepath.Join(testhelpers.TempDir(t), "state")
	_, err := w.open(w.production, dir).Run(ctx, "job", exec.Command("true"), plain)
	require.NoError(t, err)

	intruder := w.open(w.staging, dir)
	_, sameRun := intruder.Run(ctx, "job", exec.Command("true"), plain)
	_, otherRun := intruder.Run(ctx, "other", exec.Command("true"), plain)
	_, collected := intruder.GC(ctx, everything)
	for _, err := range []error{sameRun, otherRun, collected} {
		require.ErrorIs(t, err, attempt.ErrInvalidInput)
		require.ErrorContains(t, err, "serves another store")
	}
}

func TestAnAbandonTakesNoOnceKeyFromTheStoreThatKeptASharedDirectory(t *testing.T) {
	w, today := newTwins(t), attempt.Options{OnceKey: "today"}
	require.NoError(t, w.startInFormer(w.staging, "other")())
	require.NoError(t, w.startInFormer(w.production, "job")())
	_, err := w.open(w.staging, "").Abandon(ctx, "job", "shared")
	require.NoError(t, err)
	require.True(t, w.run(w.staging, today))

	production := w.open(w.production, "")
	_, err = production.Run(ctx, "job", exec.Command("true"), today)
	require.ErrorIs(t, err, attempt.ErrUnresolved)
	_, err = production.Abandon(ctx, "job", "shared")
	require.NoError(t, err)
	r, err := production.Run(ctx, "job", exec.Command("true"), today)
	require.NoError(t, err)
	require.False(t, r.Skipped)
}
