//go:build unix

package attempt

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// A logHook is called with each line that is logged.
type logHook func(line string)

func (h logHook) Write(line []byte) (int, error) {
	h(string(line))
	return len(line), nil
}

// beforeRetry returns a logger that calls f between two tries, as the pause begins.
func beforeRetry(f func()) *slog.Logger {
	return slog.New(slog.NewTextHandler(logHook(func(line string) {
		if strings.Contains(line, "; retry ") {
			f()
		}
	}), nil))
}

func TestRetriesEndAtTheFirstSuccessOrTheLastTry(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	r, err := f.Run(t.Context(), "", f.sh(`[ $FENCEPOST_EPOCH = 1 ] && kill -SEGV $$; [ $FENCEPOST_EPOCH = 3 ]`), Options{Retries: 5, Backoff: None})
	require.NoError(t, err)
	require.Equal(t, 3, r.Epoch)

	r, err = f.Run(t.Context(), "job", f.sh(`exit $FENCEPOST_EPOCH`), Options{Retries: 1, Backoff: None})
	require.ErrorIs(t, err, ErrFailed)
	require.Equal(t, 2, *r.ExitCode)

	r, err = f.Run(t.Context(), "slow", f.sh(`exec sleep 600`), Options{Retries: 1, Backoff: None, Timeout: time.Millisecond})
	require.ErrorIs(t, err, ErrTimedOut)
	require.Equal(t, 2, r.Epoch)
	require.Equal(t, CauseTimeout, r.Cause)
}

func TestNothingIsRetriedWithoutProof(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	opts := Options{Retries: 3, Backoff: None, Logger: beforeRetry(func() { t.Error("a retry was announced") })}
	_, err := f.Run(t.Context(), "job", f.sh(`rm "$0/attempts/job/1/fence/fence.sqlite"; false`), opts)
	require.ErrorIs(t, err, ErrUnresolved)
	require.Equal(t, []string{"job/1"}, f.ran())
}

func TestSignalEndsTheRetries(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGUSR1} {
		f, signals := newFixture(t), make(chan os.Signal, 2)
		opts := Options{Retries: 1, Backoff: None, Signals: signals, OnStart: func(Report) { signals <- sig }}
		r, err := f.Run(t.Context(), "job", f.sh(`exec sleep 600`), opts)
		require.ErrorIs(t, err, ErrFailed)
		require.Equal(t, 1, r.Epoch, sig)
		require.Equal(t, CauseSignal, r.Cause)
	}
}

func TestSignalDuringThePauseEndsTheRetries(t *testing.T) {
	t.Parallel()
	for _, pause := range []time.Duration{None, testhelpers.Patience} {
		f, signals := newFixture(t), make(chan os.Signal, 1)
		opts := Options{Retries: 1, Backoff: pause, Signals: signals, Logger: beforeRetry(func() { signals <- syscall.SIGTERM })}
		r, err := f.Run(t.Context(), "job", f.sh(`false`), opts)
		var exit *ExitError
		require.ErrorAs(t, err, &exit)
		require.ErrorContains(t, err, "nothing more was tried")
		require.Equal(t, []int{143, 1}, []int{exit.Status, r.Epoch})
	}
}

func TestEndOfTheContextDuringThePauseEndsTheRetries(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := f.Run(ctx, "job", f.sh(`false`), Options{Retries: 1, Backoff: Forever, Logger: beforeRetry(cancel)})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, ErrFailed)
	require.Len(t, f.ran(), 1)
}

func TestRetryYieldsToARivalThatRanMeanwhile(t *testing.T) {
	t.Parallel()
	for key, skipped := range map[string]bool{"monday": true, "tuesday": false} {
		f := newFixture(t)
		rival := beforeRetry(func() {
			_, err := f.Run(t.Context(), "job", f.sh(""), Options{OnceKey: key})
			require.NoError(t, err)
		})
		r, err := f.Run(t.Context(), "job", f.sh(`false`), Options{OnceKey: "monday", Retries: 1, Backoff: None, Logger: rival})
		require.Equal(t, skipped, r.Skipped)
		require.Equal(t, skipped, err == nil, "%v", err)
		require.Equal(t, []string{"job/1", "job/2"}, f.ran())
	}
}

func TestAnAbortedAttemptDoesNotHideARivalFromARetry(t *testing.T) {
	t.Parallel()
	for key, ran := range map[string][]string{"monday": {"job/1", "job/2", "job/4"}, "tuesday": {"job/1", "job/2"}} {
		f := newFixture(t)
		rivals := beforeRetry(func() {
			_, err := f.Run(t.Context(), "job", f.sh(`[ `+key+` = tuesday ]`), Options{OnceKey: key})
			require.Equal(t, key == "tuesday", err == nil, "%v", err)
			f.take("job", 3) // by a controller that dies at once
		})
		_, err := f.Run(t.Context(), "job", f.sh(`false`), Options{OnceKey: "monday", Retries: 1, Backoff: None, Logger: rivals})
		require.ErrorIs(t, err, ErrFailed)
		require.Equal(t, ran, f.ran())
	}
}

func TestEachTryReadsTheSameInput(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	require.NoError(t, os.WriteFile(f.dir+".in", []byte("skipped input"), 0o600))
	file, err := os.Open(f.dir + ".in")
	require.NoError(t, err)
	defer func() { require.NoError(t, file.Close()) }()
	for _, input := range []io.ReadSeeker{file, strings.NewReader("skipped input")} {
		_, err = input.Seek(int64(len("skipped")), io.SeekStart)
		require.NoError(t, err)
		var out bytes.Buffer
		cmd := f.sh("cat; false")
		cmd.Stdin, cmd.Stdout = input, &out
		_, err = f.Run(t.Context(), "job", cmd, Options{Retries: 1, Backoff: None})
		require.ErrorIs(t, err, ErrFailed)
		require.Equal(t, " input input", out.String())
	}
}

func TestPipeEndsTheRetriesOnlyIfATryHasReadFromIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		early  bool // all of the input is there before the first try
		script string
		tries  int
	}{
		"complete and read": {true, "read _; false", 1}, "complete and unread": {true, "false", 2},
		"late and read": {false, "read _; false", 1}, "late and unread": {false, "false", 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if runtime.GOOS == "darwin" && !c.early {
				c.tries = 1 // it has no event for a read from a pipe
			}
			f := newFixture(t)
			r, w, err := os.Pipe()
			require.NoError(t, err)
			defer func() { _, _ = r.Close(), w.Close() }()
			feed := func(Report) {
				_, _ = w.WriteString("line\n") // fails the second time
				_ = w.Close()
			}
			if c.early {
				feed(Report{})
			}
			cmd := f.sh(c.script)
			cmd.Stdin = r
			_, err = f.Run(t.Context(), "job", cmd, Options{Retries: 1, Backoff: None, OnStart: feed})
			require.ErrorIs(t, err, ErrFailed)
			require.Len(t, f.ran(), c.tries)
		})
	}
}

func TestJobOptionsThatCannotBeHonouredCreateNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	cmd := f.sh("")
	cmd.Stdin = new(bytes.Buffer) // cannot be rewound
	for _, opts := range []Options{{Retries: 1}, {Retries: -1}, {OnceKey: "\xff"}, {OnceKey: strings.Repeat("k", 257)}, {Log: true, LogLimit: 1}} {
		_, err := f.Run(t.Context(), "job", cmd, opts)
		require.ErrorIs(t, err, ErrInvalidInput)
	}
	require.NoDirExists(t, f.dir)
}
