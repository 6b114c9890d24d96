package keeper_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/testhelpers"
)

// leaves exits at once, and leaves a process that says its pid and reads to the end of its input.
const leaves = `exec 3<&0; sh -c 'echo $$; exec cat' <&3 &`

func TestReportsAndResultCrossUnchanged(t *testing.T) {
	const odd = "a\xff\n\"b"
	r := start(t, keeper.Command{Args: sh(`printf %s "$ODD"; exit 7`), Env: []string{"ODD=" + odd}}, task{Echo: odd})
	require.Equal(t, result{status: 7}, r.wait())
	out, err := io.ReadAll(r.stdout)
	require.NoError(t, err)
	require.Equal(t, []string{"warning: " + odd, "waiting: " + odd, odd, odd}, []string{<-r.heard, <-r.heard, r.note, string(out)})
	require.True(t, endedUnasked(t, r.verdict))

	err = start(t, keeper.Command{Args: sh("")}, task{Echo: odd, Refuse: true}).wait().err
	require.ErrorIs(t, err, keeper.ErrRefused)
	require.EqualError(t, err, odd)
}

func TestStartedGetsTheCommandsPid(t *testing.T) {
	started := make(chan int, 1)
	r := start(t, keeper.Command{Args: sh("echo $$"), Started: func(pid int) { started <- pid }}, task{})
	require.Equal(t, r.pid(), receive(t, started))
	require.NoError(t, r.wait().err)
}

func TestNothingStartsOnceThereIsAReasonNotTo(t *testing.T) {
	for name, c := range map[string]struct {
		act  func(r *run, keeperPid int)
		want int
	}{
		"cancel":             {func(r *run, _ int) { r.cancel() }, 1},
		"first fatal signal": {func(r *run, _ int) { r.signals <- syscall.SIGWINCH; r.signals <- syscall.SIGALRM }, 142},
		"TERM to the keeper": {func(r *run, pid int) { send(r.t, pid, syscall.SIGTERM) }, 143},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, keeper.Command{Args: sh("echo ran")}, task{Wait: true})
			var pid int
			_, err := fmt.Sscanf(receive(t, r.heard), "waiting: %d", &pid)
			require.NoError(t, err)
			c.act(r, pid)
			require.Equal(t, c.want, r.wait().status)
			out, err := io.ReadAll(r.stdout)
			require.NoError(t, err)
			require.Empty(t, out)
		})
	}
}

func TestCancellationStopsTheTreeEvenUnderAFrozenKeeper(t *testing.T) {
	r := start(t, keeper.Command{Args: sh(`trap '' TERM; echo $PPID; sleep 600 & echo $!; wait`)}, task{})
	keeperPid, pid := r.pid(), r.pid()
	testhelpers.FreezePid(t, keeperPid)
	r.cancel()
	require.ErrorIs(t, r.wait().err, context.Canceled)
	require.False(t, testhelpers.Alive(pid))
	require.False(t, endedUnasked(t, r.verdict))
}

func TestTimeoutCoversTheCommandAndTheLinger(t *testing.T) {
	for _, script := range []string{"sleep 600", "sleep 600 &"} {
		r := start(t, keeper.Command{Args: sh(script), Timeout: 50 * time.Millisecond, Linger: time.Hour}, task{})
		require.ErrorIs(t, r.wait().err, keeper.ErrTimedOut)
		require.False(t, endedUnasked(t, r.verdict))
	}
}

func TestHowALingerEndsDecidesTheVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		act     func(*run)
		unasked bool
		err     error
	}{
		"by itself":         {act: func(r *run) { _ = r.stdin.Close() }, unasked: true},
		"a harmless signal": {act: func(r *run) { r.signals <- syscall.SIGWINCH; _ = r.stdin.Close() }, unasked: true},
		"TERM":              {act: func(r *run) { r.signals <- syscall.SIGTERM }},
		"ALRM":              {act: func(r *run) { r.signals <- syscall.SIGALRM }},
		"cancel":            {act: func(r *run) { r.cancel() }, err: context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, keeper.Command{Args: sh(leaves), Linger: time.Hour}, task{})
			pid := r.pid()
			r.awaitLinger()
			require.True(t, testhelpers.Alive(pid))
			c.act(r)
			require.ErrorIs(t, r.wait().err, c.err)
			require.Equal(t, c.unasked, endedUnasked(t, r.verdict))
		})
	}
}

func TestLingerRunsOutAndIsSkippedAfterADeathBySignal(t *testing.T) {
	require.Equal(t, result{}, start(t, keeper.Command{Args: sh("sleep 600 &"), Linger: time.Millisecond}, task{}).wait())
	require.Equal(t, result{status: 137}, start(t, keeper.Command{Args: sh("sleep 600 & kill -KILL $$"), Linger: time.Hour}, task{}).wait())
}

