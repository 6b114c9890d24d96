//go:build linux

package attempt

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/storedir"
)

// exited stores an attempt whose command has made a directory and exited with 0, and whose
// controller then died. edit, unless nil, changes what goes on record.
func (s site) exited(edit func(*journal.Setup, *journal.Exit)) orphan {
	s.t.Helper()
	target, err := journal.NewTarget(s.path)
	require.NoError(s.t, err)
	latest, err := s.journal.Run("job").Latest()
	require.NoError(s.t, err)
	exit := journal.Exit{Status: new(0), ToPublish: true, Drained: true}
	o := s.orphan("job", latest+1, func(setup *journal.Setup) {
		setup.About, setup.Publish = &journal.About{}, target
		if edit != nil {
			edit(setup, &exit)
		}
	})
	output := filepath.Join(o.workspace, filepath.Base(s.path))
	require.NoError(s.t, os.Mkdir(output, 0o700))
	require.NoError(s.t, os.WriteFile(output+"/page", []byte("recovered"), 0o600))
	require.NoError(s.t, o.Publish(exit))
	return o
}

func (s site) requireUnpublished(r Report, reason, content string) {
	s.t.Helper()
	require.Equal(s.t, CauseUnpublished, r.Cause, "%+v", r)
	require.Contains(s.t, r.Reason, reason)
	require.Equal(s.t, WorkspaceQuarantined, r.Workspace.State)
	require.Equal(s.t, content, contentAt(s.t, s.path))
}

func TestManyRecoveriesAtOnceSwapOnce(t *testing.T) {
	s := newSite(t)
	s.mustPublish(makesDir, Options{})
	s.exited(nil)
	reports, errs := make([]Report, 8), make([]error, 8)
	var recoveries sync.WaitGroup
	for i := range reports {
		recoveries.Go(func() { reports[i], errs[i] = s.Recover(t.Context(), "job", patient) })
	}
	recoveries.Wait()
	for i, r := range reports {
		require.NoError(t, errs[i])
		require.True(t, r.Succeeded(), "%+v", r)
		require.Equal(t, "epoch 1", contentAt(t, r.Publication.Previous))
	}
	require.Equal(t, "recovered", contentAt(t, s.path))
}

func TestNothingIsPublishedWhileAWorkerHoldsTheFence(t *testing.T) {
	s := newSite(t)
	holder := s.exited(nil).holder(t)
	require.Equal(t, StateHeld, s.recover("job", Options{}).State)
	require.NoDirExists(t, s.path)
	holder.Kill()
	require.True(t, s.mustPublish(makesDir, Options{Once: true}).Skipped)
	require.Equal(t, "recovered", contentAt(t, s.path))
}

func TestAnOutputThatWasNotSyncedBeforeARestartIsNotPublished(t *testing.T) {
	s := newSite(t)
	s.mustPublish(makesDir, Options{})
	s.exited(func(setup *journal.Setup, _ *journal.Exit) { setup.Publish.Boot = "an earlier boot" })
	s.requireUnpublished(s.recover("job", Options{}), "restarted", "epoch 1")
	require.Contains(t, strings.Join(s.warnings, ""), "was not published")
}

func TestAnOutputIsNotPublishedWhileLeftoversAreOutOfSight(t *testing.T) {
	s := newSite(t)
	s.mustPublish(makesDir, Options{})
	s.exited(func(setup *journal.Setup, exit *journal.Exit) {
		setup.Publish.DespiteLeftovers = true
		setup.Marks.Sticky = false // so an empty scan shows nothing, from whichever namespace
		exit.Drained, exit.Stopped = false, []journal.Leftover{{Pid: 7, Command: "xz"}}
	})
	r := s.recover("job", Options{Lenient: true})
	require.Equal(t, ProofHolders, r.Proof)
	s.requireUnpublished(r, "cannot be seen from here", "epoch 1")
}

func TestALateRecoveryDoesNotReplaceWhatAnotherRunHasPublished(t *testing.T) {
	s := newSite(t)
	s.mustPublish(makesDir, Options{})
	s.exited(nil)
	_, err := s.Run(t.Context(), "", s.sh(makesDir+`; echo newer >"$FENCEPOST_OUTPUT/page"`), Options{Publish: s.path})
	require.NoError(t, err)
	s.requireUnpublished(s.recover("job", Options{}), "may be newer", "newer")
}

func TestAnOldAttemptThatLostItsProofDoesNotPublish(t *testing.T) {
	s := newSite(t)
	s.mustPublish(makesDir, Options{})
	old := s.exited(nil)
	s.take("job", old.Epoch+1)
	s.collect(false)
	s.requireUnpublished(export(report.Read(old.Attempt)), "later attempt", "epoch 1")
}

// pending is exited, but the controller died only once the output was staged and on record.
func (s site) pending() orphan {
	o := s.exited(nil)
	s.stage(o)
	return o
}

// stage takes the steps of a controller up to the proof that starts the publication.
func (s site) stage(o orphan) {
	_, err := attemptfence.TryFence(o.setup.Fence)
	require.NoError(s.t, err)
	output, err := publish.Publication{Workspace: o.workspace, Path: s.path}.Stage()
	require.NoError(s.t, err)
	require.NoError(s.t, o.Publish(journal.Proof{State: journal.Publishing, Basis: string(ProofTree), ExitCode: new(0), Output: &output, At: time.Now().UTC()}))
}

func TestAPublicationWhoseWorkspaceIsOutOfSightStaysPending(t *testing.T) {
	s := newSite(t)
	o := s.pending()
	require.NoError(t, os.Rename(o.workspace, o.workspace+".away"))
	require.Equal(t, StateUnresolved, s.recover("job", Options{}).State)
	require.NoError(t, os.Rename(o.workspace+".away", o.workspace))
	require.Empty(t, s.collect(true).Purged)
	require.True(t, s.recover("job", Options{}).Succeeded())
	require.Equal(t, "recovered", contentAt(t, s.path))
}

func TestAStagedOutputThatWasDeletedIsNotTakenForPublished(t *testing.T) {
	s := newSite(t)
	staged, _ := filepath.Glob(s.pending().workspace + "/publish.*/output")
	require.Len(t, staged, 1)
	require.NoError(t, os.RemoveAll(staged[0]))
	require.NoError(t, os.Mkdir(s.path, 0o700)) // which may get the same inode
	r := s.recover("job", Options{})
	require.Equal(t, CauseUnpublished, r.Cause, "%+v", r)
}

func TestAPendingPublicationKeepsARunFromMovingToAnotherStore(t *testing.T) {
	s := newSite(t)
	s.pending()
	split := storedir.Choice{Dir: s.dir + ".new", Former: []string{s.dir}}
	require.ErrorContains(t, split.CheckAttempts("job"), "an open attempt")
	require.True(t, s.recover("job", Options{}).Succeeded())
	require.NoError(t, split.CheckAttempts("job"))
}

func TestACopyOfAStoreDoesNotWithdrawTheOriginalsOutput(t *testing.T) {
	s := newSite(t)
	s.pending()
	copied := site{newFixture(t), s.path + ".copy"}
	require.NoError(t, exec.Command("cp", "-a", s.dir, copied.dir).Run())
	_, err := copied.Abandon(t.Context(), "job", "it is the original's")
	require.NoError(t, err)
	copied.mustPublish(makesDir, Options{})

	r := s.recover("job", Options{})
	require.True(t, r.Succeeded(), r.Reason)
	require.Equal(t, "recovered", contentAt(t, s.path))
}
