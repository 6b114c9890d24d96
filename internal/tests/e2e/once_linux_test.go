package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// inEachStore runs test on a local store and on etcd.
func inEachStore(t *testing.T, test func(*testing.T, *box)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { test(t, newBox(t)) })
	t.Run("etcd", func(t *testing.T) {
		b, _ := newEtcdBox(t)
		test(t, b.with("XDG_STATE_HOME="+b.path("state")))
	})
}

// once runs the job with a key, and with any flags that follow it. Its command prints "ran".
func (b *box) once(keyAndFlags string) result {
	return b.run("attempt run --run-id job --once-key "+keyAndFlags+" --", sh(`echo ran; [ -z "$FENCEPOST_OUTPUT" ] || echo result >"$FENCEPOST_OUTPUT"`)...)
}

func (r result) ranTheJob() {
	r.t.Helper()
	require.Equal(r.t, "ran", r.exits(0).stdout)
}

func TestAOnceKeyThatHasSucceededNeverRunsAgain(t *testing.T) {
	inEachStore(t, func(t *testing.T, b *box) {
		b.once("jan2").ranTheJob()
		b.once("jan1").ranTheJob()
		b.once("jan2").refused(0, "epoch 1 has already finished")
		b.run("attempt run --run-id job --once-key jan3 -- false").exits(1)
		b.once("jan4").ranTheJob()
		// No start with a key comes between this one and gc, so only gc can remember jan4.
		b.run("attempt run --run-id job -- false").exits(1)
		b.run("attempt gc --older-than 0s").ok()
		require.Len(t, b.list("job"), 1)

		for key, epoch := range map[string]string{"jan2": "1", "jan1": "2", "jan4": "4"} {
			b.once(key+" --report report.json").refused(0, "epoch "+epoch+" has already finished")
			require.Regexp(t, `"state": ?"finished",\s*"exitCode": ?0,(?s:.*)"onceKey": ?"`+key+`"`, b.read("report.json"))
		}
		b.once("jan3").ranTheJob()
		require.Equal(t, "ran", b.run("attempt run --run-id other --once-key jan2 -- echo ran").ok())
	})
}

func TestAOnceKeyCountsOnlyForThePathsThatItPublished(t *testing.T) {
	b := newBox(t)
	for _, keyAndFlags := range []string{"a", "a --publish one", "a --publish two", "b --publish one", "c"} {
		b.once(keyAndFlags).ranTheJob()
	}
	for range 2 {
		for _, keyAndFlags := range []string{"a", "a --publish one", "a --publish two", "b"} {
			b.once(keyAndFlags).refused(0, "already finished")
		}
		b.run("attempt gc --older-than 0s --purge").ok()
	}
	b.once("b --publish two").ranTheJob()
}

func TestOnceKeysOfAStoreWithNoMemoryCountAndAreReadOnlyOnce(t *testing.T) {
	b := newBox(t)
	for _, key := range []string{"a", "b", "c"} {
		b.once(key).ranTheJob()
	}
	require.NoError(t, os.RemoveAll(b.path("store/attempts/job/once")))
	b.once("a").refused(0, "epoch 1 has already finished")
	b.once("d").ranTheJob()

	// A start that read this attempt again would now refuse to go on.
	b.write("store/attempts/job/1/identity", "damaged")
	b.write("store/attempts/job/1/workspace", "damaged")
	b.once("a").refused(0, "epoch 1 has already finished")
	b.once("e").ranTheJob()
}

func TestAOnceKeyThatMayHaveSucceededDoesNotRun(t *testing.T) {
	b := newBox(t)
	b.once("a").ranTheJob()
	b.run("attempt run --run-id job -- true").ok()
	proof := b.read("store/attempts/job/1/proof")
	b.write("store/attempts/job/1/proof", "damaged")
	b.once("b").ranTheJob()
	b.once("a").refused(5, b.path("store/attempts/job/1"), "delete it")
	b.write("store/attempts/job/1/proof", proof)

	b.run("attempt gc --older-than 0s").ok()
	notes, err := filepath.Glob(b.path("store/attempts/job/once/[0-9a-f]*"))
	require.NoError(t, err)
	require.Len(t, notes, 1)
	require.NoError(t, os.Truncate(notes[0], 30))
	b.once("a").refused(5, notes[0], "delete it")
	require.NoError(t, os.Remove(notes[0]))
	b.once("a").ranTheJob()
}

func TestTheLastSuccessOutlastsGC(t *testing.T) {
	inEachStore(t, func(t *testing.T, b *box) {
		gauge := regexp.MustCompile(`last_success_timestamp_seconds\{run="job"\} (.*)`)
		lastSuccess := func() string { return gauge.FindStringSubmatch(b.run("attempt list job --metrics").ok())[1] }
		before := "0"
		for range 2 {
			require.Equal(t, before, lastSuccess())
			b.run("attempt run --run-id job -- true").ok()
			succeeded := lastSuccess()
			require.NotEqual(t, before, succeeded)
			b.run("attempt run --run-id job -- false").exits(1)
			b.run("attempt gc --older-than 0s").ok()
			require.Len(t, b.list("job"), 1)
			require.Equal(t, succeeded, lastSuccess())
			before = succeeded
		}
	})
}

func TestMetricsShowWhatIsUnresolvedAndFailForAStoreThatCannotBeRead(t *testing.T) {
	b := newBox(t)
	b.write("file", "")
	b.run("attempt list job --metrics --store file").refused(1, "not a directory")

	const unresolved = `fencepost_run_state{run="job",state="unresolved"} 1`
	w := b.startWorker("attempt run --run-id job --")
	w.orphan(t)
	kill(t, w.pid)
	require.NoError(t, os.Remove(b.latest().fencePath(t)))
	b.recoverJob(5)
	require.Contains(t, b.run("attempt list job --metrics").ok(), unresolved)
	b.write("store/attempts/job/1/identity", "damaged")
	require.Contains(t, b.run("attempt list job --metrics").ok(), unresolved)

	require.NoError(t, os.RemoveAll(b.path("store/attempts/job")))
	b.write("store/attempts/job", "")
	b.run("attempt list job --metrics").refused(1, "not a directory")
	b.run("attempt list --metrics").refused(1, "not a directory")
}

func TestGCRemembersOnAFullVolume(t *testing.T) {
	b := newBox(t)
	const script = `mkdir store && mount -t tmpfs -o size=2m,mode=700 none store || exit 9
		job() { fencepost attempt run --run-id job "$@" 2>/dev/null; }
		job --once-key a --log -- head -c 100000 /dev/zero >/dev/null
		job -- false
		cat /dev/zero >store/filler 2>/dev/null
		fencepost attempt gc --older-than 0s --purge
		rm store/filler
		job --once-key a -- echo ran`
	words := append(unshare(t, "--mount"), sh(script)...)
	require.Equal(t, "attempts removed: 1; workspaces purged: 0", b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).ok())
}
