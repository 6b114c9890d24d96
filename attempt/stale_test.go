//go:build unix

package attempt

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/control"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/keeper"
)

// These tests play the second half of a race, as a process that was frozen would.
// Those in internal/tests/crash freeze the real command at each step.

func (f *fixture) history(id string, epochs int) journal.Run {
	for epoch := 1; epoch <= epochs; epoch++ {
		f.complete(id, epoch)
	}
	return f.journal.Run(id)
}

// A staleLedger lets a controller try for one given epoch, and ends its second try with errSecondTry.
type staleLedger struct {
	ledger.Directory
	epoch int
	// taken is called once the controller has made the epoch's directory.
	taken func()
	tried bool
}

type staleTurn struct {
	ledger.Turn
	*staleLedger
}

var errSecondTry = errors.New("the controller was overtaken, and tries again")

func (l *staleLedger) Recover(ctx context.Context, _ journal.Run, how reconcile.Options) (report.Report, ledger.Turn, error) {
	if l.tried {
		return report.Report{}, nil, errSecondTry
	}
	l.tried = true
	_, turn, err := l.Directory.Recover(ctx, l.Journal().Run("unused"), how)
	return report.Report{Epoch: l.epoch - 1}, staleTurn{turn, l}, err
}

func (t staleTurn) Epoch() (int, error) { return t.epoch, nil }

func (t staleTurn) Keeper() (keeper.Role[keep.Task], keep.Shared) {
	t.taken()
	return t.Turn.Keeper()
}

// requireOvertaken starts a controller that chose its epoch long ago.
func (f *fixture) requireOvertaken(id string, epoch int, taken ...func()) {
	f.t.Helper()
	ctx := f.t.Context()
	_, spec, err := f.prepare(ctx, f.sh(""), Options{})
	require.NoError(f.t, err)
	_, _, err = control.Start(ctx, ctx, &staleLedger{Directory: ledger.DirectoryOf(f.journal), epoch: epoch, taken: append(taken, func() {})[0]}, id, spec)
	require.ErrorIs(f.t, err, errSecondTry)
}

func TestAStaleControllerRunsNothingInAnEpochThatGCHasFreed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	run := f.history("job", 3)
	require.Len(t, f.collect(false).Removed, 2)
	for epoch := 1; epoch <= 3; epoch++ {
		f.requireOvertaken(run.ID, epoch)
	}
	assert.Equal(t, 4, f.mustRun("job", "").Epoch)
	assert.Equal(t, []string{"job/4"}, f.ran())
}

func TestAControllerThatWasAbortedTakesNoHold(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	a := f.journal.Run("job").Attempt(1)
	f.requireOvertaken("job", 1, func() { require.NoError(t, a.Publish(journal.Identity{})) })
	assert.Empty(t, f.ran())

	r := f.recover("job", Options{})
	assert.Equal(t, StateAborted, r.State)
	assert.Nil(t, r.Fence)
	assert.NoFileExists(t, a.FencePath())
}

func TestAControllerThatPreparesGetsASecondAndNoMore(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, prepared, err := f.journal.Run("job").Take(1)
	require.NoError(t, err)
	defer prepared()
	began := time.Now()
	assert.Equal(t, StateAborted, f.recover("job", Options{}).State)
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
}

func TestGCSettlesWhatAStaleControllerLeftWhenItDied(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	run := f.history("job", 3)
	f.collect(false)
	_, err := attemptfence.Create(f.take("job", 2).FencePath(), attemptfence.Owner{RunID: "job", Epoch: 2, Worker: "stale"})
	require.NoError(t, err)
	f.collect(false) // A proof that is made in this pass is too young for it.
	f.collect(false)
	epochs, err := run.Epochs()
	require.NoError(t, err)
	assert.Equal(t, []int{3}, epochs)
}

func TestGCLeavesTheLatestAttemptAloneWhateverItsState(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.history("settled", 1)
	f.orphan("open", 1, nil)
	generated := journal.GenerateID()
	f.orphan(generated, 1, nil)
	assert.Empty(t, f.collect(true).Removed)
	reports, err := f.List(t.Context())
	require.NoError(t, err)
	require.Len(t, reports, 3)
	assert.Equal(t, []State{StateOpen, StateOpen, StateFinished}, []State{reports[0].State, reports[1].State, reports[2].State})
}

