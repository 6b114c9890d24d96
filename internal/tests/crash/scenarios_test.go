//go:build linux && (amd64 || arm64)

package crash

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/testhelpers"
)

// A scenario is one command, and the state that it finds.
type scenario struct {
	name string
	// prepare returns the command's arguments.
	prepare func(w *world) []string
	// changes lists kinds of call that the command is known to make.
	changes string
	// converge checks the world after a fault. It is convergeAttempts if nil.
	converge func(w *world, faulted result)
	// exclusive is set where rivals could not go on while the command is frozen.
	exclusive bool
}

func afterCrash(o op, suffix string, then []string) func(*world) []string {
	return func(w *world) []string {
		w.must(w.job(tidy)...)
		w.crash(o, suffix, w.job(tidy)...)
		return then
	}
}

var scenarios = []scenario{
	{name: "first run", changes: "mkdir create write sync link unlink rmdir send exec",
		prepare: func(w *world) []string { return w.job(tidy) }},
	{name: "later run", changes: "mkdir create write sync link unlink rmdir send exec", prepare: func(w *world) []string {
		w.must(w.job(tidy)...)
		w.crash(opSync, "/job/2", w.job(tidy)...)
		return w.job(untidy)
	}},
	{name: "recover an epoch alone", changes: "write sync link rmdir", prepare: afterCrash(opSync, "/job", recoverArgs)},
	{name: "recover an unrecorded fence", changes: "write sync link unlink rmdir", prepare: afterCrash(opLink, "/identity", recoverArgs)},
	{name: "recover an unrecorded workspace", changes: "write sync link unlink", prepare: afterCrash(opLink, "/workspace", recoverArgs)},
	{name: "recover with no exit", changes: "write sync link unlink rmdir", prepare: afterCrash(opLink, "/exit", recoverArgs)},
	{name: "recover a hot journal", changes: "write sync link unlink rmdir", prepare: afterCrash(opUnlink, "-journal", recoverArgs)},
	{name: "recover a closed fence", changes: "write sync link rmdir", prepare: afterCrash(opRmdir, ".2.*", recoverArgs)},
	{name: "recover with kill", changes: "write sync link unlink rmdir", exclusive: true, converge: convergeKill, prepare: func(w *world) []string {
		afterCrash(opLink, "/exit", nil)(w)
		records, err := w.attempt(2).Read()
		require.NoError(w.t, err)
		cmd := exec.Command("/bin/sh", "-c", "echo ready; read line")
		cmd.Env = []string{fmt.Sprintf("FENCEPOST_TREE_%016X=1", records.Setup().Marks.ID)}
		w.survivor = testhelpers.StartCmd(w.t, cmd)
		w.survivor.Expect("ready")
		return killArgs
	}},
	{name: "abandon a lost fence", changes: "write sync link", exclusive: true, converge: convergeAbandon, prepare: func(w *world) []string {
		afterCrash(opLink, "/exit", nil)(w)
		require.NoError(w.t, os.Remove(w.attempt(2).FencePath()))
		return abandonArgs
	}},
	{name: "abandon a lost attempt", changes: "mkdir write sync link rename", exclusive: true, converge: convergeAbandon, prepare: loseAttempt},
	{name: "abandon over a damaged decision", changes: "write sync rename", exclusive: true, converge: convergeAbandon, prepare: func(w *world) []string {
		w.must(loseAttempt(w)...)
		require.NoError(w.t, os.Truncate(record(w.attempt(2), "abandoned"), 30))
		return abandonArgs
	}},
	{name: "gc", changes: "create sync rename unlink rmdir", prepare: func(w *world) []string {
		w.must(w.job(tidy)...)
		w.must(w.job(tidy)...)
		w.crash(opSync, "/job", w.job(tidy)...)
		return gcArgs
	}},
	{name: "gc of a generated id", changes: "sync rename unlink rmdir", prepare: func(w *world) []string {
		w.must(w.runArgs(tidy)...)
		return gcArgs
	}},
	{name: "gc with purge", changes: "write sync link rename unlink rmdir", prepare: func(w *world) []string {
		w.must(w.job(untidy + `; mkdir -p "$FENCEPOST_WORKSPACE/a/b"`)...)
		w.crash(opUnlink, "/.proof-*", w.job(untidy)...)
		return purgeArgs
	}},
	{name: "a start that removes old attempts", changes: "write sync link rename unlink rmdir", exclusive: true, converge: convergeTrim, prepare: func(w *world) []string {
		w.must(w.runArgs(tidy, "--run-id", runID, "--once-key", "first")...)
		w.must(w.job(untidy)...)
		w.must(w.job(tidy)...)
		return w.runArgs(tidy, "--run-id", runID, "--keep", "1")
	}},
	{name: "forget", changes: "mkdir sync rename unlink rmdir", exclusive: true, converge: convergeForget, prepare: func(w *world) []string {
		w.must(w.runArgs(tidy, "--run-id", runID, "--once-key", "first")...)
		w.must(w.job(tidy)...)
		return []string{"attempt", "forget", runID}
	}},
	{name: "a start that deletes an output", changes: "sync unlink rmdir", exclusive: true, converge: convergeResults, prepare: func(w *world) []string {
		w.twoResults()
		r, _ := w.try(nil, w.publishOwn(makesDir+"; exit 1")...)
		require.Equal(w.t, 1, r.status, "%s", r)
		return w.runArgs(tidy, "--run-id", runID)
	}},
	{name: "revert", changes: "sync rename", exclusive: true, converge: convergeResults, prepare: func(w *world) []string {
		w.twoResults()
		return []string{"attempt", "revert", runID}
	}},
	{name: "fence create", changes: "create write sync link unlink print", exclusive: true, converge: convergeCreate,
		prepare: func(w *world) []string { return w.createArgs() }},
	{name: "fence hold", changes: "send exec", exclusive: true, converge: convergeFence, prepare: func(w *world) []string {
		w.createBare()
		return w.holdArgs()
	}},
	{name: "fence try", changes: "create write sync unlink print", exclusive: true, converge: convergeFence, prepare: func(w *world) []string {
		w.createBare()
		return w.tryArgs()
	}},
	{name: "fence try on a hot journal", changes: "write sync unlink print", exclusive: true, converge: convergeFence, prepare: func(w *world) []string {
		w.createBare()
		w.crash(opUnlink, "-journal", w.tryArgs()...)
		return w.tryArgs()
	}},
}