func TestWrapperStandsInForAKilledKeeper(t *testing.T) {
	r := start(t, keeper.Command{Args: sh(`echo $PPID; echo $$; exec cat`)}, task{})
	keeperPid, pid := r.pid(), r.pid()
	send(t, keeperPid, syscall.SIGKILL)
	require.Contains(t, receive(t, r.heard), fmt.Sprint("waiting for pid ", pid))
	r.signals <- syscall.SIGTERM
	require.ErrorIs(t, r.wait().err, keeper.ErrKilled)
	require.False(t, testhelpers.Alive(pid))
}

func TestKeeperOutlivesAKilledWrapper(t *testing.T) {
	wrapper, verdict := startWrapper(t)
	wrapper.Kill()
	wrapper.CloseStdin()
	require.True(t, endedUnasked(t, verdict))
}

func TestFrozenWrapperDelaysNoVerdictAndStillReportsItsSignal(t *testing.T) {
	t.Parallel()
	wrapper, verdict := startWrapper(t)
	wrapper.Freeze()
	wrapper.Signal(syscall.SIGTERM)
	wrapper.CloseStdin()
	require.True(t, endedUnasked(t, verdict))
	wrapper.Thaw()
	wrapper.Expect("0 asked to end: true")
}

func TestSignalThatComesWithTheExitIsNotMissed(t *testing.T) {
	for i := range testhelpers.Size(20, 400) {
		// The command signals one of the two, and exits before that can have handled it.
		script := []string{"kill $PPID", "read wrapper; kill $wrapper"}[i%2]
		verdict := testhelpers.TempDir(t) + "/verdict"
		wrapper := testhelpers.Start(t, "wrap", verdict, "trap '' TERM; "+script)
		if i%2 == 1 {
			wrapper.Send(fmt.Sprint(wrapper.Pid()))
		}
		require.Equal(t, 0, wrapper.Wait())
		require.False(t, endedUnasked(t, verdict), script)
	}
}

func TestLeftoversAreTheLiveProcessesOfTheTreeWithoutItsKeeper(t *testing.T) {
	// One process ends, one stays, and one stays without a parent or a variable.
	r := start(t, keeper.Command{Args: sh(`(true); sleep 600 & echo $!; (env -i sleep 600 & echo $!)`)}, task{List: true})
	child, orphan := r.pid(), r.pid()
	require.Equal(t, result{}, r.wait())
	require.Len(t, r.heard, 2)
	require.ElementsMatch(t, []string{fmt.Sprint("warning: ", child), fmt.Sprint("warning: ", orphan)}, []string{<-r.heard, <-r.heard})
	require.False(t, testhelpers.Alive(child) || testhelpers.Alive(orphan))
}

func TestWrapperStopsTheTreeOfAKilledKeeperThatItNeeded(t *testing.T) {
	r := start(t, keeper.Command{Args: sh(`echo $PPID; echo $$; exec cat`), NeedsKeeper: true}, task{})
	keeperPid, pid := r.pid(), r.pid()
	send(t, keeperPid, syscall.SIGKILL)
	require.ErrorIs(t, r.wait().err, keeper.ErrKilled)
	require.False(t, testhelpers.Alive(pid))
}

func TestSignalReachesTheCommandUntilItHasEnded(t *testing.T) {
	r := start(t, keeper.Command{Args: sh(`trap 'exit 0' TERM; echo $$; read _`)}, task{})
	r.pid()
	require.NoError(t, r.Signal(syscall.SIGTERM))
	require.Equal(t, result{}, r.wait())
	require.False(t, endedUnasked(t, r.verdict))
	require.ErrorIs(t, r.Signal(syscall.SIGTERM), os.ErrProcessDone)
}

func TestDetachedKeeperCarriesOnAndLeavesNothingInItsWrapper(t *testing.T) {
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	start(t, keeper.Command{Args: sh("")}, task{}).wait() // so that Go has opened its own
	before, earlier := descriptors(), goleak.IgnoreCurrent()

	r := start(t, keeper.Command{Args: sh(`echo $PPID; read _; exit 0`), Timeout: time.Hour}, task{})
	keeperPid := r.pid()
	r.Detach()
	require.ErrorIs(t, r.wait().err, keeper.ErrDetached)
	r.cancel() // which no longer reaches the command
	require.NoError(t, errors.Join(r.stdin.Close(), r.stdout.Close()))
	require.True(t, endedUnasked(t, r.verdict))
	testhelpers.Until(t, "the keeper is reaped", func() bool { return syscall.Kill(keeperPid, 0) != nil })
	goleak.VerifyNone(t, earlier)
	require.LessOrEqual(t, descriptors(), before)
}
