package cli

import (
	"cmp"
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

// A gauge has at most one value for each run. try is its last, or the zero value.
type gauge struct {
	name, help string
	value      func(j attempt.JobStatus, try attempt.Report) (_ float64, ok bool)
}

var gauges = []gauge{
	{"last_success_timestamp_seconds", "When the run last succeeded, or 0 if no success is on record.", func(j attempt.JobStatus, _ attempt.Report) (float64, bool) {
		if j.LastSuccess == nil { // Without a value, an alert on its age would stay silent for a job that has never worked.
			return 0, true
		}
		return timestamp(j.LastSuccess.EndedAt)
	}},
	{"last_duration_seconds", "How long the last attempt with a known end took.", func(j attempt.JobStatus, _ attempt.Report) (float64, bool) {
		return float64(orZero(j.LastDurationMs)) / 1000, j.LastDurationMs != nil
	}},
	{"last_start_timestamp_seconds", "When the last attempt started.", func(_ attempt.JobStatus, try attempt.Report) (float64, bool) {
		return timestamp(try.StartedAt)
	}},
	{"last_exit_code", "The exit status of the last attempt, with 1 for a 0 that was no success.", func(_ attempt.JobStatus, try attempt.Report) (float64, bool) {
		// An alert must not miss a command that exited with 0 at its timeout, or whose output was refused.
		return max(float64(orZero(try.ExitCode)), oneIf(try.Settled() && !try.Succeeded())), try.ExitCode != nil
	}},
	{"epoch", "The number of the last attempt.", func(_ attempt.JobStatus, try attempt.Report) (float64, bool) {
		return float64(try.Epoch), try.Epoch > 0
	}},
	{"alive", "Whether a process of the last attempt was seen.", func(_ attempt.JobStatus, try attempt.Report) (float64, bool) {
		return oneIf(orZero(try.Alive)), try.Alive != nil || try.Settled()
	}},
}

// listedStates are those that `attempt list` can show.
var listedStates = []attempt.State{
	attempt.StateOpen, attempt.StateFinished, attempt.StateInterrupted, attempt.StateAborted, attempt.StateAbandoned, attempt.StateUnresolved,
}

// jobGauges are those that only a run which `jobs` shows has.
var jobGauges = []gauge{
	{"healthy", "Whether the run is ok or running.", func(j attempt.JobStatus, _ attempt.Report) (float64, bool) {
		return oneIf(!j.Health.NeedsAttention()), true
	}},
	{"refused_starts", "How many starts were refused since the last success.", func(j attempt.JobStatus, _ attempt.Report) (float64, bool) {
		return float64(j.RefusedStarts), true
	}},
	{"overdue_timestamp_seconds", "When the run is overdue without another success.", func(j attempt.JobStatus, _ attempt.Report) (float64, bool) {
		return timestamp(j.OverdueAt)
	}},
	{"disk_bytes", "The room that the run's records, logs and workspaces take.", func(j attempt.JobStatus, _ attempt.Report) (float64, bool) {
		return float64(j.DiskBytes), true
	}},
	{"last_peak_bytes", "The most memory that the last attempt had.", func(_ attempt.JobStatus, try attempt.Report) (float64, bool) {
		return float64(orZero(try.Usage).PeakBytes), try.Usage != nil
	}},
	{"last_cpu_seconds", "The processor time of the last attempt.", func(_ attempt.JobStatus, try attempt.Report) (float64, bool) {
		return float64(orZero(try.Usage).CPUMs) / 1000, try.Usage != nil
	}},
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
			heading("fencepost_run_"+g.name, g.help)
			for _, j := range jobs {
				if value, ok := g.value(j, orZero(j.LastTry)); ok {
					fmt.Fprintf(&out, "fencepost_run_%s{run=%q} %s\n", g.name, j.RunID, strconv.FormatFloat(value, 'f', -1, 64))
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

func timestamp(t time.Time) (seconds float64, ok bool) {
	return float64(t.UnixMilli()) / 1000, !t.IsZero()
}

func orZero[T any](p *T) T { return *cmp.Or(p, new(T)) }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
