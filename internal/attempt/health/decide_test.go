package health

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/drain"
)

func TestDecide(t *testing.T) {
	now := time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)
	type change func(*report.Report)
	try := func(state verdict.State, changes ...change) report.Report {
		r := report.Report{Epoch: 5, Verdict: verdict.Verdict{State: state}, Records: journal.Records{Identity: &journal.Identity{Setup: &journal.Setup{}}}}
		for _, c := range changes {
			c(&r)
		}
		return r
	}
	exit := func(status int) change {
		return func(r *report.Report) { r.ExitCode, r.Records.Exit = &status, &journal.Exit{Status: &status} }
	}
	alive := func(is bool) change { return func(r *report.Report) { r.Alive = &is } }
	lines := []string{"no route"}
	left := func(r *report.Report) { r.Workspace = &journal.Disposal{State: report.WorkspaceQuarantined} }
	covered := func(r *report.Report) { r.About.Covers = []journal.Cover{{Name: "postgres"}} }
	draining := func(r *report.Report) { r.Connections = []drain.Connection{{Peer: "db"}} }
	gaveUp := func(r *report.Report) { r.GivenUp = []drain.Connection{{Peer: "db"}} }
	strict := func(r *report.Report) { r.About.Strict = true }
	accepted := func(r *report.Report) { r.Accepted = true }
	good := try(verdict.Finished, exit(0), func(r *report.Report) { r.EndedAt = now.Add(-11 * time.Hour) })
	earlier := good
	earlier.Epoch = 4
	refused := func(kind journal.RefusalKind, success, after, by int) journal.Starts {
		return journal.Starts{Refused: 2, Success: success, Last: journal.Refusal{Kind: kind, After: after, By: by}}
	}
	running, open := try(verdict.Open, alive(true)), verdict.Open

	for name, test := range map[string]struct {
		facts   Facts
		health  Health
		next    Step
		refused int
	}{
		"never run":                 {Facts{}, Failed, List, 0},
		"a success":                 {Facts{Try: good, Success: good}, OK, Nothing, 0},
		"only a remembered success": {Facts{Success: good}, OK, Nothing, 0},
		"just a tenth late":         {Facts{Try: good, Success: good, Every: 10 * time.Hour}, OK, Nothing, 0},
		"more than a tenth late":    {Facts{Try: good, Success: good, Every: 10*time.Hour - 1}, Overdue, List, 0},
		"running":                   {Facts{Try: running, Attended: true, First: now, Every: time.Hour}, Running, Nothing, 0},
		"hanging":                   {Facts{Try: running, Attended: true, Success: earlier, Every: time.Hour}, Overdue, Kill, 0},
		"hanging in its first try":  {Facts{Try: running, Attended: true, First: now.Add(-2 * time.Hour), Every: time.Hour}, Overdue, Kill, 0},
		"being settled":             {Facts{Try: try(open, alive(false), exit(0)), Attended: true}, Running, Nothing, 0},
		"failed, and late":          {Facts{Try: try(verdict.Finished, exit(1)), LogTail: lines, Success: earlier, Every: time.Hour}, Failed, Logs, 0},
		"interrupted with 0":        {Facts{Try: try(verdict.Interrupted, exit(0))}, Failed, List, 0},
		"aborted":                   {Facts{Try: try(verdict.Aborted)}, Failed, List, 0},
		"abandoned":                 {Facts{Try: try(verdict.Abandoned, gaveUp, strict)}, Failed, List, 0},
		"damaged":                   {Facts{Try: try(verdict.Unresolved)}, Unresolved, Abandon, 0},

		"no wrapper":             {Facts{Try: running}, Held, Wait, 0},
		"no wrapper, and late":   {Facts{Try: running, Success: earlier, Every: time.Hour}, Held, Kill, 0},
		"waiting for a server":   {Facts{Try: try(open, alive(true), draining), Attended: true}, Held, Wait, 0},
		"on a silent host":       {Facts{Try: try(open), Elsewhere: true}, Held, Recover, 0},
		"on a host that renews":  {Facts{Try: try(open), Elsewhere: true, Attended: true}, Running, Nothing, 0},
		"crashed":                {Facts{Try: try(open, alive(false))}, Failed, Recover, 0},
		"crashed after a 0":      {Facts{Try: try(open, alive(false), exit(0))}, Unresolved, Recover, 0},
		"its container is gone":  {Facts{Try: try(open)}, Unresolved, Recover, 0},
		"left by its cover":      {Facts{Try: try(open, alive(false), covered)}, Unresolved, Recover, 0},
		"strict, and gave up":    {Facts{Try: try(verdict.Finished, exit(0), gaveUp, strict), Success: good}, Unresolved, Abandon, 0},
		"that has been accepted": {Facts{Try: try(verdict.Finished, exit(0), gaveUp, strict, accepted), Success: good}, OK, Nothing, 0},

		"refused for a full volume":   {Facts{Try: good, Success: good, Starts: refused(journal.RefusedFull, 5, 5, 0), Full: true}, Failed, MakeRoom, 2},
		"and there is room again":     {Facts{Try: good, Success: good, Starts: refused(journal.RefusedFull, 5, 5, 0)}, Failed, List, 2},
		"it has filled the volume":    {Facts{Try: try(verdict.Finished, exit(1), left), Full: true}, Failed, Purge, 0},
		"it ran out of room":          {Facts{Try: try(verdict.Finished, exit(1)), LogTail: []string{"write: No space left on device"}}, Failed, MakeRoom, 0},
		"its log has filled it":       {Facts{Try: try(verdict.Interrupted), LogTail: lines, Full: true}, Failed, Purge, 0},
		"refused in its set-up":       {Facts{Starts: refused(journal.RefusedSetup, 0, 0, 0)}, Failed, List, 2},
		"refused, and running now":    {Facts{Try: running, Attended: true, Success: earlier, Starts: refused(journal.RefusedFull, 4, 4, 0)}, Running, Nothing, 2},
		"refused for its own running": {Facts{Try: running, Attended: true, Success: earlier, Starts: refused(journal.RefusedHeld, 4, 5, 5)}, Running, Nothing, 2},
		"refused before a success":    {Facts{Try: good, Success: good, Starts: refused(journal.RefusedSetup, 4, 5, 0)}, OK, Nothing, 0},
		"held by an unrecorded job":   {Facts{Try: good, Success: good, Starts: refused(journal.RefusedHeld, 5, 5, 0)}, Held, List, 2},
		"a start could not settle it": {Facts{Try: try(open, alive(false)), Starts: refused(journal.RefusedUnresolved, 0, 5, 5)}, Unresolved, Recover, 2},
		"it has been settled since":   {Facts{Try: try(verdict.Interrupted), Starts: refused(journal.RefusedUnresolved, 0, 5, 5)}, Failed, List, 2},
	} {
		t.Run(name, func(t *testing.T) {
			got := Decide(test.facts, now)
			require.Equal(t, test.health, got.Health, got.Reason)
			require.Equal(t, test.next, got.Next)
			require.Equal(t, test.next != Nothing, got.Reason != "")
			require.Equal(t, test.refused, test.facts.Refused())
		})
	}
}

func TestAFailureHidesNoOverdueSuccessAndNoMissingStart(t *testing.T) {
	now := time.Now()
	reason := func(first, tried time.Duration) string {
		try := report.Report{Epoch: 1, Verdict: verdict.Verdict{State: verdict.Interrupted, Cause: verdict.CauseTimeout}, EndedAt: now.Add(-tried)}
		return Decide(Facts{Try: try, First: now.Add(-first), Every: 10}, now).Reason
	}
	require.Regexp(t, `timeout[^;]*; start it again`, reason(11, 11))
	require.Contains(t, reason(12, 11), "; a success is overdue; start")
	require.Contains(t, reason(12, 12), "nothing has started it since")
}
