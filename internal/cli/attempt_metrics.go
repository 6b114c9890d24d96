package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/attempt/health"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
)

// A gauge has at most one value for each run.
type gauge struct {
	name, help string
	value      func(attempt.JobStatus) (_ float64, ok bool)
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

// jobGauges are those that only a run which `jobs` shows has.
var jobGauges = []gauge{
	{"fencepost_run_healthy", "Whether the run is ok or running.", func(j attempt.JobStatus) (float64, bool) { return oneIf(!j.Health.NeedsAttention()), true }},
	{"fencepost_run_refused_starts", "How many starts were refused since the last success.", func(j attempt.JobStatus) (float64, bool) { return float64(j.RefusedStarts), true }},
	{"fencepost_run_overdue_timestamp_seconds", "When the run is overdue without another success.", func(j attempt.JobStatus) (float64, bool) {
		return unixSeconds(j.OverdueAt), !j.OverdueAt.IsZero()
	}},
	{"fencepost_run_disk_bytes", "The room that the run's records, logs and workspaces take.", func(j attempt.JobStatus) (float64, bool) { return float64(j.DiskBytes), true }},
	{"fencepost_run_last_peak_bytes", "The most memory that the last attempt had.", ofUsage(func(u attempt.Usage) float64 { return float64(u.PeakBytes) })},
	{"fencepost_run_last_cpu_seconds", "The processor time of the last attempt.", ofUsage(func(u attempt.Usage) float64 { return float64(u.CPUMs) / 1000 })},
}

// printListMetrics adds to the jobs the runs that have generated ids.
func (a *app) printListMetrics(store *attempt.Store, named []string) error {
	ctx := context.Background()
	jobs, err := store.Jobs(ctx, named...)
	var generated []string
	if err == nil && len(named) == 0 {
		generated, err = health.GeneratedIDs(ctx, (*ledger.Handle)(store))
	}
	var others []attempt.JobStatus
	if err == nil && len(generated) > 0 {
		others, err = store.Jobs(ctx, generated...)
	}
	if err != nil {
		return err
	}
	return a.printMetrics(jobs, slices.DeleteFunc(others, func(j attempt.JobStatus) bool { return j.LastTry == nil && j.Err == nil }))
}

// printMetrics prints Prometheus's text format, in which no character of a run id needs escaping. It prints
// nothing if a run cannot be read, since its gauges would say that it has never succeeded.
func (a *app) printMetrics(jobs, others []attempt.JobStatus) error {
	byID := func(jobs []attempt.JobStatus) []attempt.JobStatus {
		return slices.SortedFunc(slices.Values(jobs), func(a, b attempt.JobStatus) int { return strings.Compare(a.RunID, b.RunID) })
	}
	all := byID(slices.Concat(jobs, others))
	jobs = byID(jobs)
	for _, j := range all {
		if j.Err != nil {
			return j.Err
		}
	}
	var out strings.Builder
	heading := func(name, help string) { fmt.Fprintf(&out, "# HELP %s %s\n# TYPE %[1]s gauge\n", name, help) }
	write := func(gauges []gauge, jobs []attempt.JobStatus) {
		for _, g := range gauges {
			heading(g.name, g.help)
			for _, j := range jobs {
				if value, ok := g.value(j); ok {
					fmt.Fprintf(&out, "%s{run=%q} %s\n", g.name, j.RunID, strconv.FormatFloat(value, 'f', -1, 64))
				}
			}
		}
	}
	write(gauges, all)
	heading("fencepost_run_state", "1 for the state of the last attempt, and 0 for each other.")
	for _, j := range all {
		for _, state := range listedStates {
			if j.LastTry != nil {
				fmt.Fprintf(&out, "fencepost_run_state{run=%q,state=%q} %v\n", j.RunID, state, oneIf(j.LastTry.State == state))
			}
		}
	}
	write(jobGauges, jobs)
	heading("fencepost_run_health", "1 for the run's health, and 0 for each other.")
	for _, j := range jobs {
		for _, each := range health.WorstFirst {
			fmt.Fprintf(&out, "fencepost_run_health{run=%q,health=%q} %v\n", j.RunID, each, oneIf(j.Health == attempt.Health(each)))
		}
	}
	a.print(out.String())
	return nil
}

// lastSuccess is 0, and not absent, for a run without one. Otherwise an alert on its age
// would stay silent for a job that has never worked.
func lastSuccess(j attempt.JobStatus) (float64, bool) {
	if j.LastSuccess == nil {
		return 0, true
	}
	return unixSeconds(j.LastSuccess.EndedAt), !j.LastSuccess.EndedAt.IsZero()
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

func lastDuration(j attempt.JobStatus) (float64, bool) {
	if j.LastDurationMs == nil {
		return 0, false
	}
	return float64(*j.LastDurationMs) / 1000, true
}

func ofLast(value func(attempt.Report) (float64, bool)) func(attempt.JobStatus) (float64, bool) {
	return func(j attempt.JobStatus) (float64, bool) {
		if j.LastTry == nil {
			return 0, false
		}
		return value(*j.LastTry)
	}
}

func ofUsage(value func(attempt.Usage) float64) func(attempt.JobStatus) (float64, bool) {
	return ofLast(func(r attempt.Report) (float64, bool) {
		if r.Usage == nil {
			return 0, false
		}
		return value(*r.Usage), true
	})
}

func unixSeconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
