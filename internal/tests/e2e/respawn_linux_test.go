package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// startIdleCrowd starts processes that do nothing until the test ends.
func startIdleCrowd(t *testing.T, size int) {
	const script = `exec 3<&0; i=0; while [ $i -lt $0 ]; do read x <&3 & i=$((i+1)); done; echo ready; wait`
	crowd := testhelpers.StartCmd(t, exec.Command("sh", "-c", script, strconv.Itoa(size)))
	t.Cleanup(func() {
		crowd.CloseStdin()
		crowd.Wait()
	})
	crowd.Expect("ready")
}

// startRespawner runs a worker that ignores TERM and keeps handing over to a new
// process, until the box is removed. Each holds a lock on the file "busy".
func (b *box) startRespawner(line, pause string) worker {
	b.write("w.sh", pause+"sh w.sh &\n")
	return b.greet(b.start(line, sh(`exec 9>busy; flock 9; (trap "" TERM; exec sh w.sh) & `+announce+`read x`)...))
}

// This test runs alone: its crowd and its forks would slow the scans of every other.
func TestRespawningWorkerIsStoppedInACrowd(t *testing.T) {
	testhelpers.Slow(t, "a crowd of processes")
	// The successor fails if any process of the worker is left.
	successor := []string{testhelpers.Need(t, "flock"), "-n", "busy", "true"}
	stops := map[string]func(b *box, pause string) (began time.Time){
		"timeout": func(b *box, pause string) time.Time {
			w := b.startRespawner("attempt run --run-id job --timeout 1s --grace 300ms --", pause)
			began := time.Now().Add(time.Second)
			require.Equal(b.t, 124, w.Wait(), w.Stderr())
			require.NotContains(b.t, w.Stderr(), "cannot stop")
			return began
		},
		"recover": func(b *box, pause string) time.Time {
			b.startRespawner("attempt run --run-id job --grace 300ms --", pause)
			began := time.Now()
			b.recoverJob(0, "--kill", "--grace", "300ms").requireSettled(b.t, "interrupted", "tree")
			return began
		},
		"recover without the keeper": func(b *box, pause string) time.Time {
			b.startRespawner("attempt run --run-id job --", pause).orphan(b.t)
			began := time.Now()
			b.recoverJob(0, "--kill", "--grace", "300ms").requireSettled(b.t, "interrupted", "scan")
			return began
		},
		"takeover": func(b *box, pause string) time.Time {
			b.startRespawner("run --lock job --", pause).orphan(b.t)
			began := time.Now()
			b.run("run --lock job --strict --grace 300ms --", successor...).exits(0)
			return began
		},
	}
	crowd := testhelpers.Size(200, 5000)
	startIdleCrowd(t, crowd)
	for pace, pause := range map[string]string{"every 50 ms": "sleep 0.05; ", "at once": ""} {
		for name, stop := range stops {
			// The outer run keeps the cases apart, so that each is timed alone.
			t.Run(name+" "+pace, func(t *testing.T) {
				t.Run("alone", func(t *testing.T) {
					b := newBox(t).withoutCgroups()
					took := time.Since(stop(b, pause))
					require.NoError(t, b.command(successor[0], successor[1:]...).Run(), "the worker is still running")
					t.Logf("stopped in %v beside %d idle processes", took, crowd)
				})
			})
		}
	}
}

// countsTerms announces itself, prints a line for each TERM, and exits with 0 at the second.
const countsTerms = `n=0; trap 'n=$((n+1)); echo term $n' TERM; ` + announce + `while [ $n -lt 2 ]; do sleep 0.02; done`

// interruptKill ends a `recover --kill` after its TERM, during its grace.
func (b *box) interruptKill(w worker) {
	stopper := b.start("attempt recover job --kill --grace 1h")
	w.Expect("term 1")
	stopper.Kill()
}

func TestTermIsForwardedAfterAKillWasInterrupted(t *testing.T) {
	b := newBox(t)
	w := b.greet(b.start("attempt run --run-id job --", sh(countsTerms)...))
	b.interruptKill(w)
	w.Signal(syscall.SIGTERM)
	w.Expect("term 2")
	w.Wait()
	b.latest().requireSettled(t, "interrupted", "tree")
}

func TestTermIsHeldBackUntilTheStopperIsGone(t *testing.T) {
	b := newBox(t)
	w := b.greet(b.start("attempt run --run-id job --", sh(countsTerms)...))
	stopper := b.start("attempt recover job --kill --grace 1h")
	w.Expect("term 1")
	w.Signal(syscall.SIGTERM)
	testhelpers.Until(t, "the keeper has seen the stop flag", func() bool {
		var limit unix.Rlimit
		require.NoError(t, unix.Prlimit(w.keeper, unix.RLIMIT_RSS, nil, &limit), "the TERM was sent twice")
		return limit.Cur == 2
	})
	require.True(t, testhelpers.Alive(w.pid))
	stopper.Kill()
	w.Expect("term 2")
}

// Release 165fe8a sets the stop flag in this way.
func TestAStopFlagThatIsSetOnceInterruptsAnAttemptAndALostLeaseStillSendsTerm(t *testing.T) {
	b := newBox(t)
	setStopFlag := func(w worker) {
		require.NoError(t, unix.Prlimit(w.keeper, unix.RLIMIT_RSS, &unix.Rlimit{Cur: 1, Max: unix.RLIM_INFINITY}, nil))
	}
	w := b.startWorker("attempt run --run-id job --")
	setStopFlag(w)
	w.Send("0")
	w.Wait()
	b.latest().requireSettled(t, "interrupted", "tree")

	w = b.greet(b.start("run --lock job --grace 1h --", sh(countsTerms)...))
	setStopFlag(w)
	b.run("release " + w.token).exits(0)
	w.Expect("term 1")
}

func TestHeldMessagesHidePasswords(t *testing.T) {
	b := newBox(t)
	script := fmt.Sprintf(`%sPGPASSWORD=hunter2 read x`, announce)
	b.greet(b.start("attempt run --run-id job --", sh(script, "postgres://app:hunter2@db/x", "--token", "hunter2")...))
	refused := b.run("attempt run --run-id job -- true").exits(3, "postgres://app:***@db/x")
	reported := b.run("attempt recover job --json").exits(3)
	require.Contains(t, reported.stdout, "PGPASSWORD=***")
	require.NotContains(t, strings.Join([]string{refused.stderr, reported.stdout, reported.stderr}, "\n"), "hunter2")
}
