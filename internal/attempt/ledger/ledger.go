// Package ledger says which attempt of a run is its last, and what became of the earlier ones.
//
// An attempt's fence and records are always in a journal on the host that runs it. In a
// [Directory], that journal is the ledger too. Package multihost has the ledger that several hosts
// keep in etcd.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/keeper"
)

// A Ledger orders the attempts of each run.
type Ledger interface {
	History
	// Recover settles a run's last attempt, and reports it. Use the Turn only if the error is nil.
	Recover(ctx context.Context, run journal.Run, how reconcile.Options) (last report.Report, next Turn, err error)
	// Settle is Recover for one attempt, which was its run's last. It leaves any later one alone.
	Settle(ctx context.Context, run journal.Run, epoch int, how reconcile.Options) (report.Report, error)
	// Abandon lets a run go on without proof. last is what a strict Recover has just reported,
	// and is not settled.
	Abandon(ctx context.Context, run journal.Run, last report.Report, why string) (report.Report, error)
	// Collect removes old attempts.
	Collect(ctx context.Context, c *collect.Collector) error
	// Forget removes the whole run of an attempt, which is its last, and whose fence the caller holds.
	Forget(ctx context.Context, own journal.Attempt) error
	// Supports returns an error unless this kind of ledger can honour these options of an attempt.
	Supports(expire time.Duration, publishes bool) error
	// Journal is where this host keeps its attempts.
	Journal() journal.Journal
}

// A Turn is the chance to follow a run's last attempt with a new one. Rivals may have it too.
type Turn interface {
	// FindKey returns the attempt that succeeded with a once key, or an empty report.
	FindKey(ctx context.Context, key Key) (report.Report, error)
	// Epoch returns the number of the new attempt.
	Epoch() (int, error)
	// Keeper returns the role of the attempt's keeper, and what that keeper needs to reach the ledger.
	Keeper() (keeper.Role[keep.Task], keep.Shared)
	// Begin makes the attempt its run's last, or returns [ErrOvertaken]. The caller holds its fence.
	Begin(ctx context.Context, setup journal.Setup, expire time.Duration) error
	// KeepOpen calls wait, and keeps the attempt from expiring meanwhile. It is for after the keeper's exit.
	KeepOpen(wait func())
	// Record tells the ledger how the attempt ended, as r has it from the journal, and returns the verdict that
	// stands. An error means that other hosts lack r's verdict or have another, so the attempt is no success.
	Record(ctx context.Context, r report.Report) (report.Report, error)
}

// Using begins a use of a run, which whoever may write to it needs. If it cannot, the run is held or unresolved.
func Using(begin func(journal.Run) error, run journal.Run) error {
	if err := begin(run); errors.Is(err, journal.ErrInUse) {
		return fmt.Errorf("run %s is %w: %w", run.ID, report.ErrHeld, err)
	} else if err != nil {
		return report.Report{RunID: run.ID}.Unresolved(err).Err()
	}
	return nil
}

// ErrOvertaken means that a rival got ahead of an attempt before its command started.
var ErrOvertaken = errors.New("a rival overtook this attempt")

// A History reads attempts, and settles none.
type History interface {
	// Histories returns one sequence for each run, sorted by run id, that yields its newest attempt first. No ids
	// means every run. An attempt's records are read only when it is asked for.
	Histories(ctx context.Context, runIDs []string) ([]iter.Seq[report.Report], error)
	// Running reports the last attempt of each run, if that is open and may be at work.
	Running(ctx context.Context) ([]report.Report, error)
	// At reports one attempt, or with epoch 0 the run's last. The report has no State if that is not stored.
	At(ctx context.Context, run journal.Run, epoch int) (report.Report, error)
	// Unsettled returns the ids of the runs in which Recover has something to do, sorted.
	Unsettled(ctx context.Context) ([]string, error)
	// Memory is what a run remembers of successes whose attempts were removed.
	Memory(run journal.Run) journal.Memory
	// String names the store in a message.
	String() string
}

// List reports the stored attempts, sorted by run id and then by epoch. No ids means every run.
func List(ctx context.Context, h History, runIDs ...string) ([]report.Report, error) {
	runs, err := h.Histories(ctx, runIDs)
	var reports []report.Report
	for _, run := range runs {
		if ctx.Err() == nil {
			newestFirst := slices.Collect(run)
			slices.Reverse(newestFirst)
			reports = append(reports, newestFirst...)
		}
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	return reports, nil
}

// Find is At, with an error if the attempt is not stored.
func Find(ctx context.Context, h History, run journal.Run, epoch int) (report.Report, error) {
	r, err := h.At(ctx, run, epoch)
	switch {
	case err != nil || r.State != "":
		return r, err
	case epoch == 0:
		return r, report.NotFound(fmt.Sprintf("run %s has no attempt in %s", run.ID, h))
	}
	return r, report.NotFound(fmt.Sprintf("run %s has no epoch %d in %s", run.ID, epoch, h))
}

// Observe adds to the report of an open attempt whether its processes are seen.
func Observe(ctx context.Context, h History, r report.Report) report.Report {
	r = r.WithAlive()
	if r.Alive != nil && !*r.Alive { // It may have ended in good order while we looked.
		if now, err := h.At(ctx, r.Attempt.Run(), r.Epoch); err == nil && now.Settled() {
			return now
		}
	}
	return r
}

// RunIn returns the run with an id that a user has given.
func RunIn(j journal.Journal, id string) (journal.Run, error) {
	err := attemptid.CheckRunID(id)
	if err == nil {
		err = j.Run(id).CheckSpelling()
	}
	if err != nil {
		return journal.Run{}, fmt.Errorf("%w: %w", report.ErrInvalidInput, err)
	}
	return j.Run(id), nil
}

// RunsIn returns the runs that are named, sorted, or all in the journal if none is.
func RunsIn(j journal.Journal, ids []string) (runs []journal.Run, err error) {
	if len(ids) == 0 {
		ids, err = j.Runs()
		for _, id := range ids {
			runs = append(runs, j.Run(id))
		}
		return runs, err
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		run, err := RunIn(j, id)
		if err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	return runs, nil
}

// A Handle is a ledger that can be closed. attempt.Store is defined as a Handle, so that
// package etcdstore can make one without a public constructor.
type Handle struct {
	_      [0]func() // keeps == away, so that any field can be added
	ledger Ledger
	closed atomic.Bool
}

// NewHandle returns an open handle.
func NewHandle(l Ledger) *Handle { return &Handle{ledger: l} }

// Use returns the ledger for one call, unless the handle is closed or ctx has ended.
func (h *Handle) Use(ctx context.Context) (Ledger, error) {
	if h.closed.Load() {
		return nil, fmt.Errorf("the attempt store is closed: %w", fs.ErrClosed)
	}
	return h.ledger, ctx.Err()
}

// Close makes Use fail from now on.
func (h *Handle) Close() { h.closed.Store(true) }
