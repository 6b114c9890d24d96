package attempt

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// rowOf reports an entry. What only its own host knows, such as its workspace, is added there.
func (s *Store) rowOf(e head.Entry) Report {
	r := Report{RunID: e.RunID}
	if e.Damage != nil {
		return r.unresolved(e.Damage)
	} else if e.Epoch == 0 {
		return r
	}
	if a, setup := s.setupOf(e); setup != nil && (!e.Open() || s.owns(e)) {
		_, r = read(a)
	} else {
		r.Epoch, r.State = e.Epoch, StateOpen
		r.StartedAt, r.Command, r.Dir, r.Host, r.OnceKey = e.About.StartedAt, e.About.Command, e.About.Dir, e.About.Host, e.About.OnceKey
	}
	if e.Verdict != nil {
		return r.withVerdict(e.Verdict)
	} else if r.Settled() {
		return r.unsent()
	}
	return r
}

// unsent is for an attempt that is settled in the journal, and open for every other host.
func (r Report) unsent() Report {
	r.State, r.Proof, r.Reason = StateOpen, "", "its verdict is not known to have reached the other hosts"
	return r
}

func verdictOf(r Report) head.Verdict {
	v := head.Verdict{State: string(r.State), Proof: string(r.Proof), ExitCode: r.ExitCode, Cause: string(r.Cause), Reason: r.Reason, EndedAt: r.EndedAt}
	for _, p := range r.Stopped {
		v.Stopped = append(v.Stopped, journal.Leftover(p))
	}
	return v
}

func (r Report) withVerdict(v *head.Verdict) Report {
	r.State, r.Proof, r.ExitCode, r.Cause, r.Reason, r.EndedAt = State(v.State), Proof(v.Proof), v.ExitCode, Cause(v.Cause), v.Reason, v.EndedAt
	r.Stopped, r.cause = nil, nil
	for _, p := range v.Stopped {
		r.Stopped = append(r.Stopped, Process(p))
	}
	return r
}

// observeEntry is rowOf, with a look for the processes of this host's open attempt.
func (s *Store) observeEntry(e head.Entry) Report {
	r := s.rowOf(e)
	if r.State == StateOpen && r.Fence != nil {
		a, _ := s.setupOf(e)
		records, _ := read(a)
		r.Alive = isAlive(a, records)
	}
	return r
}

// entries returns the attempts of the runs that are named, or of all, in the order of List.
func (s *Store) entries(ctx context.Context, runIDs []string) (entries []head.Entry, err error) {
	runs := []journal.Run{{ID: ""}}
	if len(runIDs) > 0 {
		if runs, err = s.runs(runIDs); err != nil {
			return nil, err
		}
	}
	for _, run := range runs {
		found, err := s.heads.List(ctx, run.ID)
		if err != nil {
			return nil, err
		}
		entries = append(entries, found...)
	}
	rank := func(e head.Entry) int {
		if e.Earlier {
			return e.Epoch
		}
		return math.MaxInt // a head comes last, even if it is damaged and has no epoch
	}
	slices.SortFunc(entries, func(a, b head.Entry) int {
		return cmp.Or(cmp.Compare(a.RunID, b.RunID), cmp.Compare(rank(a), rank(b)))
	})
	return entries, nil
}

// listShared is List in a shared store.
func (s *Store) listShared(ctx context.Context, runIDs []string) ([]Report, error) {
	entries, err := s.entries(ctx, runIDs)
	if err != nil {
		return nil, err
	}
	reports := make([]Report, len(entries))
	for i, e := range entries {
		reports[i] = s.observeEntry(e)
	}
	return reports, nil
}

// runningShared is Running in a shared store.
func (s *Store) runningShared(ctx context.Context) ([]Report, error) {
	heads, err := s.heads.Heads(ctx)
	if err != nil {
		return nil, err
	}
	reports := []Report{}
	for _, e := range heads {
		if !e.Open() {
			continue
		}
		if r := s.observeEntry(e); r.State == StateOpen && (r.Alive == nil || *r.Alive) {
			reports = append(reports, r)
		}
	}
	return reports, nil
}

