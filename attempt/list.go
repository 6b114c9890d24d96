package attempt

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
)

// List reports the stored attempts of the runs that are named, or of all, sorted by run
// id and then by epoch. It touches no fence: for an open attempt it looks for processes,
// and sets Alive. One whose records are damaged is listed as unresolved, which is no error.
func (s *Store) List(ctx context.Context, runIDs ...string) ([]Report, error) {
	return s.ListWhere(ctx, Filter{}, runIDs...)
}

// A Filter chooses among attempts. Its zero value takes all.
type Filter struct {
	// Since, unless it is zero, leaves out the attempts that had ended before it.
	Since time.Time
	// Failed takes only the tries that are settled or unresolved, and did not succeed.
	Failed bool
	// Last, unless it is 0, takes of each run only that many of the newest that the other fields take.
	Last int

	_ [0]func() // keeps == away, so that any field can be added
}

// take returns, in order, what the filter takes of one run's attempts. It reads on past one that is
// too old, since a clock may have been wrong.
func (f Filter) take(ctx context.Context, l ledger.Ledger, newestFirst iter.Seq[report.Report]) (taken []Report) {
	for r := range newestFirst {
		if r = ledger.Observe(ctx, l, r); ctx.Err() != nil {
			break
		}
		if !endedBefore(r, f.Since) && (!f.Failed || r.State != verdict.Open && !r.Succeeded() && r.About.Chore == "") {
			if taken = append(taken, export(r)); len(taken) == f.Last {
				break
			}
		}
	}
	slices.Reverse(taken)
	return taken
}

func endedBefore(r report.Report, t time.Time) bool {
	ended := r.EndedAt
	if r.Records.Proof != nil && ended.IsZero() || r.Records.Abandoned != nil {
		ended = r.Records.SettledAt()
	}
	return r.Settled() && !ended.IsZero() && ended.Before(t)
}

// ListWhere is [Store.List] for the attempts that a filter takes.
func (s *Store) ListWhere(ctx context.Context, filter Filter, runIDs ...string) ([]Report, error) {
	l, err := s.use(ctx)
	if err != nil {
		return nil, err
	} else if filter.Last < 0 {
		return nil, fmt.Errorf("%w: the filter's Last is %d", ErrInvalidInput, filter.Last)
	}
	runs, err := l.Histories(ctx, runIDs)
	taken := report.Gather(runs, func(run iter.Seq[report.Report]) []Report { return filter.take(ctx, l, run) })
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	return append([]Report{}, slices.Concat(taken...)...), nil
}

// Running reports, sorted by run id, the last attempt of each run if that is open and a
// process of it is seen. Like [Store.List] it touches no fence and proves nothing, but it
// does not read a run's earlier attempts. On etcd it also reports the open attempts whose
// processes cannot be seen from here, such as another host's.
func (s *Store) Running(ctx context.Context) ([]Report, error) {
	l, err := s.use(ctx)
	if err != nil {
		return nil, err
	}
	running, err := l.Running(ctx)
	if err != nil {
		return nil, err
	}
	return exportAll(running), nil
}

// LastSuccess reports the latest attempt of a run that finished with 0, even if [Store.GC] has
// removed it. The report then has no command, fence, workspace or log. Its Epoch is 0 if no
// success is on record.
func (s *Store) LastSuccess(ctx context.Context, runID string) (Report, error) {
	l, run, err := s.useRun(ctx, runID)
	if err != nil {
		return Report{RunID: runID}, err
	}
	last, err := ledger.LastSuccess(ctx, l, run)
	if err != nil {
		err = fmt.Errorf("read run %s: %w", runID, err)
	}
	return export(last), err
}
