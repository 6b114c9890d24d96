//go:build unix

package attempt

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/testhelpers"
)

// These commands put their epoch in their output.
const (
	makesFile = `echo "epoch $FENCEPOST_EPOCH" >"$FENCEPOST_OUTPUT"`
	makesDir  = `mkdir "$FENCEPOST_OUTPUT" && echo "epoch $FENCEPOST_EPOCH" >"$FENCEPOST_OUTPUT/page"`
)

// A site is a store, and a path outside it to publish to.
type site struct {
	*fixture
	path string
}

func newSite(t *testing.T) site {
	t.Parallel()
	return site{newFixture(t), filepath.Join(testhelpers.TempDir(t), "result.txt")}
}

func (s site) publish(script string, opts Options) (Report, error) {
	opts.Publish = s.path
	return s.Run(s.t.Context(), "job", s.sh(script), opts)
}

func (s site) mustPublish(script string, opts Options) Report {
	s.t.Helper()
	r, err := s.publish(script, opts)
	require.NoError(s.t, err)
	require.True(s.t, r.Publication.Published)
	return r
}

func (s site) put(content string) {
	require.NoError(s.t, os.WriteFile(s.path, []byte(content), 0o600))
}

// contentAt reads a file, or the page of a directory.
func contentAt(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path, "page"))
	if err != nil {
		data, err = os.ReadFile(path)
	}
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

func TestANewFileIsPublishedAndLeavesNoWorkspace(t *testing.T) {
	s := newSite(t)
	r := s.mustPublish(`test "$FENCEPOST_OUTPUT" = "$FENCEPOST_WORKSPACE/result.txt" && `+makesFile, Options{})
	require.Equal(t, "epoch 1", contentAt(t, s.path))
	require.Equal(t, &Publication{Path: s.path, Published: true}, r.Publication)
	require.Equal(t, WorkspaceRemoved, r.Workspace.State)
	require.Empty(t, r.Cause)
	require.NoDirExists(t, r.Workspace.Path)
}

func TestTheOldDirectoryIsRetainedQuietlyUntilAPurge(t *testing.T) {
	s := newSite(t)
	require.Equal(t, WorkspaceRemoved, s.mustPublish(makesDir, Options{}).Workspace.State)
	r := s.mustPublish(makesDir, Options{})
	s.mustRun("job", "")
	require.Equal(t, &Workspace{State: WorkspaceRetained, Path: r.Workspace.Path}, r.Workspace)

	require.Empty(t, s.collect(false).Kept)
	require.Equal(t, "epoch 1", contentAt(t, r.Publication.Previous))
	require.Len(t, s.collect(true).Purged, 1)
	require.NoDirExists(t, r.Workspace.Path)
	require.Equal(t, "epoch 2", contentAt(t, s.path))
}

func TestAllFilesOfAnOutputCountTowardsOnePercentOfTheOldResult(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	publish := func(sizes string) error {
		script := `mkdir "$FENCEPOST_OUTPUT"; for n in ` + sizes + `; do head -c $n /dev/zero >"$FENCEPOST_OUTPUT/$n"; done`
		_, err := f.Run(t.Context(), "job", f.sh(script), Options{Publish: f.dir + ".result"})
		return err
	}
	require.NoError(t, publish("1001"))
	require.ErrorContains(t, publish("4 6"), "it has 10 bytes")
	require.NoError(t, publish("10 2"), "its first file is just too small alone")
}

func TestThePathIsUntouchedUnlessTheOutputIsWhole(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script string
		opts   Options
		err    error
		reason string
	}{
		"a failure":       {script: makesFile + "; exit 3", err: ErrFailed},
		"a timeout":       {script: makesFile + "; trap 'exit 0' TERM; sleep 600", opts: Options{Timeout: 200 * time.Millisecond}, err: ErrTimedOut},
		"no output":       {err: ErrNotPublished, reason: "did not create"},
		"leftovers":       {script: makesFile + "; sleep 600 &", opts: Options{Linger: time.Millisecond}, err: ErrNotPublished, reason: "had to be stopped"},
		"a symbolic link": {script: `ln -s "$0.ran" "$FENCEPOST_OUTPUT"`, err: ErrNotPublished, reason: "is a symbolic link, and must be"},
		"a pipe":          {script: `mkfifo "$FENCEPOST_OUTPUT"`, err: ErrNotPublished, reason: "must be a file or a directory"},
		"the other kind":  {script: makesDir, err: ErrNotPublished, reason: "is a directory, and cannot take the place of a file"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.put("old")
			r, err := s.publish(c.script, c.opts)
			require.ErrorIs(t, err, ErrFailed)
			require.ErrorIs(t, err, c.err)
			require.Contains(t, r.Reason, c.reason)
			require.Equal(t, c.reason != "", r.Cause == CauseUnpublished)
			require.False(t, r.Succeeded() || r.Publication.Published)
			require.Equal(t, "old", contentAt(t, s.path))
			require.False(t, s.mustPublish(makesFile, Options{Once: true}).Skipped)
		})
	}
}

