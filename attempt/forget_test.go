//go:build unix

package attempt

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/control"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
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

func TestARunIsNotForgottenWhileAnotherCallIsUsingIt(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	paused, ended := make(chan struct{}, 1), make(chan struct{})
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer close(ended)
		_, _ = f.Run(ctx, "job", f.sh("exit 1"), Options{Retries: 1, Backoff: time.Hour, Logger: beforeRetry(func() { paused <- struct{}{} })})
	}()
	<-paused
	f.mustRun("other", "true")
	require.ErrorIs(t, f.Forget(t.Context(), "job"), ErrHeld)
	if runtime.GOOS == "linux" {
		require.NoError(t, f.Forget(t.Context(), "other"))
		jobs, err := f.Jobs(t.Context())
		require.NoError(t, err)
		require.Contains(t, jobs[0].Reason, "pausing before a retry")
	}
	cancel()
	<-ended
	require.NoError(t, f.Forget(t.Context(), "job"))
}

func TestNoCallActsOnARunThatIsBeingForgotten(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.history("job", 2)
	f.orphan("job", 3, nil)
	job, err := f.Attach(t.Context(), "job")
	require.NoError(t, err)
	var use journal.Use
	require.NoError(t, use.BeginAlone(f.journal.Run("job")))
	defer use.End()
	var calls sync.WaitGroup
	for name, call := range map[string]func() error{
		"Run":     func() error { _, err := f.try("job", "true"); return err },
		"Recover": func() error { _, err := f.Recover(t.Context(), "job", Options{}); return err },
		"Abandon": func() error { _, err := f.Abandon(t.Context(), "job", "why"); return err },
		"Revert":  func() error { _, err := f.Revert(t.Context(), "job"); return err },
		"Forget":  func() error { return f.Forget(t.Context(), "job") },
		"Stop":    func() error { return job.Stop(t.Context()) },
	} {
		calls.Go(func() { assert.ErrorIs(t, call(), journal.ErrInUse, name) })
	}
	calls.Go(func() {
		_, err := f.GC(t.Context(), GCOptions{OlderThan: None})
		assert.NoError(t, err)
	})
	waited := make(chan error)
	go func() {
		_, err := f.Run(t.Context(), "job", f.sh("true"), Options{Wait: Forever})
		waited <- err
	}()
	calls.Wait()
	require.Equal(t, []int{1, 2, 3}, f.storedEpochs("job"))
	jobs, err := f.Jobs(t.Context())
	require.NoError(t, err)
	require.Zero(t, jobs[0].RefusedStarts)
	use.End()
	require.NoError(t, <-waited)
}

// A stalling ledger calls a function before its first recovery, and another after it.
type stalling struct {
	ledger.Ledger
	before, after func()
}

func (s stalling) Recover(ctx context.Context, run journal.Run, how reconcile.Options) (report.Report, ledger.Turn, error) {
	s.before()
	defer s.after()
	return s.Ledger.Recover(ctx, run, how)
}

func (f *fixture) stalled(before, after func()) *Store {
	return (*Store)(ledger.NewHandle(stalling{ledger.DirectoryOf(f.journal), sync.OnceFunc(before), sync.OnceFunc(after)}))
}

func TestAStartThatFoundNoJournalToLockReadsTheRunAgain(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, err := f.stalled(func() { f.mustRun("job", "true") }, func() {
		require.NoError(t, f.Forget(t.Context(), "job"))
		f.orphan("job", 1, nil).holder(t)
	}).Run(t.Context(), "job", f.sh("true"), Options{})
	require.ErrorIs(t, err, ErrHeld)
}

func TestARunIsNotForgottenIfItIsFreshOrAnAbandonedTryMayUseItsWorkspace(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.mustRun("fresh", "true")
	recent := collect.New(collect.Options{Cutoff: time.Now().Add(-time.Hour)}) // gc has listed the run before that try.
	require.ErrorIs(t, control.Forget(t.Context(), ledger.DirectoryOf(f.journal), f.journal.Run("fresh"), reconcile.Options{}, recent), collect.ErrTooRecent)

	f.orphan("job", 1, nil)
	require.NoError(t, os.Remove(f.journal.Run("job").Attempt(1).FencePath()))
	_, err := f.Abandon(t.Context(), "job", "why")
	require.NoError(t, err)
	require.ErrorContains(t, f.Forget(t.Context(), "job"), "nothing proves that the workspace")
}

func TestAHandleLeavesTheSuccessorOfAForgottenRunAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first, err := f.Start(t.Context(), "job", f.sh("exec sleep 60"), Options{})
	require.NoError(t, err)
	old, err := f.Attach(t.Context(), "job")
	require.NoError(t, err)
	require.NoError(t, first.Stop(t.Context()))
	require.NoError(t, f.Forget(t.Context(), "job"))

	next, err := f.Start(t.Context(), "job", f.sh(`until [ -e "$0.go" ]; do sleep 0.01; done`), Options{})
	require.NoError(t, err)
	require.ErrorIs(t, old.Signal(syscall.SIGKILL), ErrUnresolved)
	require.ErrorIs(t, old.Stop(t.Context()), ErrUnresolved)
	require.NoError(t, os.WriteFile(f.dir+".go", nil, 0o600))
	_, err = next.Wait(t.Context())
	require.NoError(t, err)
	_, err = old.Wait(t.Context())
	require.ErrorIs(t, err, ErrUnresolved)
}

func TestARunRemembersHowManyAttemptsItKeepsAndWhenItIsDue(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.with("job", "true", Options{Keep: 2, Every: time.Hour})
	f.take("job", 2) // Its controller dies before it has recorded anything.
	for _, c := range []struct{ given, want time.Duration }{{0, time.Hour}, {None, 0}, {0, 0}} {
		f.with("job", "true", Options{Every: c.given})
		jobs, err := f.Jobs(t.Context())
		require.NoError(t, err)
		require.Equal(t, c.want.Milliseconds(), jobs[0].EveryMs)
	}
	require.Equal(t, []int{4, 5}, f.storedEpochs("job"))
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
		f.with("job", script, Options{Publish: opts.Publish + "2"})
		for range 2 { // The second time, that attempt has been removed.
			_, err = f.Revert(t.Context(), "job")
			require.ErrorIs(t, err, fs.ErrNotExist, "an earlier path is reverted")
			f.with("job", "exit 1", Options{})
		}
	}
}
