// Package health says how each run is doing. [Survey] looks, changes nothing and probes no fence, and
// [Decide], a pure function, judges what was seen. None of it is a proof.
package health

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/drain"
)

// A Health is one of the constants below. Package attempt documents them.
type Health string

// The healths.
const (
	Unresolved Health = "unresolved"
	Held       Health = "held"
	Failed     Health = "failed"
	Overdue    Health = "overdue"
	Running    Health = "running"
	OK         Health = "ok"
)

// WorstFirst has every health.
var WorstFirst = []Health{Unresolved, Held, Failed, Overdue, Running, OK}

// A Step is what an operator should do next.
type Step int

// The steps. Each but MakeRoom is a verb of `fencepost attempt`, with or without a flag.
const (
	Nothing Step = iota
	List
	Logs
	Recover
	Wait
	Kill
	Abandon
	Purge
	MakeRoom
)

// Facts are what was seen of one run.
type Facts struct {
	// Try is the last attempt that was no chore, and Success the last that succeeded. Each has no State if there is none.
	Try, Success report.Report
	// Attended says that Try is open, and that its wrapper is at work, or its host renews it.
	Attended bool
	// Elsewhere says that Try is another host's.
	Elsewhere bool
	Starts    journal.Starts
	// LogTail has the last lines that Try has logged, unless it has succeeded.
	LogTail []string
	// Full says that the store's volume is full now, and InUse that a process has a [journal.Use] of the run.
	Full, InUse bool
	// First is the earliest start on record, and Every how often a success is due, or 0.
	First time.Time
	Every time.Duration
}

// A Finding is the judgement on a run. Reason and Next are empty if it needs no attention.
type Finding struct {
	Health Health
	Reason string
	Next   Step
}

// OverdueAt is zero for a run that is never due.
func (f Facts) OverdueAt() time.Time {
	return f.lateAfter(cmp.Or(f.Success.EndedAt, f.First))
}

func isPast(t, now time.Time) bool { return !t.IsZero() && now.After(t) }

func (f Facts) lateAfter(since time.Time) time.Time {
	if f.Every <= 0 || since.IsZero() {
		return time.Time{}
	}
	return since.Add(f.Every).Add(f.Every / 10)
}

// Refused counts the starts that were refused since the last success.
func (f Facts) Refused() int {
	if f.Starts.Success == f.Success.Epoch && f.Starts.Refused > 0 {
		return f.Starts.Refused
	} else if f.Refusal().Kind != "" {
		return 1
	}
	return 0
}

// Refusal has no Kind unless the run's latest start was refused, and nothing has succeeded since.
func (f Facts) Refusal() journal.Refusal {
	if s := f.Starts; s.Last.After >= f.Try.Epoch && (s.Refused == 0 || s.Success >= f.Success.Epoch) {
		return s.Last
	}
	return journal.Refusal{}
}

// Decide judges a run. The first case that applies counts.
func Decide(f Facts, now time.Time) Finding {
	const unsure = "; make sure that nothing of it runs"
	try, refusal := f.Try, f.Refusal()
	late := isPast(f.OverdueAt(), now)
	// blocked says that a start has tried to settle this very try, in vain.
	blocked := refusal.Kind == journal.RefusedUnresolved && refusal.By == try.Epoch
	refused := "its last start was refused: " + cmp.Or(refusal.Reason, string(refusal.Kind))
	switch {
	case try.State == verdict.Unresolved:
		return Finding{Unresolved, try.Reason + unsure, Abandon}
	case try.State == verdict.Open && !f.Attended && blocked && !try.IsAlive():
		return Finding{Unresolved, refused, Recover}
	case try.State == verdict.Open && (!f.Attended || len(try.Connections) > 0):
		return decideStranded(f, late)
	case (try.About.Strict || blocked) && len(try.GivenUp) > 0 && !try.Accepted && try.Settled() && try.State != verdict.Abandoned:
		return Finding{Unresolved, drain.GaveUp(try.GivenUp) + unsure, Abandon}

	case refusal.Kind == journal.RefusedFull:
		return f.failed("its last start was refused, because the volume of the store was full", refusal.At, now)
	case refusal.Kind == journal.RefusedSetup:
		return f.failed(refused, refusal.At, now)
	case refusal.Kind != "" && refusal.By == 0: // No attempt on record was in its way.
		return Finding{Health(refusal.Kind), refused, List}

	case try.State == verdict.Open && late:
		return Finding{Overdue, "a success is overdue, and its last try still runs; if that hangs, stop it", Kill}
	case try.State == verdict.Open:
		return Finding{Health: Running}
	case try.State == "" && f.Success.State == "":
		return Finding{Failed, "it has never run in this store; check the id, and what should start it", List}
	case try.State != "" && !try.Succeeded():
		return f.failed(whyFailed(try), try.EndedAt, now)
	case late:
		return Finding{Overdue, "a success is overdue, and nothing has been tried since the last; check what should start it", List}
	}
	return Finding{Health: OK}
}