func loseAttempt(w *world) []string {
	afterCrash(opLink, "/exit", nil)(w)
	records, err := w.attempt(2).Read()
	require.NoError(w.t, err)
	require.NoError(w.t, os.Remove(records.Workspace.Ref.Path()))
	require.NoError(w.t, os.RemoveAll(w.attempt(2).Dir))
	return abandonArgs
}

// convergeAttempts requires that recovery settles all, truthfully, that the run goes
// on with a new epoch, and that gc then leaves nothing but that one.
func convergeAttempts(w *world, _ result) {
	t := w.t
	w.must("attempt", "recover", "--wait", "50s", "--json")
	stored := w.list()
	for _, r := range stored {
		w.checkTruth(r)
	}

	before := w.ran(runID)
	w.must(w.job(tidy)...)
	ran := w.ran(runID)
	require.Len(t, ran, len(before)+1)
	require.IsIncreasing(t, ran, "an epoch repeats")
	last := ran[len(ran)-1]
	for _, r := range stored {
		require.True(t, r.RunID != runID || r.Epoch < last, "%+v was taken before epoch %d ran", r, last)
	}
	w.needVerdict(verdictBeforeSaid, w.attempt(last))

	w.must(purgeArgs...)
	var left []string
	for _, pattern := range []string{"attempts/*/*", "attempts/auto-*", "workspaces/*"} {
		paths, err := filepath.Glob(filepath.Join(w.store, pattern))
		require.NoError(t, err)
		left = append(left, paths...)
	}
	left = slices.DeleteFunc(left, func(path string) bool {
		return slices.Contains([]string{"head", "success", "once", "starts"}, filepath.Base(path))
	})
	require.Equal(t, []string{w.attempt(last).Dir}, left)
}

// convergeTrim requires that the run still knows its key, that its quarantined workspace is whole, and that
// the next start finishes the removal.
func convergeTrim(w *world, _ result) {
	w.must("attempt", "recover", "--wait", "50s", "--json")
	before := w.ran(runID)
	w.must(w.runArgs(tidy, "--run-id", runID, "--once-key", "first")...)
	require.Equal(w.t, before, w.ran(runID), "a once key is forgotten")
	w.must(w.runArgs(tidy, "--run-id", runID, "--keep", "1")...)
	ran, stored := w.ran(runID), w.list()
	require.IsIncreasing(w.t, ran, "an epoch repeats")
	// A workspace that was made and never recorded is quarantined too.
	stored = slices.DeleteFunc(stored, func(r attempt.Report) bool {
		return r.State == attempt.StateAborted && r.Workspace != nil && r.Workspace.State == attempt.WorkspaceQuarantined
	})
	require.Len(w.t, stored, 2)
	require.Equal(w.t, []int{2, ran[len(ran)-1]}, []int{stored[0].Epoch, stored[1].Epoch})
	left, err := os.ReadDir(stored[0].Workspace.Path)
	require.NoError(w.t, err)
	require.NotEmpty(w.t, left)
	trash, _ := filepath.Glob(filepath.Join(w.store, "attempts", runID, ".gone-*"))
	require.Empty(w.t, trash)
}

// convergeForget requires that the run is either whole or gone, and that forgetting it again leaves nothing.
func convergeForget(w *world, faulted result) {
	if stored := w.list(); len(stored) > 0 {
		require.NotZero(w.t, faulted.status)
		require.True(w.t, stored[0].Succeeded() && stored[1].Succeeded(), "%+v", stored)
		w.must("attempt", "forget", runID)
	}
	w.must(gcArgs...)
	left, _ := filepath.Glob(filepath.Join(w.store, "attempts", "*", "*"))
	require.Empty(w.t, left)
}

// publishOwn is a job that publishes to a path which the rules of publishing do not watch.
func (w *world) publishOwn(script string) []string {
	return w.runArgs(script, "--run-id", runID, "--publish", filepath.Join(w.dir, "own"))
}

