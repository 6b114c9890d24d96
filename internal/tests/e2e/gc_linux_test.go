package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func (b *box) stored() (names []string) {
	b.t.Helper()
	for _, r := range b.list() {
		names = append(names, fmt.Sprintf("%s/%d", r.RunID, r.Epoch))
	}
	return names
}

// litter runs an attempt of "job" in its workspace, and returns that.
func (b *box) litter(script string) string {
	b.t.Helper()
	b.with("BOX="+b.dir).run("attempt run --run-id job --in-workspace --", sh(script)...).exits(0, "kept the workspace")
	return b.latest().Workspace.Path
}

const purgeAll = "attempt gc --older-than 0s --purge"

func TestGCKeepsWhatIsYoungOpenOrLatest(t *testing.T) {
	b := newBox(t)
	for _, line := range []string{runJob, runJob, runJob, "attempt run --", "attempt run --run-id live --"} {
		b.run(line, "true").ok()
	}
	live := b.startWorker("attempt run --run-id live --")
	b.run("attempt gc").ok()
	require.Len(t, b.list(), 6)

	b.run(purgeAll).ok()
	require.Equal(t, []string{"job/3", "live/2"}, b.stored())
	runs, err := filepath.Glob(b.path("store/attempts/[^.]*"))
	require.NoError(t, err)
	require.Len(t, runs, 2, "a generated run leaves no directory")
	require.Equal(t, "4", b.run(runJob, printEpoch...).ok())
	b.finish(live.Child).ok()
}

func TestOnlyPurgeDeletesAWorkspaceAndItFollowsNoLink(t *testing.T) {
	b := newBox(t)
	b.write("victim/file", "mine")
	workspace := b.litter(`mkdir -p a/b; touch a/b/c; mkfifo pipe; ln -s "$BOX/victim" a/dir; ln -s "$BOX/victim/file" link; ln "$BOX/victim/file" hard; chmod 500 a/b`)
	b.run(runJob, "true").ok()

	require.Contains(t, b.run("attempt gc --older-than 0s").ok(), workspace)
	b.run("attempt gc --purge").ok()
	require.FileExists(t, filepath.Join(workspace, "a/b/c"))
	require.Equal(t, []string{"job/1", "job/2"}, b.stored())

	b.run(purgeAll).ok()
	require.NoDirExists(t, workspace)
	require.Equal(t, []string{"job/2"}, b.stored())
	require.Equal(t, "mine", b.read("victim/file"))
}

func TestPurgeOfTheLatestAttemptKeepsItsRecord(t *testing.T) {
	b := newBox(t)
	workspace := b.litter("touch file")
	b.run(purgeAll).ok()
	require.NoDirExists(t, workspace)
	require.Equal(t, "removed", b.latest().Workspace.State)
}

func TestPurgeRefusesWhatIsNotThePinnedDirectory(t *testing.T) {
	t.Parallel()
	for name, swap := range map[string]string{"link": `ln -s "$PWD/victim" "$w"`, "directory": `mv victim "$w"; ln -s "$w" victim`} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			b.write("victim/file", "mine")
			b.with("w=" + b.litter("touch file")).script(`mv "$w" aside; ` + swap).ok()
			require.Contains(t, b.run(purgeAll).ok(), "cannot be purged")
			require.Equal(t, "mine", b.read("victim/file"))
		})
	}
}

func TestPurgeCrossesNoMount(t *testing.T) {
	b := newBox(t)
	b.write("victim/file", "mine")
	workspace := b.litter("mkdir mount")
	// A bind mount from the same file system has its parent's device number.
	out := b.with("w=" + workspace).script(strings.Join(unshare(t, "--mount"), " ") + ` sh -c 'mount --bind victim "$w/mount" && fencepost ` + purgeAll + `'`).ok()
	require.Contains(t, out, "mount point")
	require.Equal(t, "mine", b.read("victim/file"))
}

func TestPurgeNeverTouchesAnAbandonedWorkspace(t *testing.T) {
	b := newBox(t)
	job := b.startWorker(runJob)
	open := b.latest()
	require.NoError(t, os.Remove(open.fencePath(t)))
	b.finish(job.Child).exits(1)
	b.run("attempt abandon job --why test").ok()
	b.run(runJob, "true").ok()

	require.Contains(t, b.run(purgeAll).ok(), "nothing proves")
	require.NoError(t, os.Remove(open.Workspace.Path))
	b.run(purgeAll).ok()
	require.Equal(t, []string{"job/2"}, b.stored())
}

func TestCopyOfAStoreTouchesNoAttemptOfTheOriginal(t *testing.T) {
	b := newBox(t)
	workspace := b.litter("touch file")
	job := b.startWorker(runJob)
	b.script("cp -a store copy").ok()
	inCopy := b.with("FENCEPOST_STORE=" + b.path("copy"))

	require.Contains(t, inCopy.recoverJob(5, "--kill").Reason, "copied from another store")
	inCopy.run("attempt abandon job --why copied").ok()
	inCopy.run(purgeAll).ok()
	require.FileExists(t, filepath.Join(workspace, "file"))
	b.finish(job.Child).ok()
	b.latest().requireSettled(t, "finished", "tree")
}
