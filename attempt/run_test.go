//go:build unix

package attempt

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/testhelpers"
)

// A running is a call of Run in the background, whose script talks to the test.
type running struct {
	t      testing.TB
	stdin  *os.File
	stdout *bufio.Reader
	done   chan struct{}
	report Report
	err    error
}

func (f *fixture) start(ctx context.Context, id, script string, opts Options) *running {
	inR, inW, err := os.Pipe()
	require.NoError(f.t, err)
	outR, outW := io.Pipe()
	cmd := f.sh(script)
	cmd.Stdin, cmd.Stdout = inR, outW
	r := &running{t: f.t, stdin: inW, stdout: bufio.NewReader(outR), done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.report, r.err = f.Run(ctx, id, cmd, opts)
		_, _ = inR.Close(), outW.Close()
	}()
	f.t.Cleanup(func() { _, _ = r.wait() })
	return r
}

func (r *running) line() string {
	r.t.Helper()
	line, err := r.stdout.ReadString('\n')
	require.NoError(r.t, err)
	return strings.TrimSpace(line)
}

func (r *running) pid() int {
	r.t.Helper()
	pid, err := strconv.Atoi(r.line())
	require.NoError(r.t, err)
	return pid
}

// result waits for Run without ending the script's input.
func (r *running) result() (Report, error) {
	_, _ = io.Copy(io.Discard, r.stdout)
	<-r.done
	return r.report, r.err
}

func (r *running) wait() (Report, error) {
	_ = r.stdin.Close()
	return r.result()
}

// hidden starts a process that has no parent and no variable of the attempt's, and prints its
// pid. macOS has no setsid command.
const hidden = `($(command -v setsid) env -i /bin/sh -c 'echo $$; exec /bin/sleep 600' &); `

func TestNilErrorMeansFinishedWithZeroAndProven(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	r, err := f.try("job", "")
	require.NoError(t, err)
	assert.Equal(t, StateFinished, r.State)
	assert.Equal(t, bestProof(), r.Proof)
	assert.Zero(t, *r.ExitCode)
	_, err = attemptfence.TryAcquire(*r.Fence)
	assert.ErrorIs(t, err, attemptfence.ErrFenced)

	listed, err := f.List(t.Context(), "job")
	require.NoError(t, err)
	assert.Equal(t, []Report{r}, listed)
	data, err := json.Marshal(r)
	require.NoError(t, err)
	var decoded Report
	require.NoError(t, json.Unmarshal(data, &decoded))
	assert.Equal(t, r, decoded)
}

func TestAnyOtherSettledEndIsErrFailedWithItsReport(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for i, c := range []struct {
		cmd    *exec.Cmd
		opts   Options
		state  State
		status int
		cause  error
	}{
		{f.sh("exit 3"), Options{}, StateFinished, 3, nil},
		{f.sh("kill -KILL $$"), Options{}, StateInterrupted, 137, nil},
		{f.sh("exec sleep 600"), Options{Timeout: time.Millisecond}, StateInterrupted, 143, ErrTimedOut},
		{exec.Command(f.dir + "/no-such-program"), Options{}, StateFinished, 127, ErrFailed},
		{&exec.Cmd{Args: []string{"no-such-program"}}, Options{}, StateFinished, 127, ErrFailed},
	} {
		r, err := f.Run(t.Context(), "job", c.cmd, c.opts)
		require.ErrorIs(t, err, ErrFailed, i)
		exit, _ := errors.AsType[*ExitError](err)
		assert.Equal(t, []int{i + 1, c.status, c.status}, []int{r.Epoch, *r.ExitCode, exit.Status})
		assert.Equal(t, c.state, r.State)
		if c.cause == nil {
			assert.NoError(t, exit.Err)
		} else {
			assert.ErrorIs(t, err, c.cause)
		}
	}
}

func TestCancellingStopsTheWholeTreeAndIsNoSuccess(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, cancel := context.WithCancelCause(t.Context())
	job := f.start(ctx, "job", `trap 'exit 0' TERM; `+hidden+`while :; do sleep 0.05; done`, Options{})
	leftover, why := job.pid(), errors.New("shutting down")
	cancel(why)
	r, err := job.result()
	for _, want := range []error{ErrFailed, context.Canceled, why} {
		assert.ErrorIs(t, err, want)
	}
	assert.Equal(t, StateInterrupted, r.State)
	assert.Equal(t, bestProof(), r.Proof)
	assert.False(t, testhelpers.Alive(leftover))
}

