package cli

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/attempt"
)

// A runRecord is what the store has of one run.
type runRecord struct {
	// attempts has the newest first.
	attempts    []attempt.Report
	lastSuccess attempt.Report
}

// A gauge has at most one value for each run.
type gauge struct {
	name, help string
	value      func(runRecord) (_ float64, ok bool)
}

var gauges = []gauge{
	{"fencepost_run_last_success_timestamp_seconds", "When the run last succeeded, or 0 if no success is on record.", lastSuccess},
	{"fencepost_run_last_duration_seconds", "How long the last attempt with a known end took.", lastDuration},
	{"fencepost_run_last_start_timestamp_seconds", "When the last attempt started.", ofLast(func(r attempt.Report) (float64, bool) {
		return unixSeconds(r.StartedAt), !r.StartedAt.IsZero()
	})},
	{"fencepost_run_last_exit_code", "The exit status of the last attempt, with 1 for a 0 that was no success.", ofLast(lastExitCode)},
	{"fencepost_run_epoch", "The number of the last attempt.", ofLast(func(r attempt.Report) (float64, bool) {
		return float64(r.Epoch), r.Epoch > 0
	})},
	{"fencepost_run_alive", "Whether a process of the last attempt was seen.", ofLast(func(r attempt.Report) (float64, bool) {
		return oneIf(r.Alive != nil && *r.Alive), r.Alive != nil || r.Settled()
	})},
}

// listedStates are those that `attempt list` can show.
var listedStates = []attempt.State{
	attempt.StateOpen, attempt.StateFinished, attempt.StateInterrupted, attempt.StateAborted, attempt.StateAbandoned, attempt.StateUnresolved,
}

// printMetrics prints nothing if a run cannot be read, since its gauges would say that it has
// never succeeded. A run that is named has its last success even if it has never run.
func (a *app) printMetrics(store *attempt.Store, reports []attempt.Report, named []string) (err error) {
	runs := map[string]runRecord{}
	for _, id := range named {
		runs[id] = runRecord{}
	}
	for _, r := range slices.Backward(reports) {
		if r.State == attempt.StateOpen && r.Fence != nil && !exists(r.Fence.Path()) {
			r.State = attempt.StateUnresolved // No recovery can settle it, but none records that.
		}
		runs[r.RunID] = runRecord{attempts: append(runs[r.RunID].attempts, r)}
	}
	for id, run := range runs {
		if len(run.attempts) > 0 && run.attempts[0].Succeeded() {
			run.lastSuccess = run.attempts[0]
		} else if run.lastSuccess, err = store.LastSuccess(context.Background(), id); err != nil {
			return err
		}
		runs[id] = run
	}
	a.print(metricsText(runs))
	return nil
}

// metricsText is in Prometheus's text format. No character of a run id needs escaping there.
func metricsText(runs map[string]runRecord) string {
	ids := slices.Sorted(maps.Keys(runs))
	var out strings.Builder
	heading := func(name, help string) { fmt.Fprintf(&out, "# HELP %s %s\n# TYPE %[1]s gauge\n", name, help) }
	for _, g := range gauges {
		heading(g.name, g.help)
		for _, id := range ids {
			if value, ok := g.value(runs[id]); ok {
				fmt.Fprintf(&out, "%s{run=%q} %s\n", g.name, id, strconv.FormatFloat(value, 'f', -1, 64))
			}
		}
	}
	heading("fencepost_run_state", "1 for the state of the last attempt, and 0 for each other.")
	for _, id := range ids {
		for _, state := range listedStates {
			if attempts := runs[id].attempts; len(attempts) > 0 {
				fmt.Fprintf(&out, "fencepost_run_state{run=%q,state=%q} %v\n", id, state, oneIf(attempts[0].State == state))
			}
		}
	}
	return out.String()
}

// lastSuccess is 0, and not absent, for a run without one. Otherwise an alert on its age
// would stay silent for a job that has never worked.
func lastSuccess(run runRecord) (float64, bool) {
	if run.lastSuccess.Epoch == 0 {
		return 0, true
	}
	return unixSeconds(run.lastSuccess.EndedAt), !run.lastSuccess.EndedAt.IsZero()
}

// lastExitCode is not 0 for a command that exited with 0 at its timeout, or whose output was refused.
// An alert on it would miss those.
func lastExitCode(r attempt.Report) (float64, bool) {
	switch {
	case r.ExitCode == nil:
		return 0, false
	case r.Settled() && !r.Succeeded():
		return float64(max(*r.ExitCode, 1)), true
	}
	return float64(*r.ExitCode), true
}

func lastDuration(run runRecord) (float64, bool) {
	for _, r := range run.attempts {
		if d, ok := durationOf(r); ok {
			return float64(d.Milliseconds()) / 1000, true
		}
	}
	return 0, false
}

func ofLast(value func(attempt.Report) (float64, bool)) func(runRecord) (float64, bool) {
	return func(run runRecord) (float64, bool) {
		if len(run.attempts) == 0 {
			return 0, false
		}
		return value(run.attempts[0])
	}
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
