package attempt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/redact"
)

// Recover settles the last attempt of a run, and reports it. A nil error is proof that no attempt
// of the run can write again, unless an operator abandoned the last one. It says nothing of the
// command's exit status. If the attempt cannot be settled, the error matches [ErrHeld] or
// [ErrUnresolved]. For a run that has no attempt, the report's Epoch is 0 and the error is nil.
//
// [Store.Run] does this by itself. It is safe to repeat, to call from several processes at
// once, and to be killed in. If ctx ends a wait, the error also matches ctx.Err().
func (s *Store) Recover(ctx context.Context, runID string, opts Options) (Report, error) {
	l, run, err := s.useRun(ctx, runID)
	if err = cmp.Or(err, opts.checkRecovery()); err != nil {
		return Report{RunID: runID}, err
	}
	last, err := recoverRun(ctx, l, run, opts.recovery())
	return export(last), err
}

func recoverRun(ctx context.Context, l ledger.Ledger, run journal.Run, how reconcile.Options) (report.Report, error) {
	var use journal.Use
	defer use.End()
	if err := ledger.Using(use.Begin, run); err != nil {
		return report.Report{RunID: run.ID}, err
	}
	last, _, err := l.Recover(ctx, run, how)
	return last, err
}

// RecoverAll is [Store.Recover] for several runs side by side. With no ids it takes every run whose
// last attempt is not settled, except other users' runs in a store that a group shares. Runs that
// have no attempt are left out. The error joins those of the reports. An error that comes with no
// reports says why the runs cannot be listed or read.
func (s *Store) RecoverAll(ctx context.Context, opts Options, runIDs ...string) ([]Report, error) {
	l, err := s.use(ctx)
	if err = cmp.Or(err, opts.checkRecovery()); err != nil {
		return nil, err
	}
	how := opts.recovery()
	if len(runIDs) == 0 {
		if runIDs, err = l.Unsettled(ctx); err != nil {
			return nil, err
		}
		if others := l.Journal().OthersRuns(); len(others) > 0 {
			how.Listener.Warn(fmt.Sprintf("left out the runs of other users, such as %s; they may be open", others[0]))
		}
	}
	if len(runIDs) == 0 {
		return []Report{}, nil
	}
	runs, err := ledger.RunsIn(l.Journal(), runIDs)
	if err != nil {
		return nil, err
	}

	reports, errs := make([]report.Report, len(runs)), make([]error, len(runs))
	var recoveries errgroup.Group
	recoveries.SetLimit(32)
	for i, run := range runs {
		recoveries.Go(func() error {
			if reports[i], errs[i] = recoverRun(ctx, l, run, how); reports[i].State == "" {
				return errs[i] // Without this run, the other reports would pass for all that there is.
			}
			return nil
		})
	}
	if err := recoveries.Wait(); err != nil {
		return nil, err
	}
	return exportAll(slices.DeleteFunc(reports, func(r report.Report) bool { return r.State == "" })), errors.Join(errs...)
}

// Abandon records the decision that a run may go on past its unresolved last attempt,
// without proof. Make sure yourself that nothing of that attempt runs. why is kept in the
// record, and may have up to 1 KiB.
//
// An attempt that can be proven is settled instead, and keeps its own state. One that is
// seen to be alive is refused with [ErrHeld], unless it only waits for servers to hang up: those
// connections are then given up on. The workspace of an abandoned attempt is
// never deleted. On etcd, another host's attempt can be abandoned while it is held, unless
// it is being renewed.
func (s *Store) Abandon(ctx context.Context, runID, why string) (Report, error) {
	const maxWhy = 1 << 10
	l, run, err := s.useRun(ctx, runID)
	if err != nil {
		return Report{}, err
	} else if strings.TrimSpace(why) == "" || len(why) > maxWhy || !utf8.ValidString(why) {
		return Report{}, fmt.Errorf("%w: give a reason, in at most %d bytes of UTF-8", ErrInvalidInput, maxWhy)
	}
	// The decision must go on record even if something has changed the store's modes.
	var use journal.Use
	defer use.End()
	if err := ledger.Using(use.Begin, run); err != nil {
		return Report{}, err
	}
	pin.MakePrivate(run.Dir())
	if latest, err := run.Latest(); err == nil {
		pin.MakePrivate(run.Attempt(latest).Dir)
	}
	last, _, err := l.Recover(ctx, run, reconcile.Options{Strict: true, DropConnections: true})
	if last.State == "" && err == nil {
		err = fmt.Errorf("%w: run %s has no attempt in %s", ErrInvalidInput, runID, l)
	} else if last.State != "" && !last.Settled() {
		last, err = l.Abandon(ctx, run, last, redact.Text(why))
	}
	return export(last), err
}
