package keeper_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/testhelpers"
)

// These tests are of what a service that runs many jobs needs of their keepers.

// initVariable chooses what the program does in a keeper before that is served, as one of a
// service's packages might in its init function.
const initVariable = "KEEPER_TEST_INIT"

var _ = func() bool {
	if !proctree.IsKeeper(os.Args) {
		return false
	}
	switch os.Getenv(initVariable) {
	case "meddle":
		fmt.Println("a banner")
		fmt.Fprintln(os.Stderr, "a log line")
		_, _ = os.Stdin.Read(make([]byte, 100))
		_ = errors.Join(os.Chdir("/"), os.Setenv("PATH", "/nowhere"), os.Setenv("ADDED", "by init"), os.Unsetenv("KEPT"))
		syscall.Umask(0o777)
	case "block":
		time.Sleep(time.Hour)
	}
	return true
}()

func (r *run) output() string {
	r.t.Helper()
	out, err := io.ReadAll(r.stdout)
	require.NoError(r.t, err)
	return string(out)
}

func TestInitFunctionsCannotChangeTheCommand(t *testing.T) {
	const script = `pwd -P; umask; echo "$KEPT" "$ADDED"`
	t.Chdir(testhelpers.TempDir(t))
	t.Setenv("KEPT", "kept")
	bare, err := exec.Command("sh", "-c", script).Output()
	require.NoError(t, err)

	t.Setenv(initVariable, "meddle")
	r := start(t, keeper.Command{Args: sh(script + "; cat")}, task{})
	_, err = r.stdin.WriteString("its input")
	require.NoError(t, errors.Join(err, r.stdin.Close()))
	require.Equal(t, result{}, r.wait())
	require.Equal(t, string(bare)+"its input", r.output())
}

func TestStartOfABlockedKeeperEndsWithItsContextOrByItself(t *testing.T) {
	t.Setenv(initVariable, "block")
	giveUp := func(ctx context.Context) error {
		marks := proctree.NewMarks()
		_, err := role.Start(ctx, keeper.Command{Args: sh("")}, marks, make(heard))
		alive, _ := marks.Survivors()
		require.Empty(t, alive)
		return err
	}
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, giveUp(brief), context.DeadlineExceeded)
	if testhelpers.Full() { // it takes ten seconds
		require.ErrorContains(t, giveUp(t.Context()), "an init function of the program may be blocked")
	}
}

