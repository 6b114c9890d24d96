package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const runQuiet = "attempt run --run-id job --quiet --backoff 0s "

func (r result) silent() {
	r.t.Helper()
	r.exits(0)
	require.Empty(r.t, r.stdout+r.stderr)
}

func checkQuiet(b *box) {
	t := b.t
	b.run(runQuiet+"--retries 1 --log-limit 1K --", sh(`seq 5000; echo err >&2; [ $FENCEPOST_EPOCH = 2 ]`)...).silent()
	require.Contains(t, b.run("attempt logs job").ok(), "5000\nerr")
	b.run(runQuiet + "--once -- false").silent()

	r := b.run(runQuiet+"--retries 1 --", sh(`echo try $FENCEPOST_EPOCH; printf err >&2; exit 7`)...)
	r.refused(7, "gave up on run job after 2 tries", "epoch 4 failed with exit status 7")
	require.True(t, strings.HasPrefix(r.stderr, "try 4\nerr\nfencepost: "), r.stderr)
	b.run(runQuiet+"-- false").refused(1, "failed with exit status 1")
	b.run(runQuiet+"--log-limit 1K --", sh(`seq 5000; exit 2`)...).refused(2, "1\n2\n", "left out here", "\n5000\n")
	b.run(runQuiet+"--timeout 100ms -- sleep 60").refused(124, "stopped after")
	b.run(runQuiet+"-- ./missing").refused(127, "missing")

	w := b.startWorker(runLogged + " --")
	r = b.run(runQuiet + "--conflict-exit-code 0 -- true")
	r.refused(0, "is held")
	require.True(t, strings.HasPrefix(r.stderr, "fencepost: "), "the log of the attempt in the way is not ours")
	w.Send("0")
	b.finish(w.Child).exits(0)
}

func TestQuietSpeaksOnlyOfAFailure(t *testing.T) {
	b := newBox(t)
	checkQuiet(b)
	b.run(runQuiet+"--publish out --verify", append([]string{"echo rotten; false", "--"}, sh(`echo x >$FENCEPOST_OUTPUT`)...)...).refused(1, "rotten\n", "not published")
	b.run(runQuiet+"--report none/r.json -- true").refused(1, "--report")
	b.script("env -u FENCEPOST_STORE fencepost " + runQuiet + "-- echo new store").silent()
}

func TestOnEtcdQuietSpeaksOnlyOfAFailureAndUsageIsShared(t *testing.T) {
	b, _ := newEtcdBox(t)
	checkQuiet(b.with("XDG_STATE_HOME=" + b.path("ann")))
	require.Positive(t, b.with("XDG_STATE_HOME="+b.path("bob")).usage().PeakBytes)
}

func TestRetriesAreGivenUpOnlyWhenTheyAreUsedUp(t *testing.T) {
	b := newBox(t)
	b.run("attempt run --retries 2 --backoff 0s -- false").exits(1, "after 3 tries")
	require.NotContains(t, b.run("attempt run -- false").exits(1).stderr, "gave up")
	require.NotContains(t, b.run("attempt run --retries 1 --backoff 0s --", sh(`[ $FENCEPOST_EPOCH = 2 ]`)...).exits(0).stderr, "gave up")
}
