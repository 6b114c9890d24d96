package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestOnEtcdTheCommandDiesWithItsLastSupervisor(t *testing.T) {
	t.Parallel()
	for _, wrap := range []string{"run --lock db --ttl 1h", "attempt run --run-id job --expire 1h"} {
		start := func(t *testing.T) worker {
			b, _ := newEtcdBox(t)
			w := b.greet(b.with("XDG_STATE_HOME="+b.path("state")).start(wrap+" --grace 1h --", role("echo")...))
			awaitStepBack(t, w.Pid())
			return w
		}
		t.Run(wrap+", the keeper first", func(t *testing.T) {
			w := start(t)
			w.Freeze()
			kill(t, w.keeper)
			w.Send("alive")
			w.Expect("alive")
			w.Kill()
			awaitEnd(t, w.pid)
		})
		t.Run(wrap+", the wrapper first", func(t *testing.T) {
			w := start(t)
			w.Kill()
			w.Send("alive")
			w.Expect("alive")
			kill(t, w.keeper)
			awaitEnd(t, w.pid)
		})
	}
}

// awaitStepBack waits until a wrapper has heard that its command runs, and has let go of its stdin.
func awaitStepBack(t *testing.T, wrapper int) {
	t.Helper()
	testhelpers.Until(t, "the wrapper lets go of its stdin", func() bool {
		target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/0", wrapper))
		return target == os.DevNull
	})
}

func TestRunKeepsItsCommandsStatusIfEtcdFreezesAsThatExits(t *testing.T) {
	b, server := newEtcdBox(t)
	w := b.with("XDG_STATE_HOME=" + b.path("state")).startWorker("run --lock db --ttl 8s --")
	server.Freeze()
	w.Send("7")
	require.Equal(t, 7, w.Wait(), w.Stderr())
}

func TestRunOnEtcdHearsOfABreakInItsCommandsLastMoment(t *testing.T) {
	b, _ := newEtcdBox(t)
	b.with("XDG_STATE_HOME="+b.path("state")).run("run --lock db --ttl 1h --", sh(`fencepost break $FENCEPOST_TOKEN --why stuck`)...).exits(4, "stuck")
}
