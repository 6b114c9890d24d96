//go:build linux && (amd64 || arm64)

package crash

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/testhelpers"
)

// Each command puts its epoch in its output. The user's own first result has epoch 0.
const (
	makesFile = tidy + `; echo $FENCEPOST_EPOCH >"$FENCEPOST_OUTPUT"`
	makesDir  = tidy + `; mkdir -p "$FENCEPOST_OUTPUT/sub"; for f in a sub/b; do echo $FENCEPOST_EPOCH >"$FENCEPOST_OUTPUT/$f"; done`
	makesLink = tidy + `; f="$FENCEPOST_WORKSPACE/../../../made.$FENCEPOST_EPOCH"; echo $FENCEPOST_EPOCH >"$f"; ln "$f" "$FENCEPOST_OUTPUT"`
)

// publishing gives the world a result, and returns the arguments of a job that replaces it.
func (w *world) publishing(script string) []string {
	w.result, w.renamedFrom = filepath.Join(w.dir, "site", "result"), map[int]string{}
	files := map[string][]string{makesFile: {"result"}, makesLink: {"result"}, makesDir: {"result/a", "result/sub/b"}}[script]
	for _, name := range files {
		path := filepath.Join(w.dir, "site", name)
		require.NoError(w.t, os.MkdirAll(filepath.Dir(path), 0o750))
		require.NoError(w.t, os.WriteFile(path, []byte("0\n"), 0o640))
	}
	w.publisher = w.runArgs(script, "--run-id", runID, "--publish", w.result)
	return w.publisher
}

// publishingAnew is publishing to a path at which there is nothing yet.
func (w *world) publishingAnew() []string {
	w.result, w.renamedFrom = filepath.Join(w.dir, emptySite, "result"), map[int]string{}
	require.NoError(w.t, os.Mkdir(filepath.Dir(w.result), 0o750))
	w.publisher = w.runArgs("umask 027; "+makesFile, "--run-id", runID, "--publish", w.result)
	return w.publisher
}

// publishingAgain is for a run that already keeps an old directory, which the job then drops.
func (w *world) publishingAgain() []string {
	w.must(w.publishing(makesDir)...)
	return w.publisher
}

func publishingCrash(script string, o op, suffix string) func(*world) []string {
	return func(w *world) []string {
		w.crash(o, suffix, w.publishing(script)...)
		return recoverArgs
	}
}

var (
	publishFile  = scenario{name: "publish a file", converge: convergePublication, prepare: func(w *world) []string { return w.publishing(makesFile) }}
	publishDir   = scenario{name: "publish a directory", converge: convergePublication, prepare: func(w *world) []string { return w.publishing(makesDir) }}
	publishLink  = scenario{name: "publish a hard link", converge: convergePublication, prepare: func(w *world) []string { return w.publishing(makesLink) }}
	publishAnew  = scenario{name: "publish a new file", converge: convergePublication, prepare: (*world).publishingAnew}
	publishAgain = scenario{name: "publish again", converge: convergePublication, prepare: (*world).publishingAgain}
	recoverSwap  = scenario{name: "recover a swap", converge: convergePublication, prepare: publishingCrash(makesDir, opRename, "/result")}
)

// convergePublication requires that recovery leaves the result and the verdicts in agreement,
// that nothing of the user's is lost, and that the run goes on.
func convergePublication(w *world, faulted result) {
	t := w.t
	if faulted.status == 0 {
		if w.published() > 0 {
			w.needThere(resultBeforeSuccess, treeOf(w.result)...)
		}
		if a := w.attempt(1); exists(a.Dir) {
			w.needVerdict(resultBeforeSuccess, a)
		}
		require.True(t, w.published() > 0 || strings.Contains(faulted.stdout, `"published":false`), "success without a result: %s", faulted)
	}
	w.must("attempt", "recover", "--wait", "50s", "--json")
	stored, newest, replaced := w.list(), 0, 0
	for _, r := range stored {
		require.True(t, r.Settled(), "%+v", r)
		require.Equal(t, w.renamedFrom[r.Epoch] != "", r.State == attempt.StateFinished, "%+v", r)
		// Only a call that fails is a reason not to publish. A crash is none.
		if faulted.status == 137 && w.exits[w.attempt(r.Epoch).Dir] {
			require.Equal(t, attempt.StateFinished, r.State, "recovery does not complete the publication: %+v", r)
		}
		if r.State == attempt.StateFinished {
			require.NotEqual(t, attempt.WorkspaceQuarantined, r.Workspace.State)
			newest, replaced = r.Epoch, newest
			_, whole := resultAt(r.Publication.Previous)
			require.True(t, whole || r.Publication.Previous == "", "what is kept is not whole: %+v", r.Publication)
		}
	}
	last := stored[len(stored)-1]
	require.Equal(t, newest, w.published())
	if newest > 0 {
		w.needThere(resultBeforeSuccess, treeOf(w.result)...)
	}
	if purged := len(stored) < last.Epoch; !purged && newest > 0 && (replaced > 0 || !w.beganEmpty()) {
		epoch, whole := resultAt(stored[newest-1].Publication.Previous)
		require.True(t, epoch == replaced && whole, "the old result is lost: %+v", stored[newest-1].Publication)
	}

	w.must(w.publisher...)
	kept, _ := filepath.Glob(w.journal.Workspaces() + "/*/publish.*/*")
	unpublished := last.Epoch + 1 - len(w.renamedFrom)
	require.LessOrEqual(t, len(kept), 1+unpublished, "more is kept than the last result and the outputs that were not published")
	w.must(purgeArgs...)
	require.Equal(t, last.Epoch+1, w.published())
	require.Equal(t, []string{w.journal.Workspaces()}, treeOf(w.journal.Workspaces()))
	info, err := os.Stat(w.result)
	require.NoError(t, err)
	require.Zero(t, info.Mode()&0o027, "access is widened")
}

