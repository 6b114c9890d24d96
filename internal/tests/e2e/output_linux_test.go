package e2e

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestALoggedJobWhoseReaderGoesAwayIsNoSuccess(t *testing.T) {
	b := newBox(t)
	b.script(`fencepost attempt run --run-id job --log -- seq 300000 | head -c 10; exit ${PIPESTATUS[0]}`).exits(1, "cannot pass on the command's stdout")
	last := b.lastVerdict()
	require.Equal(t, []string{"interrupted", "io"}, []string{last.State, last.Cause})
}

func TestARetryStartsItsOutputFilesAfresh(t *testing.T) {
	b := newBox(t)
	b.write("dump", "#!/bin/sh\n[ $((FENCEPOST_EPOCH % 2)) = 0 ] && echo whole || ! echo a longer half\n")
	const retry = "fencepost attempt run --run-id job --retries 1 --backoff 0s -- "
	for script, want := range map[string]string{
		retry + "./dump >out": "whole\n",
		"{ echo head; " + retry + "./dump; echo tail; } >out":  "head\nwhole\ntail\n",
		retry + "sh -c './dump >>/dev/stdout' >out":            "whole\n",
		retry + "sh -c './dump >&3' 3>out":                     "whole\n",
		": >out; " + retry + "./dump >>out":                    "a longer half\nwhole\n",
		retry + "./dump >log 2>&1; grep -v fencepost log >out": "a longer half\nwhole\n",
	} {
		b.script(script).exits(0)
		require.Equal(t, want, b.read("out"), script)
	}
	b.script(strings.Replace(retry, "--retries", "--log --retries", 1) + "./dump >out").exits(0)
	require.Equal(t, "whole\n", b.read("out"))
}

// startInto starts fencepost with a descriptor that leads to a pipe, and returns both its ends.
func (b *box) startInto(fd, line string, args ...string) (job *testhelpers.Child, r, w *os.File) {
	r, w, err := os.Pipe()
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	words := append(append(sh(`exec "$@" `+fd+`>&3 3>&-`, b.bin), strings.Fields(line)...), args...)
	cmd := b.command(words[0], words[1:]...)
	cmd.ExtraFiles = []*os.File{w}
	return testhelpers.StartCmd(b.t, cmd), r, w
}

func TestAMessageNeverBlocksTheExit(t *testing.T) {
	t.Parallel()
	for _, wrap := range []string{"attempt run", "attempt run --log", "run --lock x"} {
		t.Run(wrap, func(t *testing.T) {
			job, _, _ := newBox(t).startInto("2", wrap+" --timeout 1s --", sh("exec yes >&2")...)
			require.Equal(t, 124, job.Wait())
		})
	}
}

func TestALoggedJobLosesNoOutputWhenItsPipeTurnsNonBlocking(t *testing.T) {
	b := newBox(t)
	const size = 1 << 20
	job, r, w := b.startInto("1", "attempt run --run-id job --log --", sh(`echo; read _; head -c 1048576 /dev/zero`)...)
	_, err := r.Read(make([]byte, 1))
	require.NoError(t, err)
	fd := int(w.Fd())
	require.NoError(t, unix.SetNonblock(fd, true))
	job.Send("go on")
	testhelpers.Until(t, "the pipe is full", func() bool {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 0)
		return err == nil && ready == 0
	})
	require.NoError(t, w.Close())
	n, err := io.Copy(io.Discard, r)
	require.NoError(t, err)
	require.EqualValues(t, size, n)
	require.Equal(t, 0, job.Wait(), job.Stderr())
}

func TestARetryCutsNothingThatAnotherHasWritten(t *testing.T) {
	b := newBox(t)
	const retry = "fencepost attempt run --run-id job --retries 1 --backoff 0s -- sh -c "
	b.script(`exec 9<>lock; ` + retry + `'echo theirs >>lock; [ $FENCEPOST_EPOCH = 2 ]'`).exits(0)
	require.Equal(t, "theirs\ntheirs\n", b.read("lock"))
	b.script(retry+`'echo half >&3; echo theirs >>out; exit 7' 3>out`).exits(7, "is not retried")
	require.Equal(t, "half\ntheirs\n", b.read("out"))

	// A rival does the job while the first is frozen in its pause.
	const once = "attempt run --run-id once --once-key k --retries 1 --backoff 2s --"
	start := func(script string) *testhelpers.Child {
		return testhelpers.StartCmd(t, b.command("sh", "-c", `exec fencepost `+once+` sh -c "$0" >out`, script))
	}
	first := start(`echo half; exit 1`)
	testhelpers.Until(t, "the first try has failed", func() bool { return strings.Contains(first.Stderr(), "retry 1 of 1") })
	first.Freeze()
	require.Zero(t, start("echo whole").Wait())
	first.Thaw()
	require.Zero(t, first.Wait(), first.Stderr())
	require.Equal(t, "whole\n", b.read("out"))
}