// decideStranded judges an open try that nobody is known to see to its end.
func decideStranded(f Facts, late bool) Finding {
	try, exit := f.Try, f.Try.Records.Exit
	switch {
	case f.Elsewhere:
		return Finding{Held, fmt.Sprintf("its last try is open on host %s, which is not seen to renew it (see --expire); look there", try.About.Host), Recover}
	case try.IsAlive() && len(try.Connections) > 0:
		return Finding{Held, "its last try was stopped, and waits for the server at " + try.Connections[0].Peer, Wait}
	case try.IsAlive() && late:
		return Finding{Held, "its wrapper is gone, its command still runs, and a success is overdue; if it hangs, stop it", Kill}
	case try.IsAlive():
		return Finding{Held, "its wrapper is gone, and its command still runs; wait for that, or add --kill to stop it", Wait}
	case len(try.About.Covers) > 0:
		return Finding{Unresolved, "its last try has no verdict, and its work in " + try.About.Covers[0].Server + " may go on", Recover}
	case try.Alive == nil && try.Setup() != nil:
		return Finding{Unresolved, "its wrapper is gone, and its processes cannot be seen from here", Recover}
	case exit != nil && exit.Status != nil && *exit.Status == 0:
		return Finding{Unresolved, "its command exited with 0, but its wrapper is gone and has left no verdict", Recover}
	}
	return Finding{Failed, "its wrapper is gone and has left no verdict, and no process of it is seen", Recover}
}

// failed judges a run whose last start or try has failed, at the given time. It adds to the reason
// whether a success is overdue too, and what to do.
func (f Facts) failed(why string, at, now time.Time) Finding {
	if isPast(f.lateAfter(at), now) {
		why += "; a success is overdue, and nothing has started it since, so check what should"
	} else if isPast(f.OverdueAt(), now) {
		why += "; a success is overdue"
	}
	left := f.Try.Workspace != nil && f.Try.Workspace.State == report.WorkspaceQuarantined && !f.Try.Succeeded()
	said := strings.ToLower(f.Try.Reason + strings.Join(f.LogTail, " "))
	look := List
	if len(f.LogTail) > 0 {
		look = Logs
	}
	switch {
	case f.Full && (left || len(f.LogTail) > 0):
		return Finding{Failed, why + "; the store has no room now: make some, and start the job again", Purge}
	case f.Full:
		return Finding{Failed, why + "; the store has no room now: make some, and start the job again", MakeRoom}
	case f.InUse:
		return Finding{Failed, why + "; its wrapper may be pausing before a retry, since the run is in use", look}
	case strings.Contains(said, "no space left on device"):
		return Finding{Failed, why + "; give it more room than that try had, and start it again", MakeRoom}
	}
	return Finding{Failed, why + "; start it again when that is mended", look}
}

var causes = map[verdict.Cause]string{
	verdict.CauseTimeout: "was stopped at its timeout: it needs more time, or hung, as on a lock in a server",
	verdict.CauseSignal:  "died of a signal, or was told to end",
	verdict.CauseKilled:  "was stopped with --kill",
	verdict.CauseIO:      "was stopped, because its log or output could not be written",
	verdict.CauseCrash:   "was cut short, and its keeper with it, as by kill -9",
	verdict.CauseReboot:  "was cut short by a restart of the machine",
}

func whyFailed(try report.Report) string {
	switch try.State {
	case verdict.Finished:
		return fmt.Sprintf("its last try exited with %d", *try.ExitCode)
	case verdict.Aborted:
		return "its last try ended before its command started"
	}
	why, known := causes[try.Cause]
	detail := try.Reason
	if !known || try.State != verdict.Interrupted {
		why, detail = "was "+string(try.State), cmp.Or(detail, string(try.Cause))
	}
	return strings.TrimSuffix("its last try "+why+": "+detail, ": ")
}
