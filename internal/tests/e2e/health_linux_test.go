package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

type jobRow struct {
	RunID, Health, Reason, OverdueAt string
	RefusedStarts                    int
	DiskBytes                        int64
}

// requireHealth requires that the JSON, the check and both kinds of metrics agree on the run "job".
func (b *box) requireHealth(health string) jobRow {
	b.t.Helper()
	status := 3
	if health == "ok" || health == "running" {
		status = 0
	}
	rows := decode[[]jobRow](b.run("jobs job --json --check").exits(status))
	require.Len(b.t, rows, 1)
	require.Equal(b.t, health, rows[0].Health, rows[0].Reason)
	for _, verb := range []string{"jobs", "attempt list"} {
		require.Contains(b.t, b.run(verb+" job --metrics").ok(), fmt.Sprintf(`fencepost_run_health{run="job",health=%q} 1`, health))
	}
	return rows[0]
}

// followAdvice runs the command that jobs prints for "job", in a shell that knows of no store.
func (b *box) followAdvice() result {
	b.t.Helper()
	next := regexp.MustCompile(`(?m)^  next: (.*)$`).FindStringSubmatch(b.run("jobs job").ok())
	require.NotNil(b.t, next)
	return b.script("unset FENCEPOST_STORE; " + next[1])
}

func TestJobsCheckPassesNothingThatHasNeverRun(t *testing.T) {
	b := newBox(t)
	b.run("jobs --check").exits(3, "no job has run")
	b.requireHealth("failed")
	b.requireEmpty()
	b.write("file", "")
	b.run("jobs --check --store file").exits(3, "not a directory")

	b.run("attempt run -- false").exits(1)
	b.run("attempt run --run-id other -- true").ok()
	require.NotContains(t, b.run("jobs --check").ok(), "auto-")
	require.Contains(t, b.run("attempt list --metrics").ok(), `fencepost_run_epoch{run="auto-`)
	b.run("jobs other job --check").exits(3)
	b.write("store/attempts/job", "")
	require.Regexp(t, `\njob +unresolved (?s:.*)\nother +ok `, b.run("jobs").ok())
}

func TestJobsShowsAFailureWithItsLogAndACommandThatWorks(t *testing.T) {
	b := newBox(t)
	b = b.with("FENCEPOST_STORE=" + b.path("it's a\tstore"))
	b.run("attempt run --run-id job --log --in-workspace --", sh(`head -c 300000 /dev/urandom >big; seq 20; printf 'no\033[2J route\n'; exit 7`)...).exits(7)
	require.Greater(t, b.requireHealth("failed").DiskBytes, int64(300000))
	text := b.run("jobs").ok()
	require.Contains(t, text, "  | 20\n  | no\\x1b[2J route\n")
	require.NotContains(t, text, "| 16")
	require.Contains(t, b.followAdvice().ok(), "route")

	b.run("attempt run --run-id job -- true").ok()
	b.requireHealth("ok")
	b.run("attempt run --run-id job -- false").exits(1)
	epochs := func(flags string) (epochs []int) {
		for _, r := range b.list(strings.Fields(flags)...) {
			epochs = append(epochs, r.Epoch)
		}
		return epochs
	}
	require.Equal(t, []int{1, 3}, epochs("--failed --since 1h"))
	require.Equal(t, []int{2, 3}, epochs("--last 2"))
	require.Equal(t, []int{3}, epochs("--failed --last 1"))
	require.Empty(t, epochs("--since 0s"))
	require.Regexp(t, `job +1 +failed +7 .*\njob +2 +finished +0 `, b.run("attempt list").ok())
}

func TestJobsTellsARunningJobFromOneWhoseWrapperIsGone(t *testing.T) {
	b := newBox(t)
	w := b.startWorker("attempt run --run-id job --")
	var rivals []*testhelpers.Child
	for range 6 {
		rivals = append(rivals, b.start("attempt run --run-id job -- true"))
	}
	for _, rival := range rivals {
		b.finish(rival).exits(3)
	}
	require.Equal(t, 6, b.requireHealth("running").RefusedStarts)
	w.Kill()
	b.requireHealth("held")
	w.Send("0")
	awaitEnd(t, w.keeper)
	require.NotContains(t, []string{"running", "held"}, decode[[]jobRow](b.run("jobs --json").exits(0))[0].Health)
	b.recoverJob(0)
	require.Zero(t, b.requireHealth("ok").RefusedStarts)

	w = b.startWorker("attempt run --run-id job --")
	w.orphan(t)
	kill(t, w.pid)
	b.requireHealth("failed")
	require.Equal(t, "open", b.latest().State, "jobs settles nothing")
	require.NoError(t, os.Remove(b.latest().fencePath(t)))
	b.requireHealth("unresolved")
	b.followAdvice().exits(0)
	b.run("attempt run --run-id job -- true").exits(0)
}

