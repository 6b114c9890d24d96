package e2e

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// A jobRecord has the keys of a report that tell an operator what happened.
type jobRecord struct {
	Epoch                 int
	State, Cause, OnceKey string
	Alive                 *bool
}

func (b *box) jobRecords() []jobRecord {
	b.t.Helper()
	return decode[[]jobRecord](b.run("attempt list job --json").exits(0))
}

func TestListAndStatusTellARunningAttemptFromADeadOne(t *testing.T) {
	b := newBox(t)
	w := b.startWorker("attempt run --run-id job --")
	require.Contains(t, b.run("status").ok(), "running attempt: run job epoch 1, since ")
	require.Equal(t, "[]", b.run("status --json").ok())
	w.orphan(t)
	require.Equal(t, []jobRecord{{Epoch: 1, State: "open", Alive: new(true)}}, b.jobRecords())
	kill(t, w.pid)
	require.Equal(t, []jobRecord{{Epoch: 1, State: "open", Alive: new(false)}}, b.jobRecords())
	require.Equal(t, "no claims", b.run("status").ok())
	b.recoverJob(0)
	require.Equal(t, []jobRecord{{Epoch: 1, State: "interrupted", Cause: "crash"}}, b.jobRecords())
}

func TestEveryTryGetsTheWrappersPipes(t *testing.T) {
	b := newBox(t)
	r := b.run("attempt run --run-id job --retries 2 --backoff 0 --", sh(`echo $FENCEPOST_EPOCH; exit 1$FENCEPOST_EPOCH`)...)
	require.Equal(t, "1\n2\n3", r.exits(13, "retry 1 of 2", "retry 2 of 2").stdout)
}

func TestTERMDuringTheBackoffEndsTheWrapper(t *testing.T) {
	b := newBox(t)
	c := b.start("attempt run --run-id job --retries 2 --backoff 1h -- false")
	testhelpers.Until(t, "the pause begins", func() bool { return strings.Contains(c.Stderr(), "retry 1 of 2") })
	c.Signal(syscall.SIGTERM)
	b.finish(c).exits(143, "nothing more was tried")
	require.Len(t, b.jobRecords(), 1)
}

func TestAttemptThatComesOfAgeIsKilledAndNotRetried(t *testing.T) {
	b := newBox(t)
	c := b.start("attempt run --run-id job --retries 1 --backoff 0 --", sh(announce+"exec sleep 600")...)
	w := b.greet(c)
	b.run("attempt run --run-id job --kill-older-than 1h -- echo ran").refused(3, "--kill-older-than has not stopped it")
	require.True(t, testhelpers.Alive(w.pid))
	b.recoverJob(0, "--kill-older-than", "500ms", "--wait", "forever")
	_, retried := c.Next()
	require.False(t, retried)
	require.Equal(t, []jobRecord{{Epoch: 1, State: "interrupted", Cause: "killed"}}, b.jobRecords())
}

func TestRetryDoesNotKillARivalAndKeepsItsOwnStatus(t *testing.T) {
	b := newBox(t)
	// The wrapper announces the retry on a full pipe, and so waits there for the test.
	stderr, full := fullPipe(t)
	cmd := b.command(b.bin, append(strings.Fields("attempt run --run-id job --kill --retries 1 --backoff 0 --"), sh("exit 7")...)...)
	cmd.Stderr = full
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	testhelpers.Until(t, "the first try is settled", func() bool {
		records := b.jobRecords()
		return len(records) == 1 && records[0].State == "finished"
	})
	rival := b.startWorker("attempt run --run-id job --")
	_, err := stderr.Read(make([]byte, 1<<20))
	require.NoError(t, err)
	require.Error(t, cmd.Wait())
	require.Equal(t, 7, cmd.ProcessState.ExitCode())
	require.True(t, testhelpers.Alive(rival.pid))
}

// fullPipe returns a pipe on which the next write blocks.
func fullPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	size, err := unix.FcntlInt(w.Fd(), unix.F_GETPIPE_SZ, 0)
	require.NoError(t, err)
	_, err = w.Write(make([]byte, size))
	require.NoError(t, err)
	return r, w
}

func TestEveryVerbThatWaitsCanWaitForever(t *testing.T) {
	b := newBox(t)
	b.write("id.json", b.run("fence create job.fence --run-id job").ok())
	for holder, waiter := range map[string]string{
		"attempt run --run-id job --": "attempt run --run-id job --wait forever -- true",
		"fence hold id.json --":       "fence try id.json --wait forever",
		"run --lock a --":             "run --lock a --wait forever -- true",
		"run --lock b --":             "claim --lock b --wait forever",
	} {
		w, waiting := b.startWorker(holder), b.start(waiter)
		// A wait that overflowed would have ended by the time that a short one has.
		b.run(strings.Replace(waiter, "forever", "50ms", 1)).exits(3)
		require.False(t, waiting.Exited(), waiting.Stderr())
		w.Send("0")
		b.finish(waiting).exits(0)
	}
}