func TestCancellingStopsTheTreeOfAFrozenOrKilledKeeper(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		f := newFixture(t)
		ctx, cancel := context.WithCancel(t.Context())
		job := f.start(ctx, "job", `echo $PPID; `+hidden+`read _`, Options{})
		keeper, leftover := job.pid(), job.pid()
		testhelpers.FreezePid(t, keeper)
		require.NoError(t, syscall.Kill(keeper, sig))
		cancel()
		r, err := job.result()
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, StateInterrupted, r.State)
		assert.False(t, testhelpers.Alive(leftover))
	}
}

func TestAContextThatHasEndedStartsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	_, err := f.Run(ctx, "job", f.sh(""), Options{})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.NoDirExists(t, f.dir)
}

func TestAPanicInOnStartLeavesTheAttemptToBeRecovered(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	require.Panics(t, func() {
		_, _ = f.Run(t.Context(), "job", f.sh("sleep 600"), Options{OnStart: func(Report) { panic("a bug") }})
	})
	r, err := f.Recover(t.Context(), "job", Options{Kill: true, Wait: testhelpers.Patience})
	require.NoError(t, err)
	assert.Equal(t, StateInterrupted, r.State)
}

func TestAnAttemptOfThisProcessIsHeldLikeAnyOther(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	started := make(chan Report, 1)
	job := f.start(t.Context(), "job", `echo $$; read _`, Options{OnStart: func(r Report) { started <- r }})
	pid, open := job.pid(), <-started
	assert.Equal(t, []int{1, pid}, []int{open.Epoch, open.Processes[0].Pid})
	assert.DirExists(t, open.Workspace.Path)

	r, err := f.try("job", "")
	require.ErrorIs(t, err, ErrHeld)
	assert.NotErrorIs(t, err, ErrFailed)
	assert.Contains(t, r.Reason, "pid "+strconv.Itoa(pid))
	_, err = f.Abandon(t.Context(), "job", "a test")
	assert.ErrorIs(t, err, ErrHeld)

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = f.Run(ctx, "job", f.sh(""), Options{Wait: Forever})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, []string{"job/1"}, f.ran())

	r, err = f.Run(t.Context(), "job", f.sh(""), Options{Kill: true, Wait: Forever})
	require.NoError(t, err)
	assert.Equal(t, 2, r.Epoch)
	r, err = job.result()
	assert.ErrorIs(t, err, ErrFailed)
	assert.Equal(t, StateInterrupted, r.State)
}

func TestASignalReachesTheCommandOrEndsTheWait(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	first, second := make(chan os.Signal, 1), make(chan os.Signal, 1)
	job := f.start(t.Context(), "job", `trap 'exit 0' TERM; echo ready; while :; do sleep 0.05; done`, Options{Signals: first})
	job.line()

	second <- syscall.SIGTERM
	_, err := f.Run(t.Context(), "job", f.sh(""), Options{Wait: Forever, Signals: second})
	exit, ok := errors.AsType[*ExitError](err)
	require.True(t, ok, err)
	assert.Equal(t, 143, exit.Status)

	first <- syscall.SIGTERM
	r, err := job.result()
	assert.ErrorIs(t, err, ErrFailed)
	assert.Equal(t, StateInterrupted, r.State)
	assert.Equal(t, []string{"job/1"}, f.ran())
}

func TestLeftoversThatAreStoppedAreNamedAlsoWhenOnceSkips(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	job := f.start(t.Context(), "job", hidden+`read _; exit 0`, Options{Linger: time.Millisecond})
	leftover := job.pid()
	r, err := job.wait()
	require.NoError(t, err)
	require.Len(t, r.Stopped, 1)
	assert.Equal(t, leftover, r.Stopped[0].Pid)
	assert.False(t, r.Skipped || testhelpers.Alive(leftover))

	again, err := f.Run(t.Context(), "job", f.sh(""), Options{Once: true})
	require.NoError(t, err)
	r.Skipped = true
	assert.Equal(t, r, again)
}

