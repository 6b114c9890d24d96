package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/testhelpers"
)

// usage returns that of the last attempt of the run "job".
func (b *box) usage() attempt.Usage {
	b.t.Helper()
	rows := decode[[]struct{ Usage *attempt.Usage }](b.run("attempt list job --json").exits(0))
	require.NotNil(b.t, rows[len(rows)-1].Usage)
	return *rows[len(rows)-1].Usage
}

const (
	// fill32 has 32 MiB, for a moment.
	fill32 = `dd if=/dev/zero of=/dev/null bs=32M count=1 2>/dev/null`
	// burn100 runs until it has had 100 ms of a processor.
	burn100 = `sh -c 'while read -r line </proc/$$/stat; set -- $line; [ $((${14} + ${15})) -lt 10 ]; do :; done'`
)

func TestUsageCoversTheWholeTreeAndNotItsKeeper(t *testing.T) {
	for _, flags := range []string{"", "--isolate", "--user nobody"} {
		t.Run(flags, func(t *testing.T) {
			if flags != "" {
				testhelpers.NeedRoot(t, "for "+flags)
			}
			b := newBox(t)
			run := "attempt run --run-id job " + flags + " --"
			b.run(run + " true").ok()
			require.Positive(t, b.usage().PeakBytes)
			require.Less(t, b.usage().PeakBytes, int64(5<<20))

			b.run(run, sh(`(`+fill32+` &); `+burn100+` &`)...).exits(0)
			require.InDelta(t, 36<<20, b.usage().PeakBytes, 4<<20)
			require.GreaterOrEqual(t, b.usage().CPUMs, int64(100))
		})
	}
}

func TestUsageCoversTheCheckAndWhatIsStoppedAndOutlivesTheWrapper(t *testing.T) {
	b := newBox(t)
	b.run("attempt run --run-id job --publish out --verify", append([]string{burn100, "--"}, sh(burn100+`; echo >$FENCEPOST_OUTPUT`)...)...).exits(0)
	require.GreaterOrEqual(t, b.usage().CPUMs, int64(200))

	b.write("last", fill32)
	w := b.greet(b.start("attempt run --run-id job --linger 0 --", sh(`
		mkfifo ready
		sh -c 'trap "sh last; exit" TERM; echo >ready; while :; do sleep 0.01; done' >/dev/null 2>&1 &
		read _ <ready; `+announce+`read _`)...))
	w.Kill()
	w.CloseStdin()
	b.recoverJob(0, "--wait", "forever")
	require.GreaterOrEqual(t, b.usage().PeakBytes, int64(32<<20))
}

func TestPeakMemoryIsThatOfProcessesTogether(t *testing.T) {
	testhelpers.Slow(t, "a wait for samples")
	testhelpers.NeedRoot(t, "for --isolate")
	b := newBox(t)
	for _, flags := range []string{"", "--isolate"} {
		b.run("attempt run --run-id job --timeout 3s "+flags+" --", sh(`for i in 1 2 3; do dd if=/dev/zero bs=32M count=1 | sleep 60 & done; wait`)...).exits(124)
		require.InDelta(t, 104<<20, b.usage().PeakBytes, 8<<20)
	}
}