// afterExit returns a script that leaves a process behind, which runs last once the keeper has reaped the command.
func afterExit(last string) string {
	return makesFile + `; sh -c 'while kill -0 $0 2>/dev/null; do sleep 0.01; done; ` + last + `' $$ &`
}

func needLeftoversStatus(t *testing.T) {
	if !proctree.FollowsDescendants {
		t.Skip("only a keeper that adopts orphans learns how they end")
	}
}

func TestALeftoverThatFailsKeepsTheOutputFromBeingPublished(t *testing.T) {
	needLeftoversStatus(t)
	t.Parallel()
	for last, status := range map[string]string{"exit 2": "2", "kill -KILL $$": "137"} {
		t.Run(last, func(t *testing.T) {
			s := newSite(t)
			s.put("old")
			r, err := s.publish(afterExit(last), Options{Linger: Forever})
			require.ErrorIs(t, err, ErrNotPublished)
			require.Contains(t, r.Reason, "left running failed with status "+status+",")
			require.Equal(t, "old", contentAt(t, s.path))
		})
	}
}

func TestALeftoverThatFailsCountsAlsoWhenStreamsPassThroughTheController(t *testing.T) {
	needLeftoversStatus(t)
	s := newSite(t)
	cmd := s.sh(afterExit("exit 2"))
	cmd.Stdout = new(strings.Builder)
	_, err := s.Run(t.Context(), "job", cmd, Options{Publish: s.path, Linger: Forever})
	require.ErrorIs(t, err, ErrNotPublished)
	require.NoFileExists(t, s.path)
}

func TestALeftoverThatSucceedsOrIsDismissedIsNoObstacle(t *testing.T) {
	s := newSite(t)
	for _, last := range []string{"exit 0", "kill -TERM $$", "exit 143"} {
		s.mustPublish(afterExit(last), Options{Linger: Forever})
	}
}

func TestLeftoversAreNoObstacleWithoutLingering(t *testing.T) {
	s := newSite(t)
	require.NotEmpty(t, s.mustPublish(makesFile+"; sleep 600 &", Options{Linger: None}).Stopped)
	require.Equal(t, "epoch 1", contentAt(t, s.path))
}

func TestAnAttemptThatDidNotPublishIsRetried(t *testing.T) {
	s := newSite(t)
	s.mustPublish(`test $FENCEPOST_EPOCH = 1 || `+makesFile, Options{Retries: 1, Backoff: None})
	require.Equal(t, "epoch 2", contentAt(t, s.path))
}

func TestOnceSkipsOnlyWhatWasPublishedToTheSamePath(t *testing.T) {
	s := newSite(t)
	once := Options{OnceKey: "today"}
	_, err := s.Run(t.Context(), "job", s.sh(""), once)
	require.NoError(t, err)
	require.False(t, s.mustPublish(makesFile, once).Skipped)
	require.True(t, s.mustPublish(makesFile, once).Skipped)
	s.path += ".other"
	require.False(t, s.mustPublish(makesFile, once).Skipped)
}

func TestALinkStaysAndWhatItLeadsToIsReplaced(t *testing.T) {
	s := newSite(t)
	target := s.path
	s.path += ".link"
	require.NoError(t, os.Symlink(filepath.Base(target), s.path))
	for range 2 { // it dangles at first
		require.Equal(t, target, s.mustPublish(makesDir, Options{}).Publication.Path)
	}
	require.Equal(t, "epoch 2", contentAt(t, target))
	_, err := os.Readlink(s.path)
	require.NoError(t, err)
}

func TestAPathThatIsRedirectedWhileTheCommandRunsIsNotFollowed(t *testing.T) {
	s := newSite(t)
	dir, elsewhere := filepath.Dir(s.path), testhelpers.TempDir(t)
	_, err := s.publish(makesFile+"; rmdir "+dir+"; ln -s "+elsewhere+" "+dir, Options{})
	require.ErrorContains(t, err, "now leads to")
	require.NoFileExists(t, s.path)
}