func TestGCKeepsWhatIsTooYoung(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.history("job", 2)
	done, err := f.GC(t.Context(), GCOptions{OlderThan: time.Hour, Purge: true})
	require.NoError(t, err)
	assert.Empty(t, done.Removed)
}

func TestAGeneratedIDIsForgottenOnlyIfItsEpochCannotRunAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	once, retried := f.mustRun("", "").RunID, f.mustRun("", "").RunID
	f.mustRun(retried, "")
	f.history("auto-abcd", 1)
	assert.ElementsMatch(t, []GCEntry{{RunID: once, Epoch: 1}, {RunID: retried, Epoch: 1}, {RunID: retried, Epoch: 2}}, f.collect(false).Removed)

	for id, next := range map[string]int{once: 2, retried: 3} {
		_, err := f.try(id, "")
		assert.ErrorIs(t, err, ErrInvalidInput)
		f.requireOvertaken(id, next)
	}
}

func TestOnceSkipsOnlyARecordedSuccess(t *testing.T) {
	t.Parallel()
	f, status := newFixture(t), 0
	require.NoError(t, f.orphan("job", 1, nil).Publish(journal.Exit{Status: &status}))
	for _, script := range []string{"exit 1", "exit 0", "exit 0"} {
		r, err := f.Run(t.Context(), "job", f.sh(script), Options{Once: true})
		require.Equal(t, script == "exit 1", errors.Is(err, ErrFailed))
		require.Equal(t, StateFinished, r.State)
	}
	assert.Equal(t, []string{"job/2", "job/3"}, f.ran())
}

func TestPurgeDeletesOnlyTheRecordedDirectoryAndOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	outside := filepath.Join(filepath.Dir(f.dir), "outside")
	require.NoError(t, errors.Join(os.Mkdir(outside, 0o700), os.WriteFile(outside+"/file", nil, 0o600)))
	quarantine := func(id string) string {
		o := f.orphan(id, 1, nil)
		require.NoError(t, os.Symlink(outside, filepath.Join(o.workspace, "link")))
		require.Equal(t, WorkspaceQuarantined, f.recover(id, Options{}).Workspace.State)
		return o.workspace
	}
	plain, swapped := quarantine("plain"), quarantine("swapped")
	require.NoError(t, errors.Join(os.Rename(swapped, swapped+"~"), os.Mkdir(swapped, 0o700), os.WriteFile(swapped+"/file", nil, 0o600)))
	unrecorded := f.orphan("unrecorded", 1, nil)
	require.NoError(t, errors.Join(os.Remove(unrecorded.Dir+"/workspace"), os.WriteFile(unrecorded.workspace+"/file", nil, 0o600)))
	f.recover("unrecorded", Options{})

	assert.Len(t, f.collect(false).Kept, 3)
	assert.DirExists(t, plain)
	assert.Len(t, f.collect(true).Kept, 2)
	assert.NoDirExists(t, plain)
	for _, dir := range []string{outside, swapped, unrecorded.workspace} {
		assert.FileExists(t, dir+"/file")
	}
}

// The test is not parallel, so that no other opens a descriptor meanwhile.
func TestNoDescriptorLeaks(t *testing.T) {
	// A finalizer would hide a file that was dropped.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	f := newFixture(t)
	openAfterARound := func() int {
		r := f.mustRun("job", `mkdir "$FENCEPOST_WORKSPACE/dir"`)
		f.take("job", r.Epoch+1)
		f.recover("job", Options{})
		require.NoError(t, os.Remove(f.orphan("job", r.Epoch+2, nil).FencePath()))
		_, err := f.Abandon(t.Context(), "job", "a test")
		require.NoError(t, err)
		f.collect(true)
		for _, stale := range []int{r.Epoch, r.Epoch + 2} {
			f.requireOvertaken("job", stale)
		}
		dir, err := os.Open("/dev/fd")
		require.NoError(t, err)
		defer func() { _ = dir.Close() }()
		open, err := dir.Readdirnames(0)
		require.NoError(t, err)
		return len(open)
	}
	assert.Equal(t, openAfterARound(), openAfterARound())
}
