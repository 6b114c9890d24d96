//go:build unix

package attempt

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/report"
)

func TestAFilterTakesTheNewestOfEachRunAndReadsNoFurther(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	_, _ = f.try("a", "false")
	f.mustRun("b", "")
	f.mustRun("a", "")
	since := time.Now()
	_, _ = f.try("a", "false")
	f.mustRun("a", "")
	f.take("b", 2)

	store, err := f.use(t.Context())
	require.NoError(t, err)
	for _, c := range []struct {
		filter  Filter
		want    string
		readOfA int
	}{
		{Filter{}, "[a1 a2 a3 a4 b1 b2]", 4},
		{Filter{Last: 1}, "[a4 b2]", 1},
		{Filter{Last: 3}, "[a2 a3 a4 b1 b2]", 3},
		{Filter{Failed: true}, "[a1 a3]", 4},
		{Filter{Failed: true, Last: 1}, "[a3]", 2},
		{Filter{Since: since}, "[a3 a4 b2]", 4},
		{Filter{Since: since, Failed: true}, "[a3]", 4},
		{Filter{Since: time.Now()}, "[b2]", 4},
	} {
		reports, err := f.ListWhere(t.Context(), c.filter)
		require.NoError(t, err)
		require.Equal(t, c.want, fmt.Sprint(convert(reports, func(r Report) string { return fmt.Sprint(r.RunID, r.Epoch) })))

		read := 0
		c.filter.take(t.Context(), store, func(yield func(report.Report) bool) {
			report.NewestFirst(f.journal.Run("a"))(func(r report.Report) bool { read++; return yield(r) })
		})
		require.Equal(t, c.readOfA, read, c.want)
	}
}

func TestTheRoomOfALongHistoryIsEstimatedFromSomeOfItsLogs(t *testing.T) {
	t.Parallel()
	const attempts, logSize = 300, 16 << 10
	f := newFixture(t)
	require.NoError(t, f.journal.Run("job").Create())
	for epoch := 1; epoch <= attempts; epoch++ {
		a := f.journal.Run("job").Attempt(epoch)
		require.NoError(t, os.Mkdir(a.Dir, 0o700))
		require.NoError(t, os.WriteFile(a.LogPath(), slices.Repeat([]byte("x"), logSize), 0o600))
	}
	f.mustRun("job", "")
	jobs, err := f.Jobs(t.Context())
	require.NoError(t, err)
	require.GreaterOrEqual(t, jobs[0].DiskBytes, int64(attempts*logSize))
	require.Less(t, jobs[0].DiskBytes, int64(2*attempts*logSize))
}

// The index of open attempts is not synced, so a power failure can take an entry away.
func TestARecoveryOfAllRunsDoesNotGoByTheIndexOfOpenAttempts(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.orphan("job", 1, nil)
	require.NoError(t, os.Remove(f.dir+"/attempts/.open/job.1"))
	reports, err := f.RecoverAll(t.Context(), Options{Lenient: true})
	require.NoError(t, err)
	require.Len(t, reports, 1)
}