func TestReportIsTheLastAttemptsRowOfTheList(t *testing.T) {
	b := newBox(t)
	b.write("report.json", "old")
	require.NoError(t, os.Symlink("report.json", b.path("link")))
	b.run("attempt run --run-id job --retries 1 --backoff 0 --report link -- false").exits(1)
	require.True(t, strings.HasSuffix(b.run("attempt list --json").ok(), ","+strings.TrimSpace(b.read("report.json"))+"]"))
	info, err := os.Stat(b.path("report.json"))
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o700), info.Mode())

	const once = "attempt run --run-id job --once-key monday --report /dev/stdout -- true"
	for range 2 {
		require.Equal(t, jobRecord{Epoch: 3, State: "finished", OnceKey: "monday"}, decode[jobRecord](b.run(once).exits(0)))
	}
	b.in("doomed")
	b.run("attempt run --run-id job --report doomed/report.json -- rmdir doomed").exits(1, "cannot write the report")
}

func TestReportKeepsWhoMayUseItsFile(t *testing.T) {
	b := newBox(t).withAttributes()
	before := b.script("set -e; echo old > f; setfacl --set u::rw,u:4343:rw,g::-,m::rw,o::- f; " + accessOf).ok()
	b.run("attempt run --run-id job --report f -- true").ok()
	require.Contains(t, b.read("f"), `"finished"`)
	require.Equal(t, before, b.script(accessOf).ok())
}

func TestJobFlagsThatCannotBeHonouredStartNothing(t *testing.T) {
	b := newBox(t)
	for flags, cause := range map[string]string{
		"--report nowhere/r.json":     "nowhere",
		"--report .":                  "is a directory",
		"--retries -1":                "retries",
		"--once-key a":                "needs --run-id",
		"--run-id job --once-key=":    "--once-key is empty",
		"--log-limit 1M":              "needs --log",
		"--log --log-limit 9":         "at least 1024",
		"--log --log-limit 1.5X":      "want a size",
		"--kill --kill-older-than 1h": "not both",
	} {
		b.run("attempt run "+flags+" -- echo ran").refused(1, cause)
	}
	b.run("attempt recover --kill-older-than 1h").exits(1, "needs run ids")
	b.run("attempt logs job").exits(1, "has no attempt")
	b.requireEmpty()
}

func TestMetricsKeepTheLastSuccessAndPassPrometheusParser(t *testing.T) {
	b := newBox(t)
	b.run("attempt run --run-id job -- true").ok()
	b.run("attempt run --run-id job --", sh("exit 7")...).exits(7)
	b.startWorker("attempt run --run-id busy.1-a --")
	b.run("attempt run --run-id refused --publish result -- true").exits(1, "did not create")
	text := b.run("attempt list job busy.1-a never refused --metrics").ok() + "\n"
	require.Regexp(t, `\nfencepost_run_last_success_timestamp_seconds\{run="job"\} \d{10}`, text)
	require.Regexp(t, `\nfencepost_run_last_duration_seconds\{run="job"\} \d`, text)
	for _, line := range []string{
		`last_success_timestamp_seconds{run="never"} 0`, `last_exit_code{run="job"} 7`, `alive{run="busy.1-a"} 1`,
		`last_exit_code{run="refused"} 1`,
		`state{run="job",state="finished"} 1`, `state{run="job",state="open"} 0`, `state{run="busy.1-a",state="open"} 1`,
	} {
		require.Contains(t, text, "\nfencepost_run_"+line+"\n")
	}
	check := b.command(testhelpers.Need(t, "promtool"), "check", "metrics")
	check.Stdin = strings.NewReader(text)
	out, err := check.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestARetryDoesNotGoOnWithoutWhatTheFirstTryReadFromTheShell(t *testing.T) {
	b := newBox(t)
	b.write("list", "a\n")
	const job = `fencepost attempt run --retries 1 --backoff 0s -- sh -c `
	for _, input := range []string{`3< <(cat list)`, `3<list`, `3<>list`} {
		require.Equal(t, "a", b.script(job+`'cat <&3; false' `+input).exits(1, "not retried", "descriptor").stdout)
		require.Equal(t, "1\n2", b.script(job+`'echo $FENCEPOST_EPOCH; false' `+input).exits(1, "retry 1 of 1").stdout)
	}
	b.script(job+`'echo failed >&3; false' 3<>status`).exits(1, "retry 1 of 1")
	b.script(`cat list | MAKEFLAGS='-j2 --jobserver-auth=3,4' `+job+`'cat <&3; false' 3<&0 </dev/null`).exits(1, "retry 1 of 1")
}
