// Package multihost is the ledger of a store that several hosts share.
//
// There a run's head decides which attempt is its last, and a host's journal holds only the
// attempts that this host has prepared. Only that host can prove one of them to be over, and it
// then sends the verdict to the head. A controller so takes two more steps:
//
//	... → hold → take the head → provision → ... → record the proof → send the verdict
package multihost

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/renewloop"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

const (
	leastExpire, mostExpire = renewloop.LeastRemoteTTL, 30 * 24 * time.Hour
	// partingWait is the time for tidying up after a call to the store has failed.
	partingWait = 2 * time.Second
)

// A Ledger implements [ledger.Ledger].
type Ledger struct {
	heads   head.Store
	journal journal.Journal
	// dirs lists this host's directories for the same etcd prefix, one for each store id that the
	// host has seen there. All but the journal's are another cluster's, or this one's from before a
	// restore took its id away. No attempt is started in those, but one may still be running there.
	dirs func() ([]string, error)
}

// New returns the ledger that heads keeps. dirs may be nil.
func New(heads head.Store, j journal.Journal, dirs func() ([]string, error)) *Ledger {
	return &Ledger{heads, j, dirs}
}

// Journal implements [ledger.Ledger].
func (l *Ledger) Journal() journal.Journal { return l.journal }

func (l *Ledger) String() string { return l.heads.String() }

// Supports implements [ledger.Ledger].
func (*Ledger) Supports(expire time.Duration, publishes bool) error {
	switch {
	case expire != 0 && (expire < leastExpire || expire > mostExpire):
		return fmt.Errorf("%w: an attempt's time to expire is %v, and must be from 3 seconds to 30 days", report.ErrInvalidInput, expire)
	case publishes:
		return fmt.Errorf("%w on etcd: a host that recovers late could publish an attempt's output over that of a later one", errors.ErrUnsupported)
	case bootclock.System().Boot == "":
		return fmt.Errorf("%w on etcd: this system has no boot id, by which a host knows its own attempts", errors.ErrUnsupported)
	}
	return nil
}

// Memory implements [ledger.History].
func (l *Ledger) Memory(run journal.Run) journal.Memory { return l.heads.Memory(run.ID) }

// Histories implements [ledger.History].
func (l *Ledger) Histories(ctx context.Context, runIDs []string) (histories []iter.Seq[report.Report], err error) {
	runs, err := l.entries(ctx, runIDs)
	for _, entries := range runs {
		histories = append(histories, func(yield func(report.Report) bool) {
			for _, e := range slices.Backward(entries) {
				if !yield(l.reportOf(e)) {
					return
				}
			}
		})
	}
	return histories, err
}

// Running implements [ledger.History]. It includes attempts whose processes cannot be seen from here.
func (l *Ledger) Running(ctx context.Context) (running []report.Report, err error) {
	heads, err := l.heads.Heads(ctx)
	for _, e := range heads {
		if !e.Open() {
			continue
		}
		if r := l.reportOf(e).WithAlive(); r.Alive == nil || *r.Alive {
			running = append(running, r)
		}
	}
	return running, err
}

// At implements [ledger.History]. It reads the head before the earlier attempts, so that it cannot
// miss an attempt that moves from the one to the other meanwhile.
func (l *Ledger) At(ctx context.Context, run journal.Run, epoch int) (report.Report, error) {
	e, err := l.heads.Read(ctx, run.ID)
	if err == nil && epoch != 0 && e.Epoch != epoch {
		e, err = l.heads.Earlier(ctx, run.ID, epoch)
	}
	return l.reportOf(e), err
}

