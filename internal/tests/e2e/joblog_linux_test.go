package e2e

import (
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const runLogged = "attempt run --run-id job --log"

func TestLogKeepsTheStreamsApartAndHasWhatLeftoversSayLast(t *testing.T) {
	b := newBox(t)
	r := b.run(runLogged+" --linger 0 --", sh(`
		mkfifo ready
		sh -c 'trap "echo last; exit" TERM; echo >ready; while :; do sleep 0.01; done' 2>/dev/null &
		read _ <ready; echo out; echo err >&2`)...).exits(0)
	require.Equal(t, []string{"out\nlast", "err"}, []string{r.stdout, r.stderr})
	require.ElementsMatch(t, []string{"out", "err", "last"}, strings.Fields(b.run("attempt logs job").ok()))
}

func TestLogGoesOnAfterTheControllerDiesAndCanBeFollowed(t *testing.T) {
	b := newBox(t)
	w := b.greet(b.start(runLogged+" --", sh(announce+`read _; echo later`)...))
	follower := b.start("attempt logs job --follow")
	follower.Line()
	w.Kill()
	w.CloseStdin()
	require.Equal(t, "later", b.finish(follower).ok())
	b.recoverJob(0, "--wait", "forever").requireSettled(t, "finished", "tree")
}

func TestFollowEndsWhenTheWholeAttemptIsKilled(t *testing.T) {
	b := newBox(t)
	w := b.startWorker(runLogged + " --")
	follower := b.start("attempt logs job -f")
	follower.Line()
	w.orphan(t)
	kill(t, w.pid)
	b.finish(follower).ok()
}

func TestLogGoesOnAfterItsWrapperAndItsReaderHaveGone(t *testing.T) {
	b := newBox(t)
	job, r, _ := b.startInto("1", runLogged+" --", sh(`echo 1; read _; seq 2 200000`)...)
	_, err := r.Read(make([]byte, 2))
	require.NoError(t, err)
	job.Kill()
	require.NoError(t, r.Close())
	job.Send("go on")
	b.recoverJob(0, "--wait", "1m").requireSettled(t, "finished", "tree")
	b.script(`seq 200000 | cmp - <(fencepost attempt logs job)`).ok()
}

func TestLogOverItsLimitKeepsBothEndsAndPassesEverythingOn(t *testing.T) {
	b := newBox(t)
	b.script(`fencepost `+runLogged+` --log-limit 4K -- seq 200000 | cmp - <(seq 200000)`).exits(0, "the log reached its limit")
	log := b.read("store/attempts/job/1/log")
	require.LessOrEqual(t, len(log), 4<<10)
	require.Regexp(t, `(?s)^1\n2\n.*bytes were left out here.*\n200000\n$`, log)
}

func TestReaderThatTakesNothingCannotKeepAnAttemptFromEnding(t *testing.T) {
	b := newBox(t)
	_, full := fullPipe(t)
	cmd := b.command(b.bin, append(strings.Fields(runLogged+" --"), sh(`echo first; until [ -s store/attempts/job/1/log ]; do sleep 0.01; done; echo second; touch done`)...)...)
	cmd.Stdout = full
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	b.script(`until [ -e done ]; do sleep 0.01; done`).ok()
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	testhelpers.Until(t, "the wrapper ends", func() bool { return !testhelpers.Alive(cmd.Process.Pid) })
	_ = cmd.Wait() // the command may have exited before the signal, or not
	require.Equal(t, "interrupted", b.latest().State, "its output was never delivered")
	require.Equal(t, "first\nsecond", b.run("attempt logs job").ok())
}

func TestOutputThatCannotBePassedOnIsNoSuccess(t *testing.T) {
	b := newBox(t)
	for _, command := range []string{"echo dump", "yes"} {
		b.script(`exec fencepost `+runLogged+` --retries 1 -- `+command+` >/dev/full`).exits(1, "cannot pass on the command's stdout: no space left")
	}
	require.Equal(t, []jobRecord{{Epoch: 1, State: "interrupted", Cause: "io"}, {Epoch: 2, State: "interrupted", Cause: "io"}}, b.jobRecords())
}

func TestFullDiskUnderTheLogStopsTheCommandAndSaysWhy(t *testing.T) {
	b := newBox(t)
	b.in("disk")
	words := append(unshare(t, "--mount"), sh(`
		mount -t tmpfs -o size=1m,mode=700 none disk || exit
		export FENCEPOST_STORE=$PWD/disk/store
		fencepost `+runLogged+` -- sh -c 'head -c 2000000 /dev/zero; exec sleep 600' >/dev/null
		echo $?
		: >disk/store/attempts/job/1/log
		fencepost attempt run --run-id job --once -- echo again`)...)
	r := b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...)))
	require.Equal(t, "1\nagain", r.exits(0, "cannot write the log", "no space left on device").stdout)
}

func TestLogsCannotActOnATerminal(t *testing.T) {
	b := newBox(t)
	b.run(runLogged+" -- printf", `\033[2Jé\tb\n\303`).ok()
	cmd := b.command(b.bin, "attempt", "logs", "job")
	terminal, err := pty.Start(cmd)
	require.NoError(t, err)
	defer func() { require.NoError(t, terminal.Close()) }()
	shown, _ := io.ReadAll(terminal) // ends with EIO
	require.NoError(t, cmd.Wait())
	require.Equal(t, "\\x1b[2Jé\tb\r\n\\xc3", string(shown))
}
