package keeper_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/signals"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/testhelpers"
)

const role keeper.Role[task] = "test"

type task struct {
	// Echo comes back as a warning, an obstacle and a note.
	Echo string
	// Refuse makes the keeper start nothing, and Wait first waits for a reason not to.
	Refuse, Wait bool
	// List has the keeper warn of each leftover.
	List bool
	// Verdict is a file, to which the keeper writes whether the command ended unasked.
	Verdict string
}

func init() {
	role.Serve(func(k *keeper.Keeper, t task) (int, error) {
		if t.Echo != "" {
			k.Warn(t.Echo)
			k.Waiting(t.Echo)
			k.Note(t.Echo)
		}
		if t.Refuse {
			return 1, keeper.Failure(keeper.ErrRefused, t.Echo)
		}
		if t.Wait {
			k.Waiting(fmt.Sprint(os.Getpid()))
			<-k.Starting.Done()
		}
		o := k.Supervise(keeper.Plan{Leftovers: keeper.StopAll, Conclude: func(o keeper.Outcome) error {
			if t.List {
				for _, p := range o.Leftovers {
					k.Warn(fmt.Sprint(p.Pid))
				}
			}
			return os.WriteFile(t.Verdict, fmt.Append(nil, !o.Interrupted), 0o600)
		}})
		if !o.ProvenEmpty {
			return 1, errors.New("the tree is not gone")
		}
		return o.Status, o.Err
	})
}

const notAKeeper = "not a keeper"

func TestMain(m *testing.M) {
	if proctree.IsKeeper(os.Args) {
		testhelpers.Say(notAKeeper)
		return
	}
	testhelpers.Main(m, map[string]testhelpers.Role{
		// wrap takes the verdict's path and a script, and says how that ended. A third argument
		// asks for a session of its own.
		"wrap": func(args []string) error {
			ctx := context.Background()
			w, err := role.Start(ctx, keeper.Command{Args: sh(args[1]), Signals: signals.Catch(), OwnSession: len(args) > 2}, proctree.NewMarks(), make(heard, 8))
			if err != nil {
				return err
			}
			result := w.Run(ctx, task{Verdict: args[0]})
			testhelpers.Say(fmt.Sprint(result.Status, " asked to end: ", w.AskedToEnd()))
			return result.Err
		},
	})
}

func sh(script string) []string { return []string{"sh", "-c", script} }

// heard is a Listener that queues what it hears.
type heard chan string

func (h heard) Warn(message string)     { h <- "warning: " + message }
func (h heard) Waiting(obstacle string) { h <- "waiting: " + obstacle }

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(testhelpers.Patience):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

// A run is a wrapper in the test's own process.
type run struct {
	*keeper.Wrapper[task]
	t             *testing.T
	heard         heard
	signals       chan os.Signal
	cancel        context.CancelFunc
	stdin, stdout *os.File
	verdict, note string
	result        chan result
}

type result struct {
	status int
	err    error
}

func start(t *testing.T, command keeper.Command, job task) *run {
	t.Helper()
	r := &run{t: t, heard: make(heard, 8), signals: make(chan os.Signal, 8), result: make(chan result, 1), verdict: testhelpers.TempDir(t) + "/verdict"}
	in, stdin, inErr := os.Pipe()
	stdout, out, err := os.Pipe()
	require.NoError(t, errors.Join(inErr, err, stdout.SetDeadline(time.Now().Add(testhelpers.Patience))))
	r.stdin, r.stdout, job.Verdict = stdin, stdout, r.verdict
	command.Files, command.Signals = []*os.File{in, out, out}, r.signals
	r.Wrapper, err = role.Start(t.Context(), command, command.NewMarks(), r.heard)
	require.NoError(t, errors.Join(err, in.Close(), out.Close()))

	ctx, cancel := context.WithCancel(t.Context())
	r.cancel = cancel
	t.Cleanup(func() { _, _ = stdin.Close(), stdout.Close() })
	go func() {
		got := r.Run(ctx, job)
		r.note = got.Note
		r.result <- result{got.Status, got.Err}
	}()
	return r
}

// pid reads a pid that the command prints, and waits until that process can act on a signal.
func (r *run) pid() (pid int) {
	r.t.Helper()
	_, err := fmt.Fscanln(r.stdout, &pid)
	require.NoError(r.t, err)
	testhelpers.AwaitAsleep(r.t, pid)
	return pid
}

func (r *run) wait() result {
	r.t.Helper()
	return receive(r.t, r.result)
}

func (r *run) awaitLinger() {
	r.t.Helper()
	require.Contains(r.t, receive(r.t, r.heard), "still at work")
}

func endedUnasked(t *testing.T, verdict string) bool {
	t.Helper()
	var text []byte
	testhelpers.Until(t, "the keeper has a verdict", func() bool {
		text, _ = os.ReadFile(verdict)
		return len(text) > 0
	})
	return string(text) == "true"
}

// startWrapper starts a wrapper in a process of its own, around a command that exits
// with 0 at the end of its input.
func startWrapper(t *testing.T) (wrapper *testhelpers.Child, verdict string) {
	t.Helper()
	verdict = testhelpers.TempDir(t) + "/verdict"
	wrapper = testhelpers.Start(t, "wrap", verdict, `echo ready; read _; exit 0`)
	wrapper.Expect("ready")
	return wrapper, verdict
}

func send(t *testing.T, pid int, sig syscall.Signal) {
	t.Helper()
	require.NoError(t, syscall.Kill(pid, sig))
}