func TestAnOutputThatIsAHardLinkToThePathIsPublished(t *testing.T) {
	s := newSite(t)
	s.put("same")
	s.mustPublish(`ln `+s.path+` "$FENCEPOST_OUTPUT"`, Options{})
	s.collect(true)
	require.Equal(t, "same", contentAt(t, s.path))
}

func TestOthersGetOnlyWhatBothTheOldResultAndTheOutputAllow(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		script, output string
		old, want      fs.FileMode
	}{
		{makesFile, "755", 0o640, 0o740},
		{makesFile, "600", 0o644, 0o600},
		{makesFile, "4755", 0o755, 0o755},
		{makesDir, "777", fs.ModeSticky | fs.ModeSetgid | 0o770, fs.ModeDir | fs.ModeSticky | fs.ModeSetgid | 0o770},
	} {
		t.Run(c.output, func(t *testing.T) {
			s := newSite(t)
			s.mustPublish(c.script, Options{})
			owner := os.Geteuid()
			if owner == 0 {
				owner = 65534
				require.NoError(t, os.Chown(s.path, owner, owner))
			}
			require.NoError(t, os.Chmod(s.path, c.old))
			s.mustPublish(c.script+"; chmod "+c.output+` "$FENCEPOST_OUTPUT"`, Options{})
			info, err := os.Stat(s.path)
			require.NoError(t, err)
			require.Equal(t, c.want, info.Mode())
			require.EqualValues(t, owner, info.Sys().(*syscall.Stat_t).Uid)
		})
	}
}

func TestAnAccessListThatKeepsAUserOutIsCarriedOver(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("access lists are carried over only on Linux")
	}
	s := newSite(t)
	s.put("old")
	if exec.Command(testhelpers.Need(t, "setfacl"), "--set", "u::rw,u:65534:-,g::rw,m::rw,o::r", s.path).Run() != nil {
		testhelpers.Missing(t, "a file system with access lists")
	}
	s.mustPublish(makesFile+`; chmod 740 "$FENCEPOST_OUTPUT"`, Options{})
	list, err := exec.Command("getfacl", "-cnpE", s.path).Output()
	require.NoError(t, err)
	require.Equal(t, strings.Fields("user::rwx user:65534:--- group::rw- mask::r-- other::---"), strings.Fields(string(list)))
}

func TestAPathThatCannotBePublishedToIsRefusedBeforeAnythingIsMade(t *testing.T) {
	s := newSite(t)
	dir := filepath.Dir(s.path)
	require.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	require.NoError(t, os.Mkdir(s.dir, 0o700))
	for why, opts := range map[string]Options{
		"there is no directory":     {Publish: dir + "/missing/result"},
		"not a file or a directory": {Publish: dir + "/pipe"},
		"valid UTF-8":               {Publish: dir + "/\xff"},
		": the store " + s.dir:      {Publish: filepath.Dir(s.dir)},
		"inside the store":          {Publish: s.dir + "/attempts"},
		": the workspace root":      {Publish: s.path, WorkspaceRoot: s.path + "/work"},
	} {
		_, err := s.Run(t.Context(), "job", s.sh(makesFile), opts)
		require.ErrorIs(t, err, ErrInvalidInput)
		require.ErrorContains(t, err, why)
	}
	require.Empty(t, s.ran())
	require.NoDirExists(t, s.dir+"/attempts")
}

func TestRunsThatShareAPathEachPublishAWholeResult(t *testing.T) {
	s := newSite(t)
	reports, errs := make([]Report, 4), make([]error, 4)
	var runs sync.WaitGroup
	for i := range reports {
		runs.Go(func() {
			script := `mkdir "$FENCEPOST_OUTPUT" && echo $FENCEPOST_RUN_ID >"$FENCEPOST_OUTPUT/page"`
			reports[i], errs[i] = s.Run(t.Context(), strconv.Itoa(i), s.sh(script), Options{Publish: s.path})
		})
	}
	runs.Wait()
	found := []string{contentAt(t, s.path)}
	for i, r := range reports {
		require.NoError(t, errs[i])
		if r.Publication.Previous != "" {
			found = append(found, contentAt(t, r.Publication.Previous))
		}
	}
	require.ElementsMatch(t, []string{"0", "1", "2", "3"}, found)
}
