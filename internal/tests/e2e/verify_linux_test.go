package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const publishOut = "attempt run --run-id job --publish out"

func verified(check, script string) []string {
	return append([]string{"--verify", check, "--"}, sh(script)...)
}

func TestVerifyDecidesWhatIsPublished(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", " --log", " --sandbox", " --isolate"} {
		t.Run("with"+flags, func(t *testing.T) {
			b := newBox(t)
			if r := b.run("attempt run" + flags + " -- true"); r.status != 0 {
				testhelpers.Missing(t, flags+": "+r.stderr)
			}
			good := strings.Repeat("good\n", 1000)
			b.write("out", good)
			const check = `echo checking; cat; grep -q end "$FENCEPOST_OUTPUT"`

			r := b.run(publishOut+flags, verified(check, `echo job; seq 5000 >"$FENCEPOST_OUTPUT"`)...).exits(1, "checking", "its check failed with status 1")
			require.Equal(t, "job", r.stdout)
			require.Equal(t, good, b.read("out"))
			last := b.lastVerdict()
			require.Equal(t, []string{"interrupted", "unpublished"}, []string{last.State, last.Cause})

			// The check comes after the command's own work, and takes the place of the rule about size.
			b.run(publishOut+flags, verified(check, `: >"$FENCEPOST_OUTPUT"; (sleep 0.1; echo end >"$FENCEPOST_OUTPUT") &`)...).exits(0, "checking")
			require.Equal(t, "end\n", b.read("out"))
		})
	}
}

func TestVerifyRunsInsideTheAttemptAndItsOutcomeOutlivesTheController(t *testing.T) {
	t.Parallel()
	for want, check := range map[string]string{"new\n": "true", "old\n": "false"} {
		t.Run(check, func(t *testing.T) {
			b := newBox(t)
			b.write("out", "old\n")
			job := b.start(publishOut, verified(`touch checking; until [ -e proceed ]; do sleep 0.01; done; `+check, `echo new >"$FENCEPOST_OUTPUT"`)...)
			t.Cleanup(func() { b.run("attempt recover job --kill") })
			testhelpers.Until(t, "the check runs", func() bool { return b.script("test -e checking").status == 0 })
			job.Kill()
			b.recoverJob(3)
			b.write("proceed", "")
			b.recoverJob(0, "--wait", "1m")
			require.Equal(t, want, b.read("out"))
			b.script(`! grep -r proceed store`).exits(0)
		})
	}
}

func TestVerifyIsSkippedAfterAFailureAndEndsAtTheTimeout(t *testing.T) {
	b := newBox(t)
	b.run(publishOut, verified("touch checked", `echo half >"$FENCEPOST_OUTPUT"; exit 7`)...).exits(7)
	require.NoFileExists(t, b.path("checked"))
	b.run(publishOut+" --timeout 500ms", verified(`trap "exit 0" TERM; sleep 600 & wait`, `echo new >"$FENCEPOST_OUTPUT"`)...).exits(124)
	require.NoFileExists(t, b.path("out"))
}

func TestVerifyNeedsACommandAndSomethingToPublish(t *testing.T) {
	b := newBox(t)
	b.run("attempt run", verified("true", "echo ran")...).refused(1, "--publish")
	b.run(publishOut, verified("", "echo ran")...).refused(1, "--verify needs a command")
	b.run(publishOut, verified(" ", "echo ran")...).refused(1, "blank")
	b.requireEmpty()
}

func TestVerifyBeginsOnlyOnceTheLeftoversAreGone(t *testing.T) {
	b := newBox(t)
	b.run(publishOut+" --linger 0 --timeout 30s", verified(`! kill -0 $(cat "$FENCEPOST_OUTPUT") 2>/dev/null`, `sleep 600 & echo $! >"$FENCEPOST_OUTPUT"`)...).ok()
	require.FileExists(t, b.path("out"))
}

func TestVerifySeesAnOutputThatALeftoverMakesAsItIsStopped(t *testing.T) {
	b := newBox(t)
	const late = `mkfifo ready; (trap 'echo new >"$FENCEPOST_OUTPUT"; exit' TERM; echo >ready; while :; do sleep 1 & wait; done) & read _ <ready`
	b.run(publishOut+" --linger 0", verified("false", late)...).exits(1, "its check failed")
	require.NoFileExists(t, b.path("out"))
}

func TestLeftoversThatTakeTheirNamespaceWithThemSpoilNoVerifiedResult(t *testing.T) {
	b := newBox(t)
	unshare(t, "--pid --fork")
	const leavesOne = `trap "" TERM; sleep 600 &`
	b.run("attempt run --isolate --linger 0 --grace 10ms --publish out --verify", leavesOne, "--", "sh", "-c", `echo whole >$FENCEPOST_OUTPUT; `+leavesOne).exits(0)
	require.Equal(t, "whole\n", b.read("out"))
}
