//go:build linux && (amd64 || arm64)

package crash

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/testhelpers"
)

// during runs f once, while a command waits at a step.
func during(o op, suffix string, f func()) fault {
	return func(s step) verdict {
		if f != nil && s.is(o, suffix) {
			f()
			f = nil
		}
		return verdict{}
	}
}

func TestAControllerThatIsAbortedStartsAgainWithTheNextEpoch(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"/fence.sqlite", "/identity"} {
		w := newWorld(t)
		r, _ := w.try(during(opLink, name, func() {
			assert.Equal(t, attempt.StateAborted, reportsIn(w.must(recoverArgs...))[0].State)
		}), w.job(tidy)...)
		require.Equal(t, result{}, r)
		assert.Equal(t, []int{2}, w.ran(runID))
	}
}

func TestAReconcilerThatLosesTheAbortFencesInstead(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.crash(opLink, "/identity", w.job(tidy)...)
	// This is the step that the controller had left to take.
	drafts, _ := filepath.Glob(record(w.attempt(1), ".identity-*"))
	require.Len(t, drafts, 1)
	r, _ := w.try(during(opLink, "/identity", func() {
		require.NoError(t, os.Link(drafts[0], record(w.attempt(1), "identity")))
	}), recoverArgs...)
	require.Zero(t, r.status, "%s", r)
	assert.NotNil(t, reportsIn(r.stdout)[0].Fence)
	w.needClosed(beforeProof, w.attempt(1).FencePath())
}

func TestTheVerdictRestsOnWhatIsReadAfterTheFenceCloses(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.crash(opLink, "/exit", w.job(tidy)...)
	drafts, _ := filepath.Glob(record(w.attempt(1), ".exit-*"))
	require.Len(t, drafts, 1)
	r, _ := w.try(during(opStat, "/fence.sqlite", func() {
		require.NoError(t, os.Link(drafts[0], record(w.attempt(1), "exit")))
	}), recoverArgs...)
	require.Zero(t, r.status, "%s", r)
	assert.Equal(t, attempt.StateFinished, reportsIn(r.stdout)[0].State)
}

func TestAReconcilerDoesNotReportAFreedEpochThatWasTakenAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.must(w.job(tidy)...)
	r, _ := w.try(during(opStat, "/purged", func() {
		w.overtake()
		_, prepared, err := w.journal.Run(runID).Take(1)
		require.NoError(t, err)
		prepared()
	}), recoverArgs...)
	require.Zero(t, r.status, "%s", r)
	assert.Equal(t, 4, reportsIn(r.stdout)[0].Epoch)
}

func TestAStaleControllerWhoseFenceIsInTheWayStartsAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.must(w.job(tidy)...)
	overtake := during(opMkdir, "/job/2", w.overtake)
	meet := during(opLink, "/2/fence/fence.sqlite", func() { require.NoError(t, os.WriteFile(w.attempt(2).FencePath(), nil, 0o600)) })
	r, _ := w.try(func(s step) verdict { overtake(s); return meet(s) }, w.job(tidy)...)
	require.Equal(t, result{}, r)
	assert.Equal(t, []int{1, 2, 3, 4, 5}, w.ran(runID))
}

func TestNoCommandStartsOrSucceedsOnAFenceThatWasRemoved(t *testing.T) {
	t.Parallel()
	for record, ran := range map[string][]int{"/workspace": nil, "/exit": {1}} {
		w := newWorld(t)
		r, steps := w.try(during(opLink, record, func() { require.NoError(t, os.Remove(w.attempt(1).FencePath())) }), w.job(tidy)...)
		assert.Equal(t, 1, r.status, "%s", r)
		assert.Equal(t, ran, w.ran(runID))
		provisioned := slices.IndexFunc(steps, func(s step) bool { return s.is(opLink, "/workspace") })
		ordered := slices.ContainsFunc(steps[provisioned:], func(s step) bool { return s.op == opSend })
		assert.Equal(t, ran != nil, ordered, "whether the keeper had its order")
	}
}

func TestAbandonDoesNotStandInForAWriteThatFailed(t *testing.T) {
	t.Parallel()
	for name, fails := range map[string]func(step) bool{
		"recover an unrecorded fence": func(s step) bool { return s.is(opLink, "/identity") },
		"recover a closed fence":      func(s step) bool { return s.is(opSync, "/job/2") },
	} {
		w := newWorld(t)
		named(name).prepare(w)
		r, _ := w.try(failing(fails), abandonArgs...)
		assert.Equal(t, 5, r.status, "%s", r)
		assert.NoFileExists(t, record(w.attempt(2), "abandoned"))
	}
}

func TestTheVerdictOfARivalThatDiedIsSyncedBeforeItIsReported(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		scenario  string
		op        op
		at, draft string
	}{
		{"recover with no exit", opStat, "/fence.sqlite", "/.proof-*"},
		{"recover with no exit", opCreate, "/.proof-*", "/.proof-*"},
		{"abandon a lost fence", opCreate, "/.abandoned-*", "/.abandoned-*"},
	} {
		w := newWorld(t)
		args := named(c.scenario).prepare(w)
		r, _ := w.try(during(c.op, c.at, func() { w.crash(opUnlink, c.draft, args...) }), args...)
		require.Zero(t, r.status, "%s", r)
		assert.True(t, w.applied[verdictBeforeSaid])
	}
}

func TestASlowReaderReadsNoRecordAsLost(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.crash(opLink, "/identity", w.job(tidy)...)
	r, _ := w.try(during(opStat, "/proof", func() { w.must(recoverArgs...) }), "attempt", "list", "--json")
	assert.Equal(t, attempt.StateAborted, reportsIn(r.stdout)[0].State)
}

func TestGCDoesNotTouchAnEpochThatWasTakenAfterItLooked(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	named("gc").prepare(w)
	r, _ := w.try(during(opOpen, "/job", func() { w.crash(opMkdir, "/4/fence", w.job(tidy)...) }), gcArgs...)
	require.Zero(t, r.status, "%s", r)
	assert.DirExists(t, w.attempt(4).Dir)
	assert.NoFileExists(t, record(w.attempt(4), "identity"))
}

func TestALookThatFailsProvesNothing(t *testing.T) {
	t.Parallel()
	for _, path := range []string{procDir, "/job/3", "/2/exit", "/workspaces/job.2.*"} {
		w := newWorld(t)
		fails := func(s step) bool { return strings.HasSuffix(s.path, path) }
		r, _ := w.try(failing(fails), named("recover an unrecorded workspace").prepare(w)...)
		assert.Equal(t, 5, r.status, "%s: %s", path, r)
	}
}

func TestKillStopsTheTreeEvenIfItCannotRecordThat(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	r, _ := w.try(failing(func(s step) bool { return s.is(opLink, "/exit") }), named("recover with kill").prepare(w)...)
	assert.Contains(t, r.stderr, "stopping it anyway")
	assert.False(t, testhelpers.Alive(w.survivor.Pid()))
	assert.Equal(t, attempt.StateInterrupted, reportsIn(r.stdout)[0].State)
}
