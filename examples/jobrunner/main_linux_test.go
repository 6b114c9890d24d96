package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.Main(m, map[string]testhelpers.Role{"jobrunner": func(args []string) error {
		os.Args = append(os.Args[:1], args...)
		main()
		return nil
	}})
}

func jobs(t *testing.T, scripts map[string]string) string {
	t.Parallel()
	dir := testhelpers.TempDir(t)
	require.NoError(t, exec.Command("mkfifo", filepath.Join(dir, "gate")).Run())
	for name, script := range scripts {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o600))
	}
	return dir
}

func TestAJobIsTriedUntilItSucceedsOrHasHadItsTries(t *testing.T) {
	dir := jobs(t, map[string]string{"flaky.sh": `test $FENCEPOST_EPOCH = 2`, "broken.sh": "exit 9"})
	runner := testhelpers.Start(t, "jobrunner", dir)
	require.Equal(t, 1, runner.Wait())
	require.Contains(t, runner.Stderr(), "done job=flaky epoch=2")
	require.Contains(t, runner.Stderr(), "run broken epoch 3 failed with exit status 9")
}

// slow notes its pid once it is ready for signals, and then waits at the gate.
const slow = `trap 'exit 0' TERM; echo $$ >>pids; read _ <gate & wait`

// startSlow starts a service, and returns the pid of its one job too.
func startSlow(t *testing.T) (dir string, service *testhelpers.Child, pid int) {
	dir = jobs(t, map[string]string{"slow.sh": slow})
	service = testhelpers.Start(t, "jobrunner", dir)
	testhelpers.Until(t, "the job runs", func() bool {
		pids, _ := os.ReadFile(filepath.Join(dir, "pids"))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(pids)))
		return pid != 0
	})
	return dir, service, pid
}

func restart(t *testing.T, dir string) *testhelpers.Child {
	service := testhelpers.Start(t, "jobrunner", dir)
	testhelpers.Until(t, "the job is taken back", func() bool { return strings.Contains(service.Stderr(), "took back job=slow epoch=1") })
	return service
}

func TestAfterAKillOrAnUpgradeTheServiceTakesItsJobBack(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGHUP} {
		t.Run(sig.String(), func(t *testing.T) {
			dir, first, pid := startSlow(t)
			first.Signal(sig)
			first.Wait()
			second := restart(t, dir)
			require.True(t, testhelpers.Alive(pid))

			require.NoError(t, os.WriteFile(filepath.Join(dir, "gate"), []byte("\n"), 0))
			require.Zero(t, second.Wait())
			require.Contains(t, second.Stderr(), "done job=slow epoch=1 skipped=false")
			third := testhelpers.Start(t, "jobrunner", dir)
			require.Zero(t, third.Wait())
			require.Contains(t, third.Stderr(), "done job=slow epoch=1 skipped=true")
		})
	}
}

func TestTermStopsAJobAndTriesNoMore(t *testing.T) {
	for name, takenBack := range map[string]bool{"its own": false, "one that it took back": true} {
		t.Run(name, func(t *testing.T) {
			dir, service, pid := startSlow(t)
			if takenBack {
				service.Kill()
				service = restart(t, dir)
			}
			service.Signal(syscall.SIGTERM)
			require.Equal(t, 1, service.Wait())
			require.Contains(t, service.Stderr(), "run slow epoch 1 was interrupted")
			require.False(t, testhelpers.Alive(pid))
		})
	}
}
