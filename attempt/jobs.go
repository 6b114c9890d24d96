package attempt

import (
	"context"
	"path/filepath"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/health"
)

// A Health says how a run is doing.
type Health string

// The healths, from the worst to the best.
const (
	// HealthUnresolved means that the last try has no verdict, and may have succeeded or left work behind,
	// or that records cannot be read.
	HealthUnresolved = Health(health.Unresolved)
	// HealthHeld means that the last try keeps the next from starting, and is not known to be in good
	// order: its wrapper is gone, it waits for a server, or it is another host's and not seen to be renewed.
	HealthHeld = Health(health.Held)
	// HealthFailed means that the last try did not succeed, that the last start was refused for a full
	// volume or in its set-up, or that the run has never run.
	HealthFailed = Health(health.Failed)
	// HealthOverdue means that Options.Every and a tenth more have passed since the last success, or
	// without one since the first start. A try may be running.
	HealthOverdue = Health(health.Overdue)
	// HealthRunning means that a try is under way.
	HealthRunning = Health(health.Running)
	// HealthOK means that the last try has succeeded.
	HealthOK = Health(health.OK)
)

// NeedsAttention reports whether h is neither [HealthOK] nor [HealthRunning].
func (h Health) NeedsAttention() bool { return h != HealthOK && h != HealthRunning }

// A JobStatus is how one run stands. Its JSON is that of a row of `fencepost jobs --json`.
type JobStatus struct {
	RunID  string `json:"runId"`
	Health Health `json:"health"`
	// Reason says why the run needs attention, and Next has the words of the command to run then. The
	// library leaves out fencepost's --store.
	Reason string   `json:"reason,omitempty"`
	Next   []string `json:"next,omitempty"`
	// LogTail has the last lines that a try which needs attention has logged on this host, with passwords
	// masked. They may have control characters.
	LogTail []string `json:"logTail,omitempty"`

	// LastTry and LastSuccess are nil if there is none. See [Store.LastSuccess].
	LastTry     *Report `json:"lastTry,omitempty"`
	LastSuccess *Report `json:"lastSuccess,omitempty"`
	// LastDurationMs is that of the last try with a known end, or nil.
	LastDurationMs *int64 `json:"lastDurationMs,omitempty"`
	// EveryMs is the run's Options.Every. Without that, it and OverdueAt are zero.
	EveryMs   int64     `json:"everyMs,omitempty"`
	OverdueAt time.Time `json:"overdueAt,omitzero"`
	// RefusedStarts counts the starts since the last success that began no attempt.
	RefusedStarts int `json:"refusedStarts"`
	// RevertedAt is when [Store.Revert] last began its work. It is zero if a try has succeeded since.
	RevertedAt time.Time `json:"revertedAt,omitzero"`
	// DiskBytes is about the room that the run's records, logs and workspaces take on this host. Of
	// more than 128 attempts, only a sample of the logs is measured.
	DiskBytes int64 `json:"diskBytes"`

	// Err says why the run cannot be read. It is then unresolved, and the other fields are incomplete.
	Err error `json:"-"`
}

// Jobs reports how the runs that are named are doing, or all whose ids were not generated. The worst come
// first, and equals by id. A run that is named and has never run has failed. Like [Store.List], Jobs
// changes nothing, touches no fence and proves nothing.
func (s *Store) Jobs(ctx context.Context, runIDs ...string) ([]JobStatus, error) {
	l, err := s.use(ctx)
	if err != nil {
		return nil, err
	}
	runs, err := health.Survey(ctx, l, runIDs)
	if err != nil {
		return nil, err
	}
	jobs := make([]JobStatus, len(runs))
	for i, r := range runs {
		j := JobStatus{
			RunID: r.ID, Health: Health(r.Health), Reason: r.Reason, Next: nextCommand(r, l.Journal().Store()), LogTail: r.LogTail, Err: r.Err,
			EveryMs: r.Every.Milliseconds(), OverdueAt: r.OverdueAt(), RefusedStarts: r.Refused(), RevertedAt: r.RevertedAt, DiskBytes: r.DiskBytes,
		}
		if r.Try.State != "" {
			j.LastTry = new(export(r.Try))
		}
		if r.Success.State != "" {
			j.LastSuccess = new(export(r.Success))
		}
		if r.Took != nil {
			j.LastDurationMs = new(r.Took.Milliseconds())
		}
		jobs[i] = j
	}
	return jobs, nil
}

func nextCommand(r health.Run, store string) []string {
	verb := func(words ...string) []string { return append([]string{"fencepost", "attempt"}, words...) }
	recovery := verb("recover", r.ID)
	for _, c := range r.Try.About.Covers {
		if _, err := cover.Parse(c.Name); err == nil { // The recovery names one that only a program has.
			recovery = append(recovery, "--cover", c.Name)
		}
	}
	switch r.Next {
	case health.List:
		return verb("list", r.ID, "--last", "5")
	case health.Logs:
		return verb("logs", r.ID, "--epoch", strconv.Itoa(r.Try.Epoch))
	case health.Recover:
		return recovery
	case health.Wait:
		return append(recovery, "--wait", "1h")
	case health.Kill:
		return append(recovery, "--kill")
	case health.Abandon:
		return verb("abandon", r.ID, "--why", "nothing of it runs")
	case health.Purge:
		return verb("gc", "--purge")
	case health.MakeRoom:
		if p := r.Try.Publication; p != nil {
			return []string{"df", "-h", store, filepath.Dir(p.Path)}
		}
		return []string{"df", "-h", store}
	default:
		return nil
	}
}
