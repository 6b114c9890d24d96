package compat

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/testhelpers"
)

const (
	runJob     = "attempt run --run-id job"
	publishJob = runJob + " --publish site -- sh -c"
	makesSite  = `mkdir "$FENCEPOST_OUTPUT" && echo $FENCEPOST_EPOCH >"$FENCEPOST_OUTPUT/page"`
)

type attempt struct {
	RunID, State, Proof, Cause string
	Epoch, ExitCode            int
	Workspace                  struct{ State, Path string }
	Publication                struct{ State, Path, Previous string }
}

func (v version) attempts() []attempt { return query[[]attempt](v, 0, "attempt list") }

func (v version) recoverJob(status int, flags string) attempt {
	v.t.Helper()
	reports := query[[]attempt](v, status, "attempt recover job "+flags)
	require.Len(v.t, reports, 1)
	return reports[0]
}

// nextEpoch runs an attempt that succeeds, and returns its epoch.
func (v version) nextEpoch() string {
	v.t.Helper()
	return v.run(0, runJob+" -- printenv FENCEPOST_EPOCH")
}

func TestARunGoesOnAfterAnUpgrade(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		old.run(7, runJob+" --in-workspace -- sh -c", "touch draft; exit 7")
		old.nextEpoch()
		before := old.attempts()
		require.Len(t, before, 2)
		require.Equal(t, before, current.attempts())
		require.Empty(t, current.run(0, runJob+" --once -- echo again"))
		require.Equal(t, "3", current.nextEpoch())

		require.DirExists(t, before[0].Workspace.Path)
		current.run(0, "attempt gc --older-than 0s --purge")
		require.NoDirExists(t, before[0].Workspace.Path)
		require.Equal(t, "4", current.nextEpoch())
	})
}

func TestOnceKeysAndLogsOutlastAnUpgrade(t *testing.T) {
	eachRelease(t, withJobs, func(t *testing.T, old, current version) {
		old.run(0, runJob+" --once-key jan1 -- true")
		old.run(1, runJob+" --once-key jan2 -- false")
		old.run(0, runJob+" --once-key jan3 --log -- echo logged")
		require.Equal(t, "logged", current.run(0, "attempt logs job"))
		require.Empty(t, current.run(0, runJob+" --once-key jan1 -- echo again"))
		require.Equal(t, "ran", current.run(0, runJob+" --once-key jan2 -- echo ran"))
		current.run(0, "attempt gc --older-than 0s --purge")
		require.Empty(t, current.run(0, runJob+" --once-key jan3 -- echo again"))
	})
}

func TestPublicationsOutlastAnUpgradeAndAPendingOneIsFinished(t *testing.T) {
	eachRelease(t, withJobs, func(t *testing.T, old, current version) {
		old.run(0, publishJob, makesSite)
		old.run(0, publishJob, makesSite)
		require.Equal(t, old.attempts(), current.attempts())

		// An unreadable record of the outcome stops the controller just before its swap.
		obstacle := old.path(".fencepost/attempts/job/3/publication")
		old.run(1, publishJob, makesSite+`; mkdir "$0"`, obstacle)
		require.Equal(t, "2", old.read("site/page"))
		require.NoError(t, os.Remove(obstacle))
		require.Equal(t, "finished", current.recoverJob(0, "").State)
		require.Equal(t, "3", current.read("site/page"))
		current.run(0, publishJob, makesSite)
		require.Equal(t, "4", current.read("site/page"))
	})
}

func TestAnAttemptThatWasLeftRunningIsWaitedFor(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		running := old.startJob(runJob)
		current.run(3, runJob+" -- true")
		current.run(0, "attempt gc --older-than 0s --purge")
		running.Kill()
		require.Equal(t, "held", current.recoverJob(3, "").State)
		running.CloseStdin()
		report := current.recoverJob(0, "--wait 1m")
		require.Equal(t, []string{"finished", "tree"}, []string{report.State, report.Proof})
		require.Equal(t, "2", current.nextEpoch())
	})
}

func TestAnAttemptThatWasLeftRunningIsKilledAndIsNoSuccess(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		running := old.startJob(runJob)
		require.Equal(t, "interrupted", current.recoverJob(0, "--kill").State)
		require.False(t, testhelpers.Alive(running.pid))
		running.Wait()
		require.Equal(t, "ran", current.run(0, runJob+" --once -- echo ran"))
	})
}

func TestAnOrphanedAttemptIsFound(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		orphan := old.startJob(runJob)
		orphan.orphan(t)
		require.Equal(t, "held", current.recoverJob(3, "").State)
		report := current.recoverJob(0, "--kill")
		require.Equal(t, []string{"interrupted", "scan"}, []string{report.State, report.Proof})
		require.False(t, testhelpers.Alive(orphan.pid))
		require.Equal(t, "2", current.nextEpoch())
	})
}

// An old binary may fail on an attempt of this version's, but must not settle one that can still
// write, even where only the control group shows that.
func TestAnOldBinaryMisreadsNoAttempt(t *testing.T) {
	eachRelease(t, releases, func(t *testing.T, old, current version) {
		orphan := current.startJob(runJob)
		orphan.orphan(t)
		refusal := 3
		if proctree.CheckCgroup() == nil {
			refusal = 5
		}
		old.run(refusal, runJob+" -- true")
		current.recoverJob(0, "--kill")

		current.run(0, publishJob, makesSite)
		old.run(5, runJob+" --once -- true")
	})
}