// Unsettled implements [ledger.History]. It includes runs whose last attempt is open only in the journal.
func (l *Ledger) Unsettled(ctx context.Context) ([]string, error) {
	ids, err := ledger.DirectoryOf(l.journal).Unsettled(ctx)
	if err != nil {
		return nil, err
	}
	heads, err := l.heads.Heads(ctx)
	for _, e := range heads {
		if e.Verdict == nil && attemptid.CheckRunID(e.RunID) == nil {
			ids = append(ids, e.RunID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), err
}

// entries returns the attempts of each run that is named, or of all, sorted by run id and then by epoch.
func (l *Ledger) entries(ctx context.Context, runIDs []string) (entries [][]head.Entry, err error) {
	runs := []journal.Run{{ID: ""}}
	if len(runIDs) > 0 {
		if runs, err = ledger.RunsIn(l.journal, runIDs); err != nil {
			return nil, err
		}
	}
	byRun := map[string][]head.Entry{}
	for _, run := range runs {
		found, err := l.heads.List(ctx, run.ID)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			byRun[e.RunID] = append(byRun[e.RunID], e)
		}
	}
	rank := func(e head.Entry) int {
		if e.Earlier {
			return e.Epoch
		}
		return math.MaxInt // A head comes last, even if it is damaged and has no epoch.
	}
	for _, id := range slices.Sorted(maps.Keys(byRun)) {
		slices.SortFunc(byRun[id], func(a, b head.Entry) int { return cmp.Compare(rank(a), rank(b)) })
		entries = append(entries, byRun[id])
	}
	return entries, nil
}

// reportOf reports an entry. On the attempt's own host it adds what only that knows, such as its workspace.
func (l *Ledger) reportOf(e head.Entry) report.Report {
	if e.Damage != nil {
		return report.Report{RunID: e.RunID}.Unresolved(e.Damage)
	} else if e.Epoch == 0 {
		return report.Report{RunID: e.RunID}
	}
	r, found := l.local(e)
	if !found || e.Open() && !owns(r, e) {
		r = report.Report{RunID: e.RunID, Epoch: e.Epoch, Verdict: verdict.Verdict{State: verdict.Open}, About: e.About, Attempt: r.Attempt}
	}
	if e.Verdict != nil {
		return withVerdict(r, e.Verdict)
	} else if r.Settled() {
		return unsent(r)
	}
	return r
}

// unsent reports an attempt that is settled in the journal, and open for every other host.
func unsent(r report.Report) report.Report {
	r.State, r.Proof, r.Reason = verdict.Open, "", "its verdict is not known to have reached the other hosts"
	return r
}

func verdictOf(r report.Report) head.Verdict {
	return head.Verdict{
		State: string(r.State), Proof: string(r.Proof), ExitCode: r.ExitCode, Cause: string(r.Cause),
		Reason: r.Reason, Stopped: r.Stopped, GivenUp: r.GivenUp, Accepted: r.Accepted, EndedAt: r.EndedAt, Usage: r.Usage,
	}
}

func withVerdict(r report.Report, v *head.Verdict) report.Report {
	r.Verdict = verdict.Verdict{State: verdict.State(v.State), Proof: verdict.Proof(v.Proof), Cause: verdict.Cause(v.Cause), ExitCode: v.ExitCode}
	r.Reason, r.Stopped, r.EndedAt, r.Failure = v.Reason, v.Stopped, v.EndedAt, nil
	r.Connections, r.GivenUp, r.Accepted, r.Usage = nil, v.GivenUp, v.Accepted, v.Usage
	return r
}

// sendVerdict gives e a verdict unless it has one. It returns the run's head, which may be a later attempt.
func sendVerdict(ctx context.Context, heads head.Store, e head.Entry, v head.Verdict) (now head.Entry, err error) {
	v.At = time.Now().UTC()
	for now = e; err == nil && now.Open() && now.Nonce == e.Nonce; {
		settled := now.Record
		settled.Verdict = &v
		now, _, err = heads.Swap(ctx, now, settled)
	}
	return now, err
}

// Collect implements [ledger.Ledger]. It collects the journal, and then the old entries of any host.
func (l *Ledger) Collect(ctx context.Context, c *collect.Collector) error {
	if err := l.checkBinding(ctx); err != nil {
		return err
	}
	entries, err := l.entries(ctx, c.RunIDs)
	if err != nil {
		return err
	}
	runs, err := ledger.RunsIn(l.journal, c.RunIDs)
	err = errors.Join(err, c.Journal(ctx, runs, l.spareHead))
	for _, ofRun := range entries {
		run := l.journal.Run(ofRun[0].RunID)
		if runErr := l.collectEntries(ctx, c, run, ofRun); runErr != nil {
			return errors.Join(err, fmt.Errorf("collect run %s: %w", run.ID, runErr))
		}
	}
	return err
}

// Forget implements [ledger.Ledger]. The store goes first: a head whose records were gone would be open for ever.
func (l *Ledger) Forget(ctx context.Context, own journal.Attempt) error {
	e, err := l.heads.Read(ctx, own.RunID)
	if err != nil {
		return err
	} else if !e.Open() || !isEntry(report.Read(own), e) {
		return ledger.ErrOvertaken
	}
	if forgotten, err := l.heads.Forget(ctx, e); err != nil || !forgotten {
		return cmp.Or(err, ledger.ErrOvertaken)
	}
	return own.Forget()
}

// spareHead is the [collect.Spare] that keeps the head attempt's records in the journal. While that
// attempt is open only they can settle it, and afterwards they have the run's last log. It also
// keeps the records of later epochs, which a restore may have made the store forget.
func (l *Ledger) spareHead(ctx context.Context, run journal.Run, doomed []int, wholeRun bool) ([]int, error) {
	e, err := l.heads.Read(ctx, run.ID)
	if err = cmp.Or(err, e.Damage); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(doomed, func(epoch int) bool { return epoch == e.Epoch && e.Open() || epoch >= e.Epoch && !wholeRun }), nil
}

// collectEntries removes the old entries of one run. Its head stays, since the next epoch follows
// that, unless its id was generated.
func (l *Ledger) collectEntries(ctx context.Context, c *collect.Collector, run journal.Run, entries []head.Entry) error {
	byEpoch := map[int]head.Entry{}
	var epochs []int
	for _, e := range entries {
		if e.Damage != nil {
			c.Kept = append(c.Kept, collect.Entry{RunID: run.ID, Epoch: e.Epoch, Reason: e.Damage.Error()})
		} else {
			epochs, byEpoch[e.Epoch] = append(epochs, e.Epoch), e
		}
	}
	goes := func(epoch int) bool {
		e := byEpoch[epoch]
		if e.Verdict == nil || !c.IsDue(report.Report{Epoch: epoch, About: e.About}, e.Verdict.At) {
			return false
		}
		// An entry with a workspace stays, since List is how an operator finds that.
		workspace := l.reportOf(e).Workspace
		return workspace == nil || workspace.State != report.WorkspaceQuarantined || c.HasRemoved(run.ID, epoch)
	}
	doomed := slices.DeleteFunc(slices.Clone(c.Sample(epochs, goes)), func(epoch int) bool { return !goes(epoch) })
	wholeRun := journal.IsGenerated(run.ID) && len(doomed) == len(entries)
	if !wholeRun {
		doomed = slices.DeleteFunc(doomed, func(epoch int) bool { return !byEpoch[epoch].Earlier })
	}
	if len(doomed) == 0 && c.Unasked {
		return nil
	}
	// Only the verdicts matter here, so this host's records are not read.
	var attempts []report.Report
	for _, epoch := range epochs {
		if e := byEpoch[epoch]; e.Verdict != nil {
			attempts = append(attempts, withVerdict(report.Report{RunID: run.ID, Epoch: epoch, About: e.About}, e.Verdict))
		}
	}
	last := entries[len(entries)-1]
	if last.Earlier { // Its head has been deleted by hand.
		last.Created = 0
	}
	return c.Remove(ctx, run, l.heads.MemoryOf(last), attempts, doomed, wholeRun, func(epochs []int) (err error) {
		if wholeRun {
			_, err = l.heads.Forget(ctx, last)
			return err
		}
		for _, epoch := range epochs {
			if err := l.heads.Remove(ctx, byEpoch[epoch]); err != nil {
				return err
			}
		}
		return nil
	})
}
