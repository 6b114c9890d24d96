//go:build unix

package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// The store in testdata is the stored format. Never write it again to mend a test:
// users have stores like it.
const sampleStore = "testdata/store"

// sample returns what the epochs of the sample's one run hold.
func sample(t *testing.T) []Records {
	const nonce = "000102030405060708090a0b0c0d0e0f"
	at, status := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC), 7
	started := func(epoch int) Records {
		owner := fmt.Sprintf(`"runId":"job","epoch":%d,"worker":"fencepost/42","dev":"2049","ino":"18446744073709551615"`, epoch)
		fence, err := attemptfence.ParseIdentity(fmt.Appendf(nil,
			`{"protocol":"attempt-fence/1","path":"/store/attempts/job/%d/fence/fence.sqlite","nonce":%q,%s}`, epoch, nonce, owner))
		require.NoError(t, err)
		ref, err := attemptworkspace.ParseRef(fmt.Appendf(nil,
			`{"protocol":"attempt-workspace/1","path":"/store/workspaces/job.%d.%s","fenceNonce":%q,%s}`, epoch, nonce, nonce, owner))
		require.NoError(t, err)
		setup := Setup{
			Fence: fence, Controller: proctree.Process{Pid: 42, Started: 1234}, WorkspaceRoot: "/store/workspaces",
			Marks: proctree.Marks{ID: 1<<62 + 1, Sticky: true, Machine: "a machine", Boot: "a boot", PIDNamespace: "pid:[1]"},
		}
		return Records{Identity: &Identity{&setup}, Workspace: &Workspace{ref, setup}}
	}
	finished, stopped, abandoned := started(2), started(3), started(4)
	finished.Exit = &Exit{Status: &status, OwnAccord: true, Drained: true}
	finished.Proof = &Proof{State: "finished", Basis: "tree", ExitCode: &status, Workspace: &Disposal{"quarantined", finished.Workspace.Ref.Path(), "it is not empty"}, At: at}
	finished.Purged = &Purged{}
	stopped.Exit, stopped.Drained = &Exit{}, &Drained{}
	stopped.Proof = &Proof{State: "interrupted", Basis: "tree", Workspace: &Disposal{State: "removed", Path: stopped.Workspace.Ref.Path()}, At: at}
	abandoned.Abandoned = &Abandoned{"the disk was réplaced", &Disposal{State: "absent", Path: abandoned.Workspace.Ref.Path()}, at}
	aborted := Records{Identity: &Identity{}, Proof: &Proof{State: "aborted", Basis: "tree", At: at}}
	return []Records{aborted, finished, stopped, abandoned, started(5)}
}

func publishIfSet[T record](a Attempt, r *T) error {
	if r == nil {
		return nil
	}
	return a.Publish(*r)
}

func writeSample(t *testing.T) Run {
	run := newRun(t, 0)
	for i, r := range sample(t) {
		a := take(t, run, i+1)
		require.NoError(t, errors.Join(publishIfSet(a, r.Identity), publishIfSet(a, r.Workspace), publishIfSet(a, r.Exit),
			publishIfSet(a, r.Drained), publishIfSet(a, r.Proof), publishIfSet(a, r.Abandoned), publishIfSet(a, r.Purged)))
	}
	return run
}

func filesIn(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(data)
		return err
	}))
	return files
}

func TestTheSampleJournalReadsWhole(t *testing.T) {
	ids, err := In(sampleStore).Runs()
	require.NoError(t, err)
	require.Equal(t, []string{"job"}, ids)
	run := In(sampleStore).Run("job")
	epochs, err := run.Epochs()
	require.NoError(t, err)
	require.Equal(t, []int{1, 2, 3, 4, 5}, epochs)
	assert.Equal(t, 5, latest(t, run))

	seen := map[string]bool{}
	for i, want := range sample(t) {
		got, err := run.Attempt(i + 1).Read()
		require.NoError(t, err)
		assert.Equal(t, want, got)

		var kinds map[string]json.RawMessage
		data, err := json.Marshal(got)
		require.NoError(t, errors.Join(err, json.Unmarshal(data, &kinds)))
		for kind, value := range kinds {
			seen[kind] = seen[kind] || string(value) != "null"
		}
	}
	for _, kind := range []string{"Connections", "Missed", "Swept"} { // These are in store-outside.
		delete(seen, kind)
	}
	for kind, ok := range seen {
		assert.True(t, ok, "the sample has no %s record", kind)
	}
}

func TestTheSampleJournalIsWhatThisVersionWrites(t *testing.T) {
	written := writeSample(t).Journal()
	require.NoError(t, os.RemoveAll(written.indexDir()))
	assert.Equal(t, filesIn(t, In(sampleStore).dir), filesIn(t, written.dir))
}

func TestTheSampleExitWithLeftoversReadsAndWritesAlike(t *testing.T) {
	const store = "testdata/leftovers"
	status := 0
	want := Exit{Status: &status, OwnAccord: true, Stopped: []Leftover{{43, "xz -9"}, {0, "2 more processes"}}}
	stored := In(store).Run("job").Attempt(1)
	got, err := load[Exit](stored)
	require.NoError(t, err)
	assert.Equal(t, &want, got)

	a := take(t, newRun(t, 0), 1)
	require.NoError(t, a.Publish(want))
	assert.Equal(t, filesIn(t, stored.Dir), filesIn(t, a.Dir))
}

func TestARecordThatIsCutOrFlippedAnywhereIsNotBelieved(t *testing.T) {
	a := writeSample(t).Attempt(2)
	path := filepath.Join(a.Dir, "proof")
	sound, err := os.ReadFile(path)
	require.NoError(t, err)
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer func() { _ = f.Close() }()
	for i := range sound {
		flipped := []byte(string(sound))
		flipped[i] ^= 1 << (i % 8)
		for _, data := range [][]byte{flipped, sound[:i]} {
			_, err := f.WriteAt(data, 0)
			require.NoError(t, errors.Join(err, f.Truncate(int64(len(data)))))
			records, err := a.Read()
			require.ErrorContains(t, err, path, "%q", data)
			require.Nil(t, records.Proof)
		}
	}
}

func TestARecordIsBelievedOnlyInItsOwnPlace(t *testing.T) {
	run := writeSample(t)
	elsewhere := run.Attempt(3)
	elsewhere.RunID = "other"
	_, err := elsewhere.Read()
	assert.ErrorIs(t, err, errDamaged)

	// Both have the body {}.
	require.NoError(t, os.Link(filepath.Join(run.Attempt(2).Dir, "purged"), filepath.Join(run.Attempt(2).Dir, "drained")))
	_, err = run.Attempt(2).Read()
	assert.ErrorIs(t, err, errDamaged)
}
