package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attempt"
)

func TestTheTableOfJobsFitsATerminalAndCutsNoName(t *testing.T) {
	now := time.Now()
	try := &attempt.Report{
		State: attempt.StateInterrupted, Cause: attempt.CauseUnpublished, Usage: &attempt.Usage{PeakBytes: 999_400_000},
		StartedAt: now.Add(-238 * time.Minute), EndedAt: now.Add(-119 * time.Minute),
	}
	var jobs []attempt.JobStatus
	for _, length := range []int{1, 5, 20, 80} {
		jobs = append(jobs, attempt.JobStatus{
			RunID: strings.Repeat("x", length), Health: attempt.HealthUnresolved, LastTry: try, LastSuccess: try, DiskBytes: 999_600,
			Reason: strings.Repeat("why\x1b ", 40), LogTail: []string{strings.Repeat("\x1b[2J", 100)},
		})
	}
	text := jobsTable(jobs, now, 80)
	require.NotContains(t, text, "\x1b")
	for _, line := range strings.Split(text, "\n") {
		require.LessOrEqual(t, len(line), 80, line)
	}
	require.Contains(t, text, "4 of 4\nx xxxxx "+jobs[2].RunID+"\n")
	for _, j := range jobs {
		require.Regexp(t, `\n`+j.RunID+`\s+unresolved +119 min ago +119 min ago, unpublished +119m +999 MB +1.0 MB\n`, text)
	}
}
