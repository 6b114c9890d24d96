//go:build unix

package journal

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/testhelpers"
)

// newRun returns a run in a new store, with epochs 1 to n taken.
func newRun(t *testing.T, n int) Run {
	run := In(filepath.Join(testhelpers.TempDir(t), "store")).Run("job")
	for epoch := 1; epoch <= n; epoch++ {
		take(t, run, epoch)
	}
	return run
}

func take(t *testing.T, run Run, epoch int) Attempt {
	t.Helper()
	a, prepared, err := run.Take(epoch)
	require.NoError(t, err)
	prepared()
	require.NoError(t, run.Secure(epoch))
	return a
}

func latest(t *testing.T, run Run) int {
	t.Helper()
	epoch, err := run.Latest()
	require.NoError(t, err)
	return epoch
}

// winners has rivals try one thing at once, and counts those that succeed.
func winners(t *testing.T, try func(rival int) error) int {
	var won atomic.Int32
	var wg sync.WaitGroup
	for rival := range 8 {
		wg.Go(func() {
			if err := try(rival); err == nil {
				won.Add(1)
			} else {
				assert.ErrorIs(t, err, ErrTaken)
			}
		})
	}
	wg.Wait()
	return int(won.Load())
}

func TestARecordTakesTheRoomOfARivalsDraftAndTheRivalLearnsThatItLost(t *testing.T) {
	a := take(t, newRun(t, 0), 1)
	// This volume has room for one draft, and no spare file is left.
	linkIfRoom := func(draft, path string) error {
		if drafts, _ := filepath.Glob(filepath.Join(a.Dir, ".exit-*")); len(drafts) > 1 {
			return syscall.ENOSPC
		}
		return os.Link(draft, path)
	}
	overtake := sync.OnceFunc(func() { require.NoError(t, publish(a, Exit{}, linkIfRoom)) })
	err := publish(a, Exit{}, func(draft, path string) error {
		overtake()
		return linkIfRoom(draft, path)
	})
	require.ErrorIs(t, err, ErrTaken)
}

func TestOneRivalTakesEachEpoch(t *testing.T) {
	run := newRun(t, 0)
	assert.Zero(t, latest(t, run))
	for epoch := 1; epoch <= 5; epoch++ {
		assert.Equal(t, 1, winners(t, func(int) error {
			_, prepared, err := run.Take(epoch)
			if err != nil {
				return err
			}
			prepared()
			return run.Secure(epoch)
		}))
		assert.Equal(t, epoch, latest(t, run))
	}
	heads, err := list(filepath.Join(run.dir, headDir))
	require.NoError(t, err)
	assert.Equal(t, []string{"5"}, heads, "the head must not grow with the run")
}

func TestOneRivalPublishesEachRecordAndNoDraftIsLeft(t *testing.T) {
	a := newRun(t, 1).Attempt(1)
	require.NoError(t, a.Publish(Identity{}))
	var winner atomic.Int32
	assert.Equal(t, 1, winners(t, func(rival int) error {
		err := a.Publish(Proof{ExitCode: &rival})
		if err == nil {
			winner.Store(int32(rival))
		}
		return err
	}))
	records, err := a.Read()
	require.NoError(t, err)
	assert.EqualValues(t, winner.Load(), *records.Proof.ExitCode)
	names, err := list(a.Dir)
	require.NoError(t, err)
	assert.Equal(t, []string{"fence", "identity", "proof"}, names)
}

func TestLatestDoesNotDependOnAnExactHead(t *testing.T) {
	for name, head := range map[string][]string{"lost": nil, "behind": {"2"}, "untidy": {"1", "4", "05", "-9", "x"}} {
		run := newRun(t, 4)
		require.NoError(t, os.Remove(filepath.Join(run.dir, headDir, "4")))
		for _, name := range head {
			require.NoError(t, os.WriteFile(filepath.Join(run.dir, headDir, name), nil, 0o600))
		}
		require.NoError(t, os.RemoveAll(run.Attempt(1).Dir))
		assert.Equal(t, 4, latest(t, run), name)
	}
}