func TestAHangingJobIsOverdueFromAFirstStartThatGCHasRemoved(t *testing.T) {
	b := newBox(t)
	b.run("attempt run --run-id job --every 1ms -- false").exits(1)
	due := b.requireHealth("failed").OverdueAt
	w := b.startWorker("attempt run --run-id job --every 1ms --")
	require.Contains(t, b.run("attempt gc --older-than 0s").ok(), "removed: 1")
	require.Equal(t, due, b.requireHealth("overdue").OverdueAt)
	b.followAdvice().exits(0)
	b.finish(w.Child)
	b.requireHealth("failed")
}

func TestAFailedSetUpShowsUntilAStartGoesWell(t *testing.T) {
	b := newBox(t)
	b.run("attempt run --run-id job -- true").ok()
	b.run("attempt run --run-id job --publish store/inside -- true").exits(1)
	require.Contains(t, b.requireHealth("failed").Reason, "inside the store")
	b.run("attempt run --run-id job --once -- true").exits(0, "already finished")
	require.Equal(t, 1, b.requireHealth("ok").RefusedStarts)
}

func TestAStartThatAFullVolumeRefusedIsCounted(t *testing.T) {
	for name, test := range map[string]struct {
		before  string
		refused int
	}{"as usual": {"", 2}, "with no file to count in": {"rm -r store/attempts/job/starts", 1}} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			script := `mkdir store && mount -t tmpfs -o size=1m,nr_inodes=100,mode=700 none store || exit 9
				job() { n=$((n+1)); fencepost attempt run --run-id job --once-key $n -- true 2>&1; }
				job; ` + test.before + `
				{ cat /dev/zero >store/filler; for i in $(seq 100); do true >store/filler$i; done; } 2>/dev/null
				job; job; fencepost jobs
				rm store/filler*; job; fencepost jobs --check`
			words := append(unshare(t, "--mount"), sh(script)...)
			out := b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).ok()
			require.Regexp(t, fmt.Sprintf(`(?s)because the volume.*because the volume.*job +failed .* start refused .* has no room.*refused starts: %d\n +next: df -h \S*\n.*job +ok [^\n]*$`, test.refused), out)
		})
	}
}

func TestJobsNamesAVolumeThatFilledUnderATryAndAStepThatFreesIt(t *testing.T) {
	b := newBox(t)
	script := `mkdir store && mount -t tmpfs -o size=1m,mode=700 none store || exit 9
		fencepost attempt run --run-id job --quiet -- sh -c 'cat /dev/zero >"$FENCEPOST_WORKSPACE/dump"; exec sleep 60' 2>/dev/null
		fencepost jobs; eval "$(fencepost jobs | sed -n 's/^  next: //p')" >/dev/null
		fencepost jobs; fencepost attempt run --run-id job -- true`
	words := append(unshare(t, "--mount"), sh(script)...)
	out := b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).ok()
	require.Regexp(t, `(?s)no space left on device.*gc --purge.*no space left on device[^\n]*more room.*next: df -h`, out)
}

func TestARevertShowsInJobsAndInTheList(t *testing.T) {
	b := newBox(t)
	publish := func() {
		b.run("attempt run --run-id job --publish result --", sh(`echo $$ >"$FENCEPOST_OUTPUT"`)...).ok()
	}
	publish()
	publish()
	b.run("attempt revert job").exits(0)
	require.Regexp(t, `job +ok .*\n  last revert: `, b.run("jobs --check").ok())
	require.Contains(t, b.run("attempt list --last 1").ok(), "`attempt revert` held the run")
	publish()
	require.NotContains(t, b.run("jobs").ok(), "revert")
}
