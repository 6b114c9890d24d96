// Package health says how each run is doing. [Survey] looks, changes nothing and probes no fence, and
// [Decide], a pure function, judges what was seen. None of it is a proof.
package health

import (
	"cmp"
	"fmt"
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

// The steps. Each is a verb of `fencepost attempt`, with or without a flag.
const (
	Nothing Step = iota
	List
	Logs
	Recover
	Wait
	Kill
	Abandon
	Purge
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
	since := cmp.Or(f.Success.EndedAt, f.First)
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
	late := !f.OverdueAt().IsZero() && now.After(f.OverdueAt())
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
		return Finding{Failed, "its last start was refused, because the volume of the store was full; make room, and start the job again", Purge}
	case refusal.Kind == journal.RefusedSetup:
		return Finding{Failed, refused, List}
	case refusal.Kind != "" && refusal.By == 0: // No attempt on record was in its way.
		return Finding{Health(refusal.Kind), refused, List}

	case try.State == verdict.Open && late:
		return Finding{Overdue, "a success is overdue, and its last try still runs; if that hangs, stop it", Kill}
	case try.State == verdict.Open:
		return Finding{Health: Running}
	case try.State == "" && f.Success.State == "":
		return Finding{Failed, "it has never run in this store; check the id, and what should start it", List}
	case try.State != "" && !try.Succeeded() && try.HasLog():
		return Finding{Failed, whyFailed(try), Logs}
	case try.State != "" && !try.Succeeded():
		return Finding{Failed, whyFailed(try), List}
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

func whyFailed(try report.Report) string {
	if try.State == verdict.Finished {
		return fmt.Sprintf("its last try exited with %d", *try.ExitCode)
	}
	if try.State == verdict.Aborted {
		return "its last try ended before its command started"
	}
	why := "its last try was " + string(try.State)
	if detail := cmp.Or(try.Reason, string(try.Cause)); detail != "" {
		why += ": " + detail
	}
	return why
}
