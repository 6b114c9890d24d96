//go:build unix

package journal

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheSampleWithUsageReadsAndWritesAlike(t *testing.T) {
	exit := Exit{Status: new(0), OwnAccord: true, Usage: &Usage{CPUMs: 1200, PeakBytes: 5 << 30}}
	drained := Drained{Usage: &Usage{CPUMs: 1250, PeakBytes: 6 << 30}}
	a, stored := take(t, newRun(t, 1), 2), In("testdata/store-usage").Run("job").Attempt(2)
	require.NoError(t, errors.Join(a.Publish(exit), a.Publish(drained)))
	require.Equal(t, filesIn(t, stored.Dir), filesIn(t, a.Dir))

	gotExit, exitErr := load[Exit](stored)
	gotDrained, drainedErr := load[Drained](stored)
	require.NoError(t, errors.Join(exitErr, drainedErr))
	require.Equal(t, Records{Exit: &exit, Drained: &drained}, Records{Exit: gotExit, Drained: gotDrained})
}