// startInGroup starts a wrapper that leads a process group, as a shell's job does, around a
// script that has a session of its own.
func startInGroup(t *testing.T, script string) (wrapper *testhelpers.Child, verdict string) {
	t.Helper()
	verdict = testhelpers.TempDir(t) + "/verdict"
	args := testhelpers.RoleArgs("wrap", verdict, script, "own session")
	cmd := exec.Command(args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return testhelpers.StartCmd(t, cmd), verdict
}

func TestKillZeroInASessionOfItsOwnSparesTheWrapperAndTheKeeper(t *testing.T) {
	wrapper, verdict := startInGroup(t, `kill -KILL 0`)
	wrapper.Expect("137 asked to end: false")
	require.False(t, endedUnasked(t, verdict))
}

func TestSignalToTheWrappersGroupMissesASessionOfItsOwn(t *testing.T) {
	wrapper, verdict := startInGroup(t, `echo ready; read _; echo unharmed`)
	wrapper.Expect("ready")
	send(t, -wrapper.Pid(), syscall.SIGKILL)
	wrapper.Send("")
	wrapper.Expect("unharmed")
	require.True(t, endedUnasked(t, verdict))
}

func TestCtrlCThatTheWrapperPassesOnReachesASessionOfItsOwn(t *testing.T) {
	r := start(t, keeper.Command{Args: sh(`trap 'exit 0' INT; echo $$; read _`), OwnSession: true}, task{})
	session, err := unix.Getsid(r.pid())
	require.NoError(t, err)
	own, _ := unix.Getsid(0)
	require.NotEqual(t, own, session)
	r.signals <- signals.Signal{Number: syscall.SIGINT, FromTerminal: true}
	require.Equal(t, result{}, r.wait())
	require.False(t, endedUnasked(t, r.verdict))
}

func TestWorkIsToldFromADaemonInASessionOfItsOwn(t *testing.T) {
	testhelpers.Slow(t, "waiting out a daemon")
	script := `exec 3<&0; sh -c 'echo $$; exec cat' <&3 & setsid sh -c 'echo $$; exec sleep 600' &`
	r := start(t, keeper.Command{Args: sh(script), OwnSession: true, Linger: keeper.ByKind}, task{})
	work, daemon := r.pid(), r.pid()
	if session, _ := unix.Getsid(work); session == work {
		work, daemon = daemon, work
	}
	r.awaitLinger()
	named := receive(t, r.heard)
	require.Contains(t, named, fmt.Sprintf("at work: pid %d (cat);", work))
	require.NotContains(t, named, fmt.Sprint("pid ", daemon))
	r.cancel()
	require.ErrorIs(t, r.wait().err, context.Canceled)
}

func TestAnotherProgramCanBeTheKeeper(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	program := testhelpers.TempDir(t) + "/copy"
	require.NoError(t, exec.Command("cp", self, program).Run())
	r := start(t, keeper.Command{Args: sh(`readlink /proc/$PPID/exe`), Keeper: program}, task{})
	require.Equal(t, result{}, r.wait())
	require.Equal(t, program+"\n", r.output())
}

func TestKeeperOfAnotherProtocolIsRefused(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	// A later release has one more field, which this program's keeper would drop.
	type laterTask struct{ Verdict, Drain string }
	_, err = keeper.Role[laterTask](role).Start(t.Context(), keeper.Command{Args: sh(""), Keeper: self}, proctree.NewMarks(), make(heard))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, self+" speaks protocol 2.")

	_, err = role.Start(t.Context(), keeper.Command{Args: sh(""), Keeper: testhelpers.Need(t, "true")}, proctree.NewMarks(), make(heard))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "does not answer as a keeper")

	_, err = role.Start(t.Context(), keeper.Command{Args: sh(""), Keeper: "/missing"}, proctree.NewMarks(), make(heard))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestCredentialIsTheCommandsAlone(t *testing.T) {
	if os.Geteuid() != 0 {
		_, err := role.Start(t.Context(), keeper.Command{Args: sh(""), Credential: &confine.Credential{}}, proctree.NewMarks(), make(heard))
		require.ErrorContains(t, err, "only root")
		return
	}
	for name, confinement := range map[string]confine.Confinement{"plain": {}, "sandbox": {Sandbox: true}, "isolate": {Isolate: true}, "both": {Sandbox: true, Isolate: true}} {
		t.Run(name, func(t *testing.T) {
			confinement, err := confinement.Checked()
			if errors.Is(err, errors.ErrUnsupported) || confinement.Isolate && exec.Command("unshare", "-pfm", "true").Run() != nil {
				testhelpers.Missing(t, "Landlock and namespaces")
			}
			require.NoError(t, err)
			r := start(t, keeper.Command{
				Args: sh(`id -u; id -G; stat -c %u /proc/$PPID; f=$(mktemp) && rm "$f"; echo "$f"`), Dir: "/",
				Confinement: confinement, Credential: &confine.Credential{UID: 4321, GID: 4322, Groups: []uint32{4323}},
			}, task{})
			require.Equal(t, result{}, r.wait())
			lines := strings.Split(r.output(), "\n")
			require.Equal(t, []string{"4321", "4322 4323", "0"}, lines[:3])
			require.True(t, endedUnasked(t, r.verdict))
			require.Empty(t, r.heard)
			if confinement.Sandbox {
				require.Contains(t, lines[3], "/fencepost-")
				require.NoDirExists(t, filepath.Dir(filepath.Dir(lines[3])))
			}
		})
	}
}
