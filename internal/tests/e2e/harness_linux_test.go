package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// announce is the start of a script that greet can read.
const announce = `echo $PPID $$ $FENCEPOST_TOKEN; `

func sh(script string, args ...string) []string {
	return append([]string{"sh", "-c", script, "sh"}, args...)
}

// script runs a bash script that finds fencepost on its PATH.
func (b *box) script(text string) result {
	b.t.Helper()
	return b.finish(testhelpers.StartCmd(b.t, b.command(testhelpers.Need(b.t, "bash"), "-c", text)))
}

// kill ends a process that the test caused, and waits until it can do nothing more.
func kill(t *testing.T, pid int) {
	t.Helper()
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	awaitEnd(t, pid)
}

func awaitEnd(t *testing.T, pid int) {
	t.Helper()
	testhelpers.Until(t, "the process ends", func() bool { return !testhelpers.Alive(pid) })
}

// awaitOwnSession waits until a signal to the job's group no longer reaches its keeper.
func awaitOwnSession(t *testing.T, keeper int) {
	t.Helper()
	testhelpers.Until(t, "the keeper has left the session", func() bool {
		session, _ := unix.Getsid(keeper)
		return session == keeper
	})
}

// awaitTether waits until the wrapper has both ends of the pipe that ties its command to it. Until
// then, a command on etcd dies with its keeper.
func (w worker) awaitTether(t *testing.T) {
	t.Helper()
	testhelpers.Until(t, "the wrapper shares the tether", func() bool {
		ends := 0
		infos, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", w.Pid()))
		for _, path := range infos {
			var position, flags int
			info, _ := os.ReadFile(path)
			if _, _ = fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags); flags&unix.O_ASYNC != 0 {
				ends++
			}
		}
		return ends == 2
	})
}

// orphan kills the wrapper and the keeper, and gives neither a chance to react.
func (w worker) orphan(t *testing.T) {
	t.Helper()
	w.Freeze()
	kill(t, w.keeper)
	w.Kill()
}

type report struct {
	RunID              string
	Epoch              int
	State              string
	ExitCode           *int
	Proof              string
	Fence              json.RawMessage
	Workspace          *struct{ State, Path, Reason string }
	Processes, Stopped []struct {
		Pid     int
		Command string
	}
	Connections, GivenUp []struct{ Peer, Command, Why string }
	Reason               string
}

func (r report) pids() (pids []int) {
	for _, p := range r.Processes {
		pids = append(pids, p.Pid)
	}
	return pids
}

func (r report) fencePath(t *testing.T) string {
	t.Helper()
	var id struct{ Path string }
	require.NoError(t, json.Unmarshal(r.Fence, &id))
	return id.Path
}

func (r report) requireSettled(t *testing.T, state, proof string) {
	t.Helper()
	require.Equal(t, []string{state, proof}, []string{r.State, r.Proof}, r.Reason)
}

// recoverJob recovers the run "job", and requires an exit status.
func (b *box) recoverJob(status int, flags ...string) report {
	b.t.Helper()
	reports := decode[[]report](b.run("attempt recover job --json", flags...).exits(status))
	require.Len(b.t, reports, 1)
	return reports[0]
}

func (b *box) list(ids ...string) []report {
	b.t.Helper()
	return decode[[]report](b.run("attempt list --json", ids...).exits(0))
}

func (b *box) latest() report {
	b.t.Helper()
	reports := b.list("job")
	require.NotEmpty(b.t, reports)
	return reports[len(reports)-1]
}

// unshare returns the words that run a command in new namespaces of the kinds
// that flags give, as the same user.
func unshare(t *testing.T, flags string) []string {
	t.Helper()
	words := append([]string{testhelpers.Need(t, "unshare")}, strings.Fields(flags)...)
	if os.Geteuid() != 0 {
		words = append(words, "--map-root-user")
	}
	if out, err := exec.Command(words[0], append(words[1:], "true")...).CombinedOutput(); err != nil {
		testhelpers.Missing(t, "namespaces, which this system refuses: "+string(out))
	}
	return words
}

// elsewhere starts fencepost in a PID namespace of its own, which ends with the child.
func (b *box) elsewhere(line string, args ...string) *testhelpers.Child {
	b.t.Helper()
	words := append(unshare(b.t, "--pid --fork --kill-child --mount-proc"), b.bin)
	words = append(append(words, strings.Fields(line)...), args...)
	return testhelpers.StartCmd(b.t, b.command(words[0], words[1:]...))
}
