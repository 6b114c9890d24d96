//go:build unix

package attempt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/testhelpers"
)

func (f *fixture) with(id, script string, opts Options) Report {
	f.t.Helper()
	r, _ := f.Run(f.t.Context(), id, f.sh(script), opts)
	require.True(f.t, r.Settled(), "%+v", r)
	return r
}

func (f *fixture) storedEpochs(id string) []int {
	epochs, err := f.journal.Run(id).Epochs()
	require.NoError(f.t, err)
	return epochs
}

// sizeOf counts each file in whole blocks, and each directory as one.
func sizeOf(t *testing.T, dir string) (bytes int64) {
	require.NoError(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += max(1, (info.Size()+4095)/4096) * 4096
		}
		return err
	}))
	return bytes
}

func TestARunKeepsItsNewestAttemptsAndRemembersTheRest(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.complete("job", 1) // as an earlier release stored it
	f.with("job", "true", Options{Keep: 2, OnceKey: "monday"})
	f.with("job", `touch "$FENCEPOST_WORKSPACE/notes"; exit 1`, Options{Keep: 2})
	f.take("job", 4) // whose controller died at once
	for range 4 {
		f.with("job", "exit 1", Options{Keep: 2})
	}
	require.Equal(t, []int{1, 3, 7, 8}, f.storedEpochs("job"))
	success, err := f.LastSuccess(t.Context(), "job")
	require.NoError(t, err)
	require.Equal(t, 2, success.Epoch)
	require.True(t, f.with("job", "true", Options{Keep: 1, OnceKey: "monday"}).Skipped)

	listed, err := f.List(t.Context(), "job")
	require.NoError(t, err)
	require.NoError(t, os.RemoveAll(listed[1].Workspace.Path))
	require.Equal(t, 9, f.with("job", "true", Options{Keep: 1}).Epoch)
	require.Equal(t, []int{1, 9}, f.storedEpochs("job"))
}

func TestAnOutputThatWasNotPublishedStaysOnlyUntilTheNextTry(t *testing.T) {
	t.Parallel()
	const file, dir = `echo half > "$FENCEPOST_OUTPUT"; `, `mkdir -p "$FENCEPOST_OUTPUT/sub"; touch "$FENCEPOST_OUTPUT/sub/half"; `
	for _, id := range []string{"job", ""} {
		f := newFixture(t)
		opts := Options{Publish: f.dir + ".result"}
		f.with(id, `seq 10000 > "$FENCEPOST_OUTPUT"`, opts)
		last := f.with(id, file+"exit 1", opts)
		for _, script := range []string{dir + "exit 1", file, file + `touch "$FENCEPOST_WORKSPACE/notes"; exit 1`} {
			require.DirExists(t, last.Workspace.Path)
			next := f.with(id, fmt.Sprintf("test ! -e %q || exit 9; ", last.Workspace.Path)+script, opts)
			require.NotEqual(t, 9, *next.ExitCode)
			require.False(t, next.Publication.Published)
			last = next
		}
		f.with(id, "exit 1", opts)
		left, err := os.ReadDir(last.Workspace.Path)
		require.NoError(t, err)
		require.Len(t, left, 1)
		require.Equal(t, "notes", left[0].Name())
	}
}

func TestAnOutputThatAnEarlierReleaseLeftWaitsForAPurge(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	path := f.dir + ".result"
	o := f.orphan("job", 1, func(s *journal.Setup) { s.Publish = &journal.Target{Path: path} })
	output := filepath.Join(o.workspace, filepath.Base(path))
	require.NoError(t, os.WriteFile(output, nil, 0o600))
	f.with("job", "exit 1", Options{Publish: path, Lenient: true})
	require.FileExists(t, output)
}

func TestGeneratedRunsGoAfterAWeekEvenIfRetried(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	retried := Options{Retries: 2, Backoff: None}
	old, recent, untidy := f.with("", "exit 1", retried), f.with("", "exit 1", retried), f.with("", `touch "$FENCEPOST_WORKSPACE/notes"`, Options{})
	long := time.Now().Add(-8 * 24 * time.Hour)
	for _, r := range []Report{old, untidy, recent} {
		require.NoError(t, f.journal.Schedule(r.RunID, long))
		for epoch := 1; epoch <= r.Epoch && r.RunID != recent.RunID; epoch++ {
			a := f.journal.Run(r.RunID).Attempt(epoch)
			records, err := a.Read()
			require.NoError(t, err)
			records.Proof.At = long
			require.NoError(t, a.Conclude(*records.Proof))
		}
	}
	f.mustRun("job", "true")
	runs, err := f.journal.Runs()
	require.NoError(t, err)
	require.ElementsMatch(t, []string{recent.RunID, untidy.RunID, "job"}, runs)
	f.collect(true)
	runs, err = f.journal.Runs()
	require.NoError(t, err)
	require.Equal(t, []string{"job"}, runs)
}