func (w *world) twoResults() {
	w.must(w.publishOwn(makesDir)...)
	w.must(w.publishOwn(makesDir)...)
}

// convergeResults requires that both of twoResults are whole, and that the next publication leaves one workspace.
func convergeResults(w *world, _ result) {
	w.must("attempt", "recover", "--wait", "50s", "--json")
	p := w.list()[1].Publication
	now, nowWhole := resultAt(p.Path)
	other, otherWhole := resultAt(p.Previous)
	require.True(w.t, nowWhole && otherWhole)
	require.ElementsMatch(w.t, []int{1, 2}, []int{now, other})
	w.must(w.publishOwn(makesDir)...)
	left, _ := filepath.Glob(filepath.Join(w.journal.Workspaces(), "*", "*"))
	require.Len(w.t, left, 1)
}

// list reads the store as `attempt list` does.
func (w *world) list() []attempt.Report {
	store, err := attempt.Open(w.store)
	require.NoError(w.t, err)
	reports, err := store.List(w.t.Context())
	require.NoError(w.t, err)
	return reports
}

// checkTruth compares a verdict with what the tracer and the command's log saw.
func (w *world) checkTruth(r attempt.Report) {
	t, a := w.t, w.journal.Run(r.RunID).Attempt(r.Epoch)
	if w.phantoms[a.Dir] {
		return
	}
	ran := slices.Contains(w.ran(r.RunID), r.Epoch)
	switch r.State {
	case attempt.StateFinished:
		require.True(t, ran && w.exits[a.Dir], "success is inferred: %+v", r)
		require.Zero(t, *r.ExitCode)
	case attempt.StateInterrupted:
		require.False(t, ran && w.exits[a.Dir], "a recorded exit is ignored: %+v", r)
	case attempt.StateAborted:
		require.False(t, ran, "%+v ran", r)
		if r.Fence == nil {
			require.NoFileExists(t, a.FencePath())
		}
		if r.Workspace != nil && !exists(record(a, "purged")) {
			require.Equal(t, attempt.WorkspaceQuarantined, r.Workspace.State, "an unrecorded workspace is adopted")
		}
	default:
		require.Equal(t, attempt.StateAbandoned, r.State, "%+v", r)
	}
}

func convergeKill(w *world, faulted result) {
	if exists(record(w.attempt(2), "proof")) {
		require.False(w.t, testhelpers.Alive(w.survivor.Pid()), "an attempt is settled while its writer lives")
	}
	w.must(killArgs...)
	convergeAttempts(w, faulted)
}

// convergeAbandon requires that an attempt which cannot be proven gets no proof.
func convergeAbandon(w *world, faulted result) {
	r, _ := w.try(nil, recoverArgs...)
	require.Contains(w.t, []attempt.State{attempt.StateUnresolved, attempt.StateAbandoned}, reportsIn(r.stdout)[0].State, "%s", r)
	require.Equal(w.t, attempt.StateAbandoned, reportsIn(w.must(abandonArgs...))[0].State)
	// gc leaves an abandoned workspace to the operator.
	workspaces, _ := filepath.Glob(w.store + "/workspaces/*")
	for _, path := range workspaces {
		require.NoError(w.t, os.Remove(path))
	}
	convergeAttempts(w, faulted)
}

func (w *world) createArgs() []string {
	return []string{"fence", "create", w.bareFence(), "--run-id", runID}
}
func (w *world) tryArgs() []string { return []string{"fence", "try", w.bareIdentity()} }
func (w *world) holdArgs() []string {
	return []string{"fence", "hold", w.bareIdentity(), "--", "/bin/sh", "-c", "exit 0"}
}

func (w *world) createBare() {
	require.NoError(w.t, os.WriteFile(w.bareIdentity(), []byte(w.must(w.createArgs()...)), 0o600))
}

func convergeCreate(w *world, faulted result) {
	switch {
	case strings.Contains(faulted.stdout, "nonce"):
		require.NoError(w.t, os.WriteFile(w.bareIdentity(), []byte(faulted.stdout), 0o600))
	case exists(w.bareFence()):
		r, _ := w.try(nil, w.createArgs()...)
		require.Equal(w.t, 1, r.status, "a file with no identity is adopted: %s", r)
		return
	default:
		w.createBare()
	}
	w.must(w.holdArgs()...)
	convergeFence(w, result{})
}

func convergeFence(w *world, faulted result) {
	// No tracer is needed to see that a fence is closed.
	refused := func() {
		hold := testhelpers.StartCmd(w.t, exec.Command(w.binary, w.holdArgs()...))
		require.Equal(w.t, 3, hold.Wait(), hold.Stderr())
		require.Contains(w.t, hold.Stderr(), "is fenced")
	}
	if strings.Contains(faulted.stdout, `"fenced"`) {
		refused()
	}
	require.Contains(w.t, w.must(append(w.tryArgs(), "--wait", "50s")...), `"fenced"`)
	refused()
	require.Contains(w.t, w.must(w.tryArgs()...), `"alreadyFenced":true`)
}