// unsettledRuns returns, sorted, the runs whose head or whose last local attempt is not settled.
func (s *Store) unsettledRuns(ctx context.Context) ([]journal.Run, error) {
	runs, err := s.runs(nil)
	if err != nil {
		return nil, err
	}
	runs = slices.DeleteFunc(runs, isSettled)
	if s.heads == nil {
		return runs, nil
	}
	heads, err := s.heads.Heads(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range heads {
		if run, err := s.run(e.RunID); err == nil && e.Verdict == nil {
			runs = append(runs, run)
		}
	}
	slices.SortFunc(runs, func(a, b journal.Run) int { return cmp.Compare(a.ID, b.ID) })
	return slices.Compact(runs), nil
}

// sharedAttemptOf is attemptOf in a shared store.
func (s *Store) sharedAttemptOf(ctx context.Context, runID string, epoch int) (journal.Attempt, error) {
	entries, err := s.entries(ctx, []string{runID})
	if err != nil {
		return journal.Attempt{}, err
	}
	i := slices.IndexFunc(entries, func(e head.Entry) bool { return epoch == 0 && !e.Earlier || epoch != 0 && e.Epoch == epoch })
	switch {
	case i < 0 && epoch == 0:
		return journal.Attempt{}, noLog(fmt.Sprintf("run %s has no attempt in %s", runID, s.where()))
	case i < 0:
		return journal.Attempt{}, noLog(fmt.Sprintf("run %s has no epoch %d in %s", runID, epoch, s.where()))
	}
	e := entries[i]
	a, setup := s.setupOf(e)
	switch {
	case e.Damage != nil:
		return a, e.Damage
	case setup != nil:
		return a, nil
	case !e.About.Log:
		return a, noLog(fmt.Sprintf("run %s epoch %d kept no log", runID, e.Epoch))
	}
	return a, noLog(fmt.Sprintf("the log of run %s epoch %d is on host %s, and not in %s", runID, e.Epoch, e.About.Host, s.dir))
}

// spareHead returns the epochs that may leave the journal. The head's may not: while it is open
// only these records can settle it, and afterwards they have the run's last log. Nor may
// later ones, which a restore may have made the shared store forget.
func (c *collector) spareHead(ctx context.Context, run journal.Run, doomed []int, forget bool) ([]int, error) {
	if c.heads == nil || len(doomed) == 0 {
		return doomed, nil
	}
	e, err := c.heads.Read(ctx, run.ID)
	if err = cmp.Or(err, e.Damage); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(doomed, func(epoch int) bool { return epoch == e.Epoch && e.Open() || epoch >= e.Epoch && !forget }), nil
}

// collectShared removes the old entries, of any host, after the journal has been collected.
// A head stays, since the next epoch follows it, unless its id was generated and is never used again.
func (c *collector) collectShared(ctx context.Context, entries []head.Entry) error {
	for len(entries) > 0 {
		run, n := c.journal.Run(entries[0].RunID), 1
		for n < len(entries) && entries[n].RunID == run.ID {
			n++
		}
		if err := c.collectEntries(ctx, run, entries[:n]); err != nil {
			return fmt.Errorf("collect run %s: %w", run.ID, err)
		}
		entries = entries[n:]
	}
	return nil
}

// collectEntries is collectShared for one run.
func (c *collector) collectEntries(ctx context.Context, run journal.Run, entries []head.Entry) error {
	var attempts []Report
	var doomed []int
	byEpoch := map[int]head.Entry{}
	forget := isFresh(run.ID) && entries[len(entries)-1].Epoch == 1
	listed := func(epoch int) bool { return slices.Contains(c.Removed, GCEntry{RunID: run.ID, Epoch: epoch}) }
	for _, e := range entries {
		r := c.rowOf(e)
		attempts = append(attempts, r)
		switch {
		case e.Damage != nil:
			c.Kept = append(c.Kept, GCEntry{RunID: run.ID, Epoch: e.Epoch, Reason: e.Damage.Error()})
		case e.Verdict == nil || e.Verdict.At.After(c.cutoff) || !e.Earlier && !forget:
		case r.Workspace != nil && r.Workspace.State == WorkspaceQuarantined && !listed(e.Epoch):
			// List is how an operator finds that workspace.
		default:
			doomed, byEpoch[e.Epoch] = append(doomed, e.Epoch), e
		}
	}
	remove := func(epochs []int) error {
		for _, epoch := range epochs {
			if !c.dryRun {
				if err := c.heads.Remove(ctx, byEpoch[epoch]); err != nil {
					return err
				}
			}
			if !listed(epoch) {
				c.Removed = append(c.Removed, GCEntry{RunID: run.ID, Epoch: epoch})
			}
		}
		return nil
	}
	if c.dryRun || forget {
		return remove(doomed)
	}
	return c.removeRemembering(ctx, run, c.memory(run), attempts, doomed, remove)
}