// TestTheStoreAndTheVolumeStopGrowing makes FENCEPOST_TEST_ATTEMPTS attempts with default settings, or a
// small sample with a lower Keep.
func TestTheStoreAndTheVolumeStopGrowing(t *testing.T) {
	t.Parallel()
	const jobs = 10
	testhelpers.Slow(t, "hundreds of attempts")
	first, total, keep := 100, 300, 4
	if n, err := strconv.Atoi(os.Getenv("FENCEPOST_TEST_ATTEMPTS")); err == nil {
		first, total, keep = 2000, n, 0
	}
	f, volume := newFixture(t), testhelpers.TempDir(t)
	play := func(from, to int) (store, results int64) {
		var all sync.WaitGroup
		for job := range jobs {
			all.Go(func() {
				opts := Options{Keep: keep, Log: true}
				script := "echo working; "
				if job%2 == 0 {
					opts.Publish, opts.WorkspaceRoot = filepath.Join(volume, fmt.Sprint("result", job)), filepath.Join(volume, "work")
					script += `printf '%50000s' > "$FENCEPOST_OUTPUT"; `
				}
				for n := from / jobs; n < to/jobs; n++ {
					status := map[bool]int{true: 1}[n%10 == 9]
					if opts.OnceKey = ""; n < 3 {
						opts.OnceKey = fmt.Sprint("key", n)
					}
					r, _ := f.Run(t.Context(), fmt.Sprint("job", job), exec.Command("/bin/sh", "-c", fmt.Sprint(script, "exit ", status)), opts)
					if !assert.True(t, r.Epoch == n+1 && r.Succeeded() == (status == 0), "%+v", r) {
						return
					}
				}
			})
		}
		all.Wait()
		return sizeOf(t, f.dir), sizeOf(t, volume)
	}
	store, results := play(0, first)
	storeAfter, resultsAfter := play(first, total)
	t.Logf("the store has %d bytes after %d attempts and %d after %d; the volume %d and %d", store, first, storeAfter, total, results, resultsAfter)
	require.InEpsilon(t, store, storeAfter, 0.1)
	require.InEpsilon(t, results, resultsAfter, 0.1)
	for job := range jobs {
		success, err := f.LastSuccess(t.Context(), fmt.Sprint("job", job))
		require.NoError(t, err)
		require.Equal(t, total/jobs-1, success.Epoch)
		require.True(t, f.with(fmt.Sprint("job", job), "exit 1", Options{OnceKey: "key1"}).Skipped)
	}
}

func TestWhatATryLeftIsDeletedAfterARestartThatChangedTheDeviceNumber(t *testing.T) {
	t.Parallel()
	for _, restarted := range []bool{true, false} {
		f := newFixture(t)
		opts := Options{Publish: f.dir + ".result"}
		old := f.with("job", `echo half > "$FENCEPOST_OUTPUT"; exit 1`, opts)
		a := f.journal.Run("job").Attempt(1)
		records, err := a.Read()
		require.NoError(t, err)
		ref, err := json.Marshal(records.Workspace.Ref)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal([]byte(strings.Replace(string(ref), `"dev":"`, `"dev":"1`, 1)), &records.Workspace.Ref))
		if restarted {
			records.Setup().About.Boot = "an earlier boot"
		}
		require.NoError(t, errors.Join(os.Remove(a.Dir+"/identity"), os.Remove(a.Dir+"/workspace"), a.Publish(*records.Identity), a.Publish(*records.Workspace)))

		f.with("job", "exit 1", opts)
		require.Equal(t, restarted, storedir.IsMissing(filepath.Join(old.Workspace.Path, "store.result")))
		f.collect(true)
		require.Equal(t, restarted, storedir.IsMissing(old.Workspace.Path))
	}
}
