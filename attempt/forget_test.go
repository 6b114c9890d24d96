//go:build unix

package attempt

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
)

func TestAForgottenRunLeavesOnlyWhatItPublishedAndStartsAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.mustRun("other", "true")
	before := sizeOf(t, f.dir)
	opts := Options{Publish: f.dir + ".result", Keep: 1, Log: true}
	for _, opts.OnceKey = range []string{"a", "b", "c", "fails"} {
		f.with("job", `echo result > "$FENCEPOST_OUTPUT"; test $FENCEPOST_EPOCH != 4`, opts)
	}
	require.NoError(t, f.Forget(t.Context(), "job"))
	require.Equal(t, before+4096, sizeOf(t, f.dir), "only the empty directory for forgotten runs is new")
	require.FileExists(t, opts.Publish)
	require.ErrorIs(t, f.Forget(t.Context(), "job"), fs.ErrNotExist)
	require.ErrorIs(t, f.Forget(t.Context(), "../job"), ErrInvalidInput)
	again := f.with("job", "true", Options{OnceKey: "a"})
	require.True(t, again.Epoch == 1 && !again.Skipped)
}

func TestARunThatIsHeldOrHasAQuarantinedWorkspaceIsNotForgotten(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.orphan("held", 1, nil).holder(t)
	untidy := f.mustRun("untidy", `touch "$FENCEPOST_WORKSPACE/notes"`)
	f.mustRun("tidy", "true")
	require.ErrorIs(t, f.Forget(t.Context(), "held"), ErrHeld)
	require.ErrorContains(t, f.Forget(t.Context(), "untidy"), untidy.Workspace.Path)
	require.Equal(t, []int{1}, f.storedEpochs("untidy"), "a refusal takes no epoch")

	for _, c := range []struct {
		opts      GCOptions
		forgotten []string
	}{
		{GCOptions{}, nil}, {GCOptions{OlderThan: None, DryRun: true, Purge: true}, []string{"tidy", "untidy"}},
		{GCOptions{OlderThan: None}, []string{"tidy"}}, {GCOptions{OlderThan: None, Purge: true}, []string{"untidy"}},
	} {
		require.FileExists(t, filepath.Join(untidy.Workspace.Path, "notes"))
		c.opts.Forget = true
		done, err := f.GC(t.Context(), c.opts)
		require.NoError(t, err)
		require.Equal(t, c.forgotten, done.Forgotten, "%+v", c.opts)
	}
	runs, err := f.journal.Runs()
	require.NoError(t, err)
	require.Equal(t, []string{"held"}, runs)
	require.NoDirExists(t, untidy.Workspace.Path)
}

func TestWhoeverSleptWhileARunWasForgottenCannotActOnItsSuccessor(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.mustRun("job", "true")
	run := f.journal.Run("job")
	_, turn, err := ledger.DirectoryOf(f.journal).Recover(t.Context(), run, Options{}.recovery())
	require.NoError(t, err)
	opened := run.Open()
	defer opened.Close()
	old, err := run.Attempt(1).Read()
	require.NoError(t, err)

	require.NoError(t, f.Forget(t.Context(), "job"))
	successor := f.orphan("job", 1, nil)
	successor.holder(t)
	_, err = turn.Epoch()
	require.ErrorIs(t, err, journal.ErrTaken)
	_, _, err = opened.Take(2)
	require.ErrorIs(t, err, journal.ErrTaken)
	require.NoError(t, successor.Publish(*old.Proof))
	require.Equal(t, StateUnresolved, f.recover("job", Options{}).State)
}

func TestNoTwoTriesOverlapWhileTheirRunIsForgottenAgainAndAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() {
			for range 10 {
				_, _ = f.try("job", `mkdir "$0.busy" || touch "$0.overlap"; sleep 0.005; rmdir "$0.busy"`)
				_ = f.Forget(t.Context(), "job")
			}
		})
	}
	all.Wait()
	assert.NoFileExists(t, f.dir+".overlap")
	f.mustRun("job", "true")
}

func TestRevertSwapsTheResultWithTheOneThatItReplaced(t *testing.T) {
	t.Parallel()
	for inner, make := range map[string]string{"": `f="$FENCEPOST_OUTPUT"`, "/f": `mkdir "$FENCEPOST_OUTPUT"; f="$FENCEPOST_OUTPUT/f"`} {
		f := newFixture(t)
		opts, script := Options{Publish: f.dir + ".result", Keep: 1}, make+`; echo $FENCEPOST_EPOCH > "$f"`
		read := func(path string) string {
			content, err := os.ReadFile(path + inner)
			require.NoError(t, err)
			return string(content)
		}
		f.with("job", script, opts)
		_, err := f.Revert(t.Context(), "job")
		require.ErrorIs(t, err, fs.ErrNotExist)
		f.with("job", script, opts)
		for range 2 {
			_, err = f.Revert(t.Context(), "job")
			require.NoError(t, err)
		}
		again, err := f.Run(t.Context(), "job", f.sh(script), Options{Publish: opts.Publish, Once: true})
		require.NoError(t, err)
		require.True(t, again.Skipped, "a revert hides the last try")
		f.with("job", "exit 1", opts)
		for _, want := range []string{"1\n2\n", "2\n1\n"} {
			p, err := f.Revert(t.Context(), "job")
			require.NoError(t, err)
			require.Equal(t, want, read(p.Path)+read(p.Previous))
		}
		job, err := f.Start(t.Context(), "job", f.sh("exec sleep 60"), opts)
		require.NoError(t, err)
		_, err = f.Revert(t.Context(), "job")
		require.ErrorIs(t, err, ErrHeld)
		require.NoError(t, job.Stop(t.Context()))
		require.Equal(t, "2\n", read(opts.Publish))
	}
}
