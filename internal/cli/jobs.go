package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/storedir"
)

func (a *app) jobs() *cobra.Command {
	var check, metrics bool
	cmd := &cobra.Command{
		Use: "jobs [ID...] [flags]", Short: "Show how each job is doing, and what to do next", GroupID: groupAttempts,
		Long: `Print a line for each named run, or for all whose ids were not generated, the
worst first. One that needs attention is followed by the reason, the end of its
log and the command to run next. Nothing is changed, and no fence is probed.

  unresolved  the last try has no verdict, and may have succeeded or left work
              behind; or records cannot be read
  held        the last try is in the way: its wrapper is gone, it waits for a
              server, or it is open on another host and not seen to be renewed
  failed      the last try did not succeed, the last start was refused for a
              full volume or in its set-up, or the run has never run
  overdue     --every and a tenth more have passed since the last success, or
              without one since the first start; a try may be running
  running     a try is under way
  ok          the last try has succeeded

--check exits with 3 unless there is a job, and every job is ok or running. It
does so too if the store is missing or cannot be read.

--json prints an array of objects with these keys. What is not known is left
out.

  runId, health, reason, logTail, lastDurationMs, everyMs, overdueAt
  next                  the words of the command to run next
  lastTry, lastSuccess  as in "attempt list --json"
  refusedStarts         since the last success
  revertedAt            if it was reverted since the last success
  diskBytes             its records, logs and workspaces on this host

--metrics prints these gauges, with the prefix fencepost_run_ and the label
"run". If a run cannot be read at all, it prints nothing and fails.

  healthy                         1 if it is ok or running, else 0
  health                          1 where the label "health" is the run's
  last_success_timestamp_seconds  0 if there was none; it outlasts gc
  last_duration_seconds           of the last attempt with a known end
  last_exit_code                  1 in place of a 0 that was no success
  state                           1 where the label "state" is the last
                                  attempt's, else 0
  last_start_timestamp_seconds, epoch, alive, last_peak_bytes,
  last_cpu_seconds, overdue_timestamp_seconds, refused_starts, disk_bytes`,
		Example: `  fencepost jobs
  fencepost jobs backup migrate --check`,
		Args: func(*cobra.Command, []string) error {
			if metrics && a.json {
				return errors.New("give --metrics or --json, not both")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit with 3 unless every job is ok or running")
	cmd.Flags().BoolVar(&metrics, "metrics", false, "print the same facts for Prometheus")
	return a.verb(cmd, func(ids []string) error {
		jobs, err := a.printJobs(ids, metrics)
		switch {
		case !check || errors.Is(err, attempt.ErrInvalidInput) && a.chosen.Dir != "":
			return err
		case err != nil:
			return wrapped{err, exitHeld}
		case len(jobs) == 0:
			a.Warn(fmt.Sprintf("the check fails, because no job has run in %s", cmp.Or(a.url, a.chosen.Dir)))
			return exitStatus(exitHeld)
		case slices.ContainsFunc(jobs, func(j attempt.JobStatus) bool { return j.Health.NeedsAttention() }):
			return exitStatus(exitHeld)
		}
		return nil
	})
}

func (a *app) printJobs(ids []string, metrics bool) ([]attempt.JobStatus, error) {
	store, err := a.attempts(a.storeToRead())
	if err != nil {
		return nil, err
	}
	jobs, err := store.Jobs(context.Background(), ids...)
	if err != nil {
		return nil, err
	} else if metrics {
		return jobs, a.printMetrics(jobs, nil)
	}
	// The variable may have been set for this command alone.
	needsStore := a.url != "" || a.cwd != "" || a.chosen.Rule == storedir.ByFlag || a.chosen.Rule == storedir.ByVariable
	for i, j := range jobs {
		if needsStore && j.Next != nil && j.Next[0] == "fencepost" {
			jobs[i].Next = append(j.Next, "--store", cmp.Or(a.url, a.chosen.Dir))
		}
	}
	columns := 0
	if f, ok := a.stdout.(*os.File); ok {
		columns, _, _ = term.GetSize(int(f.Fd()))
	}
	a.result(jobs, jobsTable(jobs, time.Now(), columns))
	if len(jobs) == 0 {
		a.foundNothing()
	}
	return jobs, nil
}