func TestLatestRemembersAnAttemptThatWasDeleted(t *testing.T) {
	run := newRun(t, 2)
	require.NoError(t, os.RemoveAll(run.Attempt(2).Dir))
	assert.Equal(t, 2, latest(t, run))
	_, err := run.Attempt(2).Read()
	assert.ErrorIs(t, err, ErrGone)
}

func TestRemoveMovesAHeadThatIsBehindPastTheGap(t *testing.T) {
	run := newRun(t, 2)
	for _, epoch := range []int{3, 4} { // Their controllers die before they set the head.
		require.NoError(t, os.Mkdir(run.Attempt(epoch).Dir, 0o700))
	}
	require.NoError(t, run.Remove([]int{1, 2, 3}, latest(t, run)))
	assert.Equal(t, 4, latest(t, run))
}

func TestTakingAFreedEpochDoesNotMoveLatestBack(t *testing.T) {
	run := newRun(t, 5)
	require.NoError(t, run.Remove([]int{1, 2, 3, 4}, 5))
	for _, stale := range []int{1, 3} {
		take(t, run, stale)
		assert.Equal(t, 5, latest(t, run))
	}
}

func TestLatestNeverFallsBehindWhileEpochsComeAndGo(t *testing.T) {
	run := newRun(t, 1)
	var taken atomic.Int64
	var over atomic.Bool
	var wg sync.WaitGroup
	defer wg.Wait()
	defer over.Store(true)
	wg.Go(func() {
		for !over.Load() {
			least := int(taken.Load())
			if got, err := run.Latest(); !assert.NoError(t, err) || !assert.GreaterOrEqual(t, got, least) {
				return
			}
		}
	})
	for epoch := 2; epoch < testhelpers.Size(60, 2000); epoch++ {
		take(t, run, epoch)
		taken.Store(int64(epoch))
		require.NoError(t, run.Remove([]int{epoch - 1}, epoch))
	}
}

func TestARunThatWasCollectedHasNoNextEpoch(t *testing.T) {
	run := newRun(t, 1)
	require.NoError(t, run.RemoveIfEmpty())
	require.DirExists(t, run.Attempt(1).Dir)
	require.NoError(t, errors.Join(run.Remove([]int{1}, 1), run.RemoveIfEmpty()))
	_, _, err := run.Take(2)
	assert.ErrorIs(t, err, ErrTaken)
	assert.NoDirExists(t, run.dir)
}

func TestEpochsEndAtTheLimit(t *testing.T) {
	run := newRun(t, 1)
	last := take(t, run, attemptid.MaxEpoch)
	_, _, err := run.Take(last.Epoch + 1)
	assert.ErrorContains(t, err, "use another run id")
}

func TestNothingIsWrittenWhereOthersCanWrite(t *testing.T) {
	run := newRun(t, 1)
	a, journal := run.Attempt(1), filepath.Dir(run.dir)
	for dir, write := range map[string]func() error{
		a.Dir:   func() error { return a.Publish(Identity{}) },
		run.dir: func() error { return a.Abandon(Abandoned{}) },
		journal: func() error { _, _, err := (Journal{journal}).Run("other").Take(1); return err },
	} {
		require.NoError(t, os.Chmod(dir, 0o777))
		assert.ErrorContains(t, write(), "other users can write")
		require.NoError(t, os.Chmod(dir, 0o700))
	}
}

func TestRemovalFollowsNoLink(t *testing.T) {
	run, outside := newRun(t, 2), testhelpers.TempDir(t)
	precious := filepath.Join(outside, "precious")
	require.NoError(t, os.WriteFile(precious, nil, 0o600))
	fenceDir := run.Attempt(1).fenceDir()
	require.NoError(t, errors.Join(os.Remove(fenceDir), os.Symlink(outside, fenceDir)))
	require.NoError(t, run.Remove([]int{1}, 2))
	assert.FileExists(t, precious)
	assert.NoDirExists(t, run.Attempt(1).Dir)
}

func TestTheFirstDecisionToAbandonStands(t *testing.T) {
	a := newRun(t, 1).Attempt(1)
	require.NoError(t, errors.Join(a.Abandon(Abandoned{Why: "first"}), a.Abandon(Abandoned{Why: "second"})))
	records, err := a.Read()
	require.NoError(t, err)
	assert.Equal(t, "first", records.Abandoned.Why)
}