func TestTheCommandsDescriptionIsHonoured(t *testing.T) {
	t.Parallel()
	f, dir := newFixture(t), testhelpers.TempDir(t)
	script := "#!/bin/sh\necho $PWD ${ONLY} ${HOME-none} $FENCEPOST_EPOCH; /bin/cat; echo err >&2; echo extra >&4; /usr/bin/env | PATH=/usr/bin:/bin grep -q ^FENCEPOST_TREE_"
	// Another test's child could inherit a descriptor that is open for writing, and
	// keep the script from being executed.
	require.NoError(t, exec.Command("sh", "-c", `printf %s "$1" >"$0/script"; chmod +x "$0/script"`, dir, script).Run())
	extra, err := os.Create(filepath.Join(dir, "extra"))
	require.NoError(t, err)
	defer func() { _ = extra.Close() }()

	cmd := exec.Command("./script")
	cmd.Dir, cmd.Env, cmd.ExtraFiles = dir, []string{"ONLY=this"}, []*os.File{nil, extra}
	for _, epoch := range []string{"1", "2"} {
		var out bytes.Buffer
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("in\n"), &out, &out
		_, err = f.Run(t.Context(), "job", cmd, Options{})
		require.NoError(t, err, "%s", &out)
		assert.Equal(t, dir+" this none "+epoch+"\nin\nerr\n", out.String())
	}
	assert.Equal(t, []string{"ONLY=this"}, cmd.Env)
	written, err := os.ReadFile(extra.Name())
	require.NoError(t, err)
	assert.Equal(t, "extra\nextra\n", string(written))
}

func TestWhatCannotBeHonouredIsRefusedAndCreatesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	with := func(change func(*exec.Cmd)) *exec.Cmd {
		cmd := f.sh("")
		change(cmd)
		return cmd
	}
	for cause, cmd := range map[string]*exec.Cmd{
		"no command":     nil,
		"not found":      exec.Command("no-such-program"),
		"CommandContext": exec.CommandContext(t.Context(), "true"),
		"SysProcAttr":    with(func(c *exec.Cmd) { c.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }),
		"WaitDelay":      with(func(c *exec.Cmd) { c.WaitDelay = time.Second }),
		"StdoutPipe":     with(func(c *exec.Cmd) { _, _ = c.StdoutPipe() }),
		"started":        with(func(c *exec.Cmd) { c.Args[2] = ""; _ = c.Run() }),
		"NUL":            with(func(c *exec.Cmd) { c.Env = []string{"A=\x00"} }),
		"no such file":   with(func(c *exec.Cmd) { c.Dir = f.dir }),
		"not a dir":      with(func(c *exec.Cmd) { c.Dir = "/bin/sh" }),
	} {
		_, err := f.Run(t.Context(), "job", cmd, Options{})
		assert.ErrorIs(t, err, ErrInvalidInput, cause)
		assert.ErrorContains(t, err, cause)
	}
	for cause, opts := range map[string]Options{
		"InWorkspace":    {InWorkspace: true},
		"timeout":        {Timeout: -time.Second},
		"workspace root": {WorkspaceRoot: "/bin/sh"},
	} {
		_, err := f.Run(t.Context(), "job", with(func(c *exec.Cmd) { c.Dir = "/" }), opts)
		assert.ErrorIs(t, err, ErrInvalidInput, cause)
		assert.ErrorContains(t, err, cause)
	}
	_, err := f.try("a/b", "")
	assert.ErrorIs(t, err, ErrInvalidInput)
	assert.NoDirExists(t, f.dir)

	for _, dir := range []string{"", "etcd://host/x"} {
		_, err = Open(dir)
		assert.ErrorIs(t, err, ErrInvalidInput)
	}
}

func TestCloseRefusesLaterCallsAndStopsNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	job := f.start(t.Context(), "job", `echo ready; read _; exit 0`, Options{})
	job.line()
	require.NoError(t, f.Close())
	_, err := f.try("other", "")
	assert.ErrorIs(t, err, fs.ErrClosed)
	_, err = job.wait()
	assert.NoError(t, err)
}

// The test sets a variable, so it is not parallel.
func TestAWorkerThatJoinsKeepsTheAttemptHeldAndALateOneIsRefused(t *testing.T) {
	f := newFixture(t)
	t.Setenv("FENCEPOST_FENCE", "")
	_, err := Join(t.Context())
	assert.ErrorIs(t, err, ErrInvalidInput)

	identity, err := f.orphan("job", 1, nil).setup.Fence.MarshalJSON()
	require.NoError(t, err)
	t.Setenv("FENCEPOST_FENCE", string(identity))
	hold, err := Join(t.Context())
	require.NoError(t, err)
	assert.Equal(t, StateHeld, f.recover("job", Options{}).State)
	require.NoError(t, hold.Release())
	assert.Equal(t, StateInterrupted, f.recover("job", patient).State)
	_, err = Join(t.Context())
	assert.ErrorIs(t, err, attemptfence.ErrFenced)
}
