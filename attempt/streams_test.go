//go:build unix

package attempt

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// feedHalf is a controller that passes its command half of the input, and waits for the rest.
// It takes a store, and a path to publish to, which may be empty.
func feedHalf(args []string) error {
	store, err := Open(args[0])
	if err != nil {
		return err
	}
	rest, _ := io.Pipe()
	cmd := exec.Command("/bin/sh", "-c", `read half; echo "$half"; cat >"${FENCEPOST_OUTPUT:-/dev/null}"`)
	cmd.Stdin, cmd.Stdout = io.MultiReader(strings.NewReader("half\n"), rest), os.Stdout
	_, err = store.Run(context.Background(), "job", cmd, Options{Publish: args[1]})
	return err
}

func TestInputThatEndsBecauseTheControllerDiedIsNoSuccess(t *testing.T) {
	s := newSite(t)
	for _, path := range []string{"", s.path} {
		controller := testhelpers.Start(t, "feedHalf", s.dir, path)
		controller.Expect("half")
		controller.Signal(os.Kill)

		r := s.recover("job", patient)
		require.Equal(t, new(0), r.ExitCode)
		require.Equal(t, StateInterrupted, r.State)
		require.Equal(t, CauseIO, r.Cause)
		require.NoFileExists(t, s.path)
	}
}

func TestOutputThatIsLostAfterTheExitIsNoSuccessWhoeverSettlesTheAttempt(t *testing.T) {
	t.Parallel()
	f, broken := newFixture(t), errors.New("the connection was reset")
	dir := f.journal.Run("job").Attempt(1).Dir
	cmd := f.sh("echo result")
	cmd.Stdout = writerFunc(func([]byte) (int, error) {
		assert.Eventually(t, func() bool {
			_, err := os.Stat(filepath.Join(dir, "exit"))
			return err == nil
		}, testhelpers.Patience, testhelpers.Patience/10000)
		return 0, broken
	})
	_, err := f.Run(t.Context(), "job", cmd, Options{})
	require.ErrorIs(t, err, broken)

	// This is what a rival sees that comes between the controller's release and its proof.
	require.NoError(t, os.Remove(filepath.Join(dir, "proof")))
	require.Equal(t, StateInterrupted, f.recover("job", Options{}).State)
}

func TestStreamsThatWereDeliveredLetAnOutputBePublished(t *testing.T) {
	s := newSite(t)
	cmd := s.sh(`tee "$FENCEPOST_OUTPUT"`)
	cmd.Stdin, cmd.Stdout = strings.NewReader("whole"), io.Discard
	_, err := s.Run(t.Context(), "job", cmd, Options{Publish: s.path})
	require.NoError(t, err)
	require.Equal(t, "whole", contentAt(t, s.path))
}

// writerFunc is a writer of a type that cannot be compared.
type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

func TestASlowWriterGetsAllOfTheOutput(t *testing.T) {
	t.Parallel()
	f, total := newFixture(t), 0
	// The writer holds its first piece until the keeper has gone, with the rest in the pipe.
	keeper := make(chan int, 1)
	cmd := f.sh(`echo $PPID >&2; printf x; head -c 60000 /dev/zero`)
	cmd.Stderr = writerFunc(func(p []byte) (int, error) {
		pid, err := strconv.Atoi(strings.TrimSpace(string(p)))
		keeper <- pid
		return len(p), err
	})
	cmd.Stdout = writerFunc(func(p []byte) (int, error) {
		if total == 0 {
			pid := <-keeper
			for testhelpers.Alive(pid) {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(100 * time.Millisecond) // as long as a pipe may be silent after the tree has ended
		}
		total += len(p)
		return len(p), nil
	})
	_, err := f.Run(t.Context(), "job", cmd, Options{})
	require.NoError(t, err)
	assert.Equal(t, 60001, total)
}

func TestABrokenStreamIsNoSuccess(t *testing.T) {
	t.Parallel()
	f, broken := newFixture(t), errors.New("the connection was reset")
	reads, writes := f.sh("cat"), f.sh("echo result")
	reads.Stdin = io.MultiReader(strings.NewReader("half of the input"), iotest.ErrReader(broken))
	writes.Stdout = writerFunc(func([]byte) (int, error) { return 0, broken })
	for _, cmd := range []*exec.Cmd{reads, writes} {
		r, err := f.Run(t.Context(), "job", cmd, Options{})
		assert.ErrorIs(t, err, broken)
		assert.NotErrorIs(t, err, context.Canceled)
		assert.Equal(t, StateInterrupted, r.State)
	}
}

func TestRunDoesNotWaitForAStreamThatOutlivesTheTree(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("this test needs /proc, to open the command's pipe")
	}
	t.Parallel()
	f := newFixture(t)
	silent, keepOpen := io.Pipe()
	defer func() { _ = keepOpen.Close() }()
	cmd := f.sh(`until [ -e "$0.opened" ]; do sleep 0.01; done`)
	cmd.Stdin, cmd.Stdout = silent, io.Discard
	_, err := f.Run(t.Context(), "job", cmd, Options{OnStart: func(r Report) {
		outsider, err := os.OpenFile("/proc/"+strconv.Itoa(r.Processes[0].Pid)+"/fd/1", os.O_WRONLY, 0)
		assert.NoError(t, errors.Join(err, os.WriteFile(f.dir+".opened", nil, 0o600)))
		t.Cleanup(func() { _ = outsider.Close() })
	}})
	assert.NoError(t, err)
}