// ofPublishing keeps the steps that the other scenarios lack: those from the command's exit
// on that concern the output, the result, the outcome or the proof.
func ofPublishing(steps []step) []step {
	steps = steps[slices.IndexFunc(steps, func(s step) bool { return s.is(opLink, "/exit") })+1:]
	return slices.DeleteFunc(steps, func(s step) bool {
		if s.op == opStat { // Each check of a directory looks at all above it.
			return !strings.Contains(s.path, "/publish.*/") && !strings.HasSuffix(s.path, "/result") && !strings.HasSuffix(s.path, "/publication")
		}
		return s.by != byMain || s.path == procDir || strings.Contains(s.path, "/fence") || s.op.looks() && strings.Contains(s.path, "/attempts")
	})
}

func TestAPublicationIsWholeAndTrueAfterAFaultAtAnyStep(t *testing.T) {
	t.Parallel()
	seed := number(t, "FENCEPOST_CRASH_SEED", 1)
	for i, sc := range []scenario{publishFile, publishDir, recoverSwap, publishLink, publishAnew, publishAgain} {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			w, steps := sc.play(t)
			sc.finish(w, result{})
			for _, r := range publishRules {
				only := map[rule]string{outcomeBeforeTidy: publishAnew.name, newerBeforeDrop: publishAgain.name}[r]
				assert.True(t, w.applied[r] || only != "" && only != sc.name, "never put to the test: %s", r)
			}
			steps = ofPublishing(steps)
			require.True(t, slices.ContainsFunc(steps, func(s step) bool { return s.is(opRename, "/result") }), "%v", steps)
			random := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
			for _, m := range mishaps {
				for _, s := range steps {
					if m.fits(sc, s) && inSample(random, testhelpers.Size(7, 1000)) {
						t.Run(strings.ReplaceAll(m.name+" at "+s.String(), "/", "|"), func(t *testing.T) {
							t.Parallel()
							sc.suffer(t, m, s.op, func(at step) bool { return at == s })
						})
					}
				}
			}
		})
	}
}

// TestKnownHardStepsOfPublishing runs, whatever the sample, the cases that a check or a sync exists for.
func TestKnownHardStepsOfPublishing(t *testing.T) {
	testhelpers.Slow(t, "tracing dozens of runs")
	t.Parallel()
	for _, c := range []struct {
		promise string
		sc      scenario
		mishap  string
		op      op
		suffix  string
	}{
		{"a controller that is frozen before its rename replaces no newer file", publishFile, "freeze", opRename, "/result"},
		{"a recoverer that is frozen before its swap replaces no newer directory", recoverSwap, "freeze", opRename, "/result"},
		{"a swap is not repeated, and a dead process's is synced", publishDir, "KILL", opRename, "/kept"},
		{"a dead process's proof is synced before the rename", publishFile, "KILL", opUnlink, "/.proof-*"},
		{"a dead process's outcome is synced before the proof is replaced", publishFile, "KILL", opUnlink, "/.publication-*"},
		{"an output that cannot be synced is not published", publishDir, "EIO", opSync, "/sub/b"},
		{"half of an old directory is never reported as kept", publishAgain, "KILL", opRmdir, "/sub"},
		{"a copy that is cut short is not published", publishLink, "KILL", opSync, ".copy-*"},
		{"a controller that is frozen with its copy brings back no output", publishLink, "freeze", opRename, ".*/result"},
		{"a rename that is not synced is no success", publishFile, "EIO", opSync, "/site"},
	} {
		t.Run(c.promise, func(t *testing.T) {
			t.Parallel()
			m := mishaps[slices.IndexFunc(mishaps, func(m mishap) bool { return m.name == c.mishap })]
			c.sc.suffer(t, m, c.op, func(s step) bool { return s.is(c.op, c.suffix) })
		})
	}
}

