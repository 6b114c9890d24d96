package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/termtext"
)

func (a *app) attemptList() *cobra.Command {
	var metrics bool
	var filter attempt.Filter
	var since time.Duration
	cmd := &cobra.Command{
		Use: "list [ID...] [flags]", Short: "Show the stored attempts",
		Long: `Show what is on record, and whether an open attempt has a process left. No fence
is probed or closed, so none of this is a proof.

With --json, list and recover print an array of objects with these keys. What is
not known is left out.

  runId, epoch, state, exitCode, proof, cause, fence, onceKey, dir, host
  startedAt, endedAt  RFC 3339, in UTC; with no exit on record, endedAt is
                      the time of the proof
  command             with passwords masked, and cut at 4 KiB
  workspace           {state, path, reason}; the state is present, removed,
                      absent, quarantined or retained
  publication         {path, published, previous}
  processes, stopped  [{pid, command}]: those found alive, and the leftovers
                      and covered work that were stopped
  connections         [{peer, command}]: the servers of a stopped command that
                      have not hung up
  givenUp             [{peer, command, why}]: those that were not seen to end
  covers              the names that --cover gave
  reason              why it is held, unresolved, abandoned or unpublished,
                      or failed for its leftovers or its log
  log                 the log's path
  usage               {cpuMs, peakBytes}, of all its processes
  alive               from list: whether a process of an open attempt was seen

The table says "failed" for an attempt that finished with another status than 0.

--metrics prints what "fencepost jobs --metrics" does. It adds the runs with
generated ids, for which it has only the gauges of the last attempt.`,
		Example: `  fencepost attempt list build --json
  fencepost attempt list --failed --since 7d
  fencepost attempt list --metrics`,
		Args: func(cmd *cobra.Command, _ []string) error {
			if metrics && a.json {
				return errors.New("give --metrics or --json, not both")
			} else if metrics && (filter.Failed || filter.Last > 0 || cmd.Flags().Changed("since")) {
				return errors.New("--metrics takes none of --last, --since and --failed")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&metrics, "metrics", false, "print each run's state, last success and last duration for Prometheus")
	cmd.Flags().Var(positive{&filter.Last, "N"}, "last", "show only the newest N of each run")
	durationFlag(cmd, &since, "since", 0, "leave out what ended longer ago than this")
	cmd.Flags().BoolVar(&filter.Failed, "failed", false, "show only the tries that did not succeed")
	return a.verb(cmd, func(ids []string) error {
		store, err := a.attempts(a.storeToRead())
		if err != nil {
			return err
		}
		if metrics {
			return a.printListMetrics(store, ids)
		} else if cmd.Flags().Changed("since") {
			filter.Since = time.Now().Add(-since)
		}
		reports, err := store.ListWhere(context.Background(), filter, ids...)
		if err == nil {
			a.reportAttempts(reports, a.attemptTable(reports, true, "no attempts"))
		}
		return err
	})
}

func (a *app) reportAttempts(reports []attempt.Report, text string) {
	a.result(reports, text)
	if len(reports) == 0 {
		a.foundNothing()
	}
}

// attemptTable has a column for the host in a store that has several, and with history, columns for when and why.
// The note comes last, since it may have spaces.
func (a *app) attemptTable(reports []attempt.Report, history bool, none string) string {
	if len(reports) == 0 {
		return none
	}
	join := func(first, when []string, host, note string) []string {
		if history {
			first = append(first, when...)
		}
		if a.url != "" {
			first = append(first, host)
		}
		return append(first, note)
	}
	var rows [][]string
	for _, r := range reports {
		first, note := reportRow(r)
		rows = append(rows, join(first, []string{localTime(r.StartedAt), timeTaken(r), string(r.Cause)}, r.Host, note))
	}
	return table(join([]string{"RUN", "EPOCH", "STATE", "EXIT", "PROOF", "WORKSPACE"}, []string{"STARTED", "TOOK", "CAUSE"}, "HOST", "NOTE"), rows)
}

func reportRow(r attempt.Report) (cells []string, note string) {
	var exit, workspace string
	note = r.Reason
	if r.ExitCode != nil {
		exit = strconv.Itoa(*r.ExitCode)
	}
	if r.Workspace != nil {
		workspace = string(r.Workspace.State)
		if note == "" && r.Workspace.State == attempt.WorkspaceQuarantined {
			note = r.Workspace.Path
		}
	}
	switch {
	case note != "":
	case orZero(r.Alive) && len(r.Connections) > 0:
		note = "waits for the server at " + r.Connections[0].Peer
	case orZero(r.Alive):
		note = "running"
	case r.Alive != nil:
		note = "no process is left; `attempt recover" + coverFlags(r) + "` gives the verdict"
	case len(r.GivenUp) > 0 && r.GivenUp[0].Peer != "":
		note = "gave up on the server at " + r.GivenUp[0].Peer
	case len(r.Stopped) > 0:
		note = "stopped " + describeStopped(r)
	case r.Publication != nil && r.Publication.Published:
		note = "published to " + r.Publication.Path
	}
	state := string(r.State)
	if r.State == attempt.StateFinished && !r.Succeeded() {
		state = "failed"
	}
	return []string{r.RunID, strconv.Itoa(r.Epoch), state, exit, string(r.Proof), workspace}, note
}

// durationOf is not ok for an attempt that crashed, whose end is only when that was found out.
func durationOf(r attempt.Report) (_ time.Duration, ok bool) {
	known := !r.EndedAt.IsZero() && r.Cause != attempt.CauseCrash && r.Cause != attempt.CauseReboot
	return max(r.EndedAt.Sub(r.StartedAt), 0), known
}

func timeTaken(r attempt.Report) string {
	d, ok := durationOf(r)
	if !ok {
		return ""
	} else if d < 10*time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.RFC3339)
}

// mentionRunning adds the running attempts to the text of status, and returns their number.
// That verb is about leases, so a journal that cannot be read is left for `attempt list` to report.
func (a *app) mentionRunning(dir string) int {
	store, err := a.attempts(dir, nil)
	if err != nil {
		return 0
	}
	running, _ := store.Running(context.Background())
	for _, r := range running {
		since := ""
		if !r.StartedAt.IsZero() {
			since = ", since " + localTime(r.StartedAt)
		}
		state, host := "running", ""
		if a.url != "" {
			host = " on host " + termtext.Escape(r.Host)
		}
		if r.Alive == nil {
			state = "open"
		}
		a.print(fmt.Sprintf("%s attempt: %s%s%s\n", state, attemptName(r), host, since))
	}
	return len(running)
}
