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

// A sample is one line of a gauge. It is printed only if its value is known.
type sample struct {
	gauge, help string
	// label follows the label of the run.
	label string
	value float64
	known bool
}

// samplesOf names every gauge, in order. Only a run that `jobs` shows is a job, and has values for the later ones.
func samplesOf(j attempt.JobStatus, isJob bool) (samples []sample) {
	add := func(gauge, help string, value float64, known bool) {
		samples = append(samples, sample{gauge, help, "", value, known})
	}
	try, succeededAt := orZero(j.LastTry), orZero(j.LastSuccess).EndedAt
	// Without a value, an alert on the age of the last success would stay silent for a job that has never worked.
	add("last_success_timestamp_seconds", "When the run last succeeded, or 0 if no success is on record.", unixSeconds(succeededAt), j.LastSuccess == nil || !succeededAt.IsZero())
	add("last_duration_seconds", "How long the last attempt with a known end took.", float64(orZero(j.LastDurationMs))/1000, j.LastDurationMs != nil)
	add("last_start_timestamp_seconds", "When the last attempt started.", unixSeconds(try.StartedAt), !try.StartedAt.IsZero())
	// An alert must not miss a command that exited with 0 at its timeout, or whose output was refused.
	exitCode := max(float64(orZero(try.ExitCode)), oneIf(try.Settled() && !try.Succeeded()))
	add("last_exit_code", "The exit status of the last attempt, with 1 for a 0 that was no success.", exitCode, try.ExitCode != nil)
	add("epoch", "The number of the last attempt.", float64(try.Epoch), try.Epoch > 0)
	add("alive", "Whether a process of the last attempt was seen.", oneIf(orZero(try.Alive)), try.Alive != nil || try.Settled())
	for _, state := range listedStates {
		samples = append(samples, sample{"state", "1 for the state of the last attempt, and 0 for each other.", `,state="` + string(state) + `"`, oneIf(try.State == state), j.LastTry != nil})
	}

	add("healthy", "Whether the run is ok or running.", oneIf(!j.Health.NeedsAttention()), isJob)
	add("refused_starts", "How many starts were refused since the last success.", float64(j.RefusedStarts), isJob)
	add("overdue_timestamp_seconds", "When the run is overdue without another success.", unixSeconds(j.OverdueAt), isJob && !j.OverdueAt.IsZero())
	add("disk_bytes", "The room that the run's records, logs and workspaces take.", float64(j.DiskBytes), isJob)
	add("last_peak_bytes", "The most memory that the last attempt had.", float64(orZero(try.Usage).PeakBytes), isJob && try.Usage != nil)
	add("last_cpu_seconds", "The processor time of the last attempt.", float64(orZero(try.Usage).CPUMs)/1000, isJob && try.Usage != nil)
	for _, each := range health.WorstFirst {
		samples = append(samples, sample{"health", "1 for the run's health, and 0 for each other.", `,health="` + string(each) + `"`, oneIf(j.Health == attempt.Health(each)), isJob})
	}
	return samples
}

// listedStates are those that `attempt list` can show.
var listedStates = []attempt.State{
	attempt.StateOpen, attempt.StateFinished, attempt.StateInterrupted, attempt.StateAborted, attempt.StateAbandoned, attempt.StateUnresolved,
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
	all, isJob := slices.Concat(jobs, others), map[string]bool{}
	slices.SortFunc(all, func(a, b attempt.JobStatus) int { return strings.Compare(a.RunID, b.RunID) })
	for _, j := range jobs {
		isJob[j.RunID] = true
	}
	lines := map[string][]byte{}
	for _, j := range all {
		if j.Err != nil {
			return j.Err
		}
		for _, s := range samplesOf(j, isJob[j.RunID]) {
			if s.known {
				lines[s.gauge] = fmt.Appendf(lines[s.gauge], "fencepost_run_%s{run=%q%s} %s\n", s.gauge, j.RunID, s.label, strconv.FormatFloat(s.value, 'f', -1, 64))
			}
		}
	}
	var out strings.Builder
	for _, s := range slices.CompactFunc(samplesOf(attempt.JobStatus{}, false), func(a, b sample) bool { return a.gauge == b.gauge }) {
		fmt.Fprintf(&out, "# HELP fencepost_run_%s %s\n# TYPE fencepost_run_%[1]s gauge\n%[3]s", s.gauge, s.help, lines[s.gauge])
	}
	a.print(out.String())
	return nil
}

// unixSeconds is 0 for the zero time.
func unixSeconds(t time.Time) float64 { return float64(max(t.UnixMilli(), 0)) / 1000 }

func orZero[T any](p *T) T { return *cmp.Or(p, new(T)) }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
