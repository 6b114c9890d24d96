package reconcile

import (
	"context"
	"fmt"
	"slices"
	"syscall"

	"github.com/fencepost/fencepost/internal/attempt/cover"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// whileHeld reports an attempt whose fence is held. If that is only because its keeper waits for
// servers, the covers stop the work in those, which ends the wait.
func whileHeld(ctx context.Context, r report.Report, how Options) report.Report {
	tree, err := r.Setup().Marks.Survivors()
	if !proctree.OnlyDraining(tree) && (len(r.Connections) == 0 || !r.Records.TreeDrained()) {
		return nameHolders(r, tree, err)
	}
	if len(r.Records.Covers()) > 0 {
		if seen, inTheWay := sweepCovers(ctx, r, how, false); seen != verdict.OutsideGone {
			return inTheWay
		}
	}
	reason := "its processes are gone, but " + drain.StillAtWork(r.Connections)
	for _, c := range r.Connections {
		name := cover.Suggest(c)
		if name != "" && !slices.ContainsFunc(r.About.Covers, func(c journal.Cover) bool { return c.Name == name }) {
			reason += fmt.Sprintf(" (a job that is started with --cover %s has such work stopped)", name)
			break
		}
	}
	r.Draining = true
	return r.Held(nil, reason)
}

// dropConnections kills the keeper of an attempt if all that it still does is wait for servers.
func dropConnections(a journal.Attempt) (dropped bool) {
	r := report.Read(a)
	if r.State != verdict.Open || r.Setup() == nil || r.IsCopy() {
		return false
	}
	tree, _ := r.Setup().Marks.Survivors()
	if !proctree.OnlyDraining(tree) {
		return false
	}
	for _, keeper := range tree {
		_ = keeper.Signal(syscall.SIGKILL)
	}
	return true
}

// Outcome returns what a caller with these options gets for a report, at the end of its wait. A
// strict one does not go on past a connection that was given up on, whoever settled the attempt.
func (o Options) Outcome(ctx context.Context, r report.Report) (report.Report, error) {
	if o.Strict && r.Settled() && r.State != verdict.Abandoned && len(r.GivenUp) > 0 && !r.Accepted {
		r = r.Unresolved(fmt.Errorf("%s, and a strict recovery wants more than that", drain.GaveUp(r.GivenUp)))
	}
	return r.AfterWait(ctx)
}

// acceptGivenUp is Abandon for a success, which must stay one, or its job would be done again.
func acceptGivenUp(r report.Report) (report.Report, error) {
	accepted := *r.Records.Connections
	accepted.Accepted = true
	if err := r.Attempt.RecordConnections(accepted); err != nil {
		return r, fmt.Errorf("abandon %s: %w", r.Name(), err)
	}
	return report.Read(r.Attempt).WithErr()
}