func TestARecovererThatSeizesASwappedNameDoesNotSwapBack(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	recoverSwap.prepare(w)
	seized, _ := filepath.Glob(stagingOf(w.attempt(1)) + "/seized-*")
	require.Len(t, seized, 1)
	// This is the step that the controller had left to take.
	r, _ := w.try(during(opRename, "/seized-*", func() {
		require.NoError(t, unix.Renameat2(unix.AT_FDCWD, seized[0], unix.AT_FDCWD, w.result, unix.RENAME_EXCHANGE))
		w.renamedFrom[1] = seized[0]
	}), recoverArgs...)
	assert.Equal(t, 1, w.published())
	convergePublication(w, r)
}

func TestAnOutputThatARivalGaveUpOnIsNotPublishedLater(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	r, _ := w.try(during(opRename, "/result", func() {
		rival, _ := w.try(failing(func(s step) bool { return s.is(opRename, "/result") }), recoverArgs...)
		assert.Equal(t, attempt.CauseUnpublished, reportsIn(rival.stdout)[0].Cause, "%s", rival)
	}), w.publishing(makesFile)...)
	assert.Equal(t, 1, r.status, "%s", r)
	assert.Zero(t, w.published())
}

func TestAnAbandonedPublicationReplacesNoNewerResult(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	r, _ := w.try(during(opRename, "/result", func() {
		abandon, _ := w.try(failing(func(s step) bool { return s.is(opList, "/publish.*") }), abandonArgs...)
		assert.Equal(t, attempt.StateAbandoned, reportsIn(abandon.stdout)[0].State, "%s", abandon)
		w.must(w.publisher...)
	}), w.publishing(makesFile)...)
	assert.Equal(t, 1, r.status, "%s", r)
	assert.Equal(t, 2, w.published())
}

func TestTwoSwapsThatAreBothUnderWayDoNotUndoEachOther(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// The rival makes its swap while the controller is frozen at its own, and then dies.
	r, _ := w.try(during(opRename, "/result", func() { w.crash(opRename, "/kept", recoverArgs...) }), w.publishing(makesDir)...)
	require.Zero(t, r.status, "%s", r)
	assert.Equal(t, 1, w.published())
}

func TestTheOutcomeOfARivalThatDiedIsSyncedBeforeItIsActedOn(t *testing.T) {
	t.Parallel()
	for _, listFails := range []bool{false, true} {
		w := newWorld(t)
		rival := during(opList, "/publish.*", func() { w.crash(opUnlink, "/.publication-*", recoverArgs...) })
		list := failing(func(s step) bool { return listFails && s.is(opList, "/publish.*") })
		r, _ := w.try(func(s step) verdict { rival(s); return list(s) }, recoverSwap.prepare(w)...)
		require.Zero(t, r.status, "%s", r)
		assert.True(t, w.applied[outcomeBeforeFinal])
	}
}

func TestAFileThatComesToAnEmptyPathJustBeforeTheRenameIsKept(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	r, _ := w.try(func(s step) verdict {
		if s.is(opRename, "/"+emptySite+"/result") && s.nth == 1 {
			assert.NoError(t, os.WriteFile(w.result, []byte("0\n"), 0o600))
		} else if s.is(opRename, "/"+emptySite+"/result") {
			delete(w.renamedFrom, 1) // The kernel refused the first.
		}
		return verdict{}
	}, w.publishingAnew()...)
	require.Zero(t, r.status, "%s", r)
	assert.FileExists(t, w.list()[0].Publication.Previous)
}

func TestALateCopyOfAHardLinkDoesNotTakeThePlaceOfTheOneOnRecord(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// The rival stages its own copy and records it, while the controller is frozen with another.
	r, _ := w.try(during(opRename, ".*/result", func() { w.crash(opRename, "/seized-*", recoverArgs...) }), w.publishing(makesLink)...)
	require.Zero(t, r.status, "%s", r)
	assert.Equal(t, 1, w.published())
}
