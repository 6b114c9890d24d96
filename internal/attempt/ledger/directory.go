package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/keep"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Directory is the ledger of a local store. A run's last attempt is the highest epoch in its
// journal, so making an epoch's directory begins the attempt, and its proof record is its verdict.
type Directory struct{ journal journal.Journal }

// DirectoryOf returns the ledger that consists of the journal j alone.
func DirectoryOf(j journal.Journal) Directory { return Directory{j} }

// Open returns the ledger of the store at dir. It creates nothing.
func Open(dir string) (Directory, error) {
	if runtime.GOOS == "windows" {
		return Directory{}, fmt.Errorf("attempts need POSIX locks: %w on Windows; use leases there", errors.ErrUnsupported)
	}
	dir, err := Usable(storedir.Open(storedir.Options{Path: dir, Named: true}))
	if err == nil {
		err = storedir.CheckVolume(dir)
	}
	return Directory{journal.In(dir)}, err
}

// Usable returns the path of a store that was chosen, unless attempts must not start there.
func Usable(choice storedir.Choice, err error) (string, error) {
	if errors.Is(err, storedir.ErrBadPath) {
		return "", fmt.Errorf("%w: %w", report.ErrInvalidInput, err)
	} else if err != nil {
		return "", err
	}
	if err := choice.CheckIdle(); err != nil {
		return "", fmt.Errorf("%w: %w", report.ErrHeld, err)
	}
	return choice.Dir, nil
}

// Journal implements [Ledger].
func (d Directory) Journal() journal.Journal { return d.journal }

func (d Directory) String() string { return d.journal.Store() }

// Supports implements [Ledger].
func (Directory) Supports(expire time.Duration, _ bool) error {
	if expire != 0 {
		return fmt.Errorf("%w: only an attempt on etcd can expire; in a local store, recovery proves that it is over", report.ErrInvalidInput)
	}
	return nil
}

// Recover implements [Ledger].
func (d Directory) Recover(ctx context.Context, run journal.Run, how reconcile.Options) (report.Report, Turn, error) {
	last, err := how.Outcome(ctx, reconcile.Explain(run, settleLatest(ctx, run, how)))
	if err != nil {
		return last, nil, err
	}
	if err := d.awaitUnrecorded(ctx, run, last.Epoch, how); err != nil {
		return report.Report{RunID: run.ID}, nil, err
	}
	return last, directoryTurn{d, run, last}, nil
}

func settleLatest(ctx context.Context, run journal.Run, how reconcile.Options) report.Report {
	r := report.Report{RunID: run.ID}
	for {
		latest, err := run.Latest()
		switch {
		case err != nil:
			return report.Report{RunID: run.ID}.Unresolved(err)
		case latest == 0:
			return report.Report{RunID: run.ID}
		case latest == r.Epoch:
			return r
		}
		// Unresolved and Aborted count only if the attempt is still the latest, so look again. Otherwise gc
		// may have removed the attempt, and a controller that was frozen may have taken its number again.
		if r = reconcile.Settle(ctx, run.Attempt(latest), how); r.State != verdict.Unresolved && r.State != verdict.Aborted {
			return r
		}
	}
}

// awaitUnrecorded returns an error while a keeper runs an attempt that the journal does not show.
// That happens when a job deletes its store, or puts an older copy in its place. The next start
// would find no open attempt, and run beside the job. last is the epoch that the journal does show.
func (d Directory) awaitUnrecorded(ctx context.Context, run journal.Run, last int, how reconcile.Options) error {
	for first := true; ; first = false {
		pid := keep.RunLockHolder(run.Dir())
		if pid == 0 {
			return nil
		}
		if latest, err := run.Latest(); err != nil || latest != last {
			return err // That keeper is a rival's, whose attempt began after last was read.
		}
		held := fmt.Errorf("run %s is %w: pid %d (fencepost keeper) still runs an attempt whose records are no longer in %s, "+
			"as after the store was deleted or replaced; let that job end, or stop it yourself", run.ID, report.ErrHeld, pid, d)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%w (%w)", held, ctx.Err())
		case time.Until(how.Until) <= 0:
			return held
		case first:
			how.Listener.Waiting(held.Error())
		}
		reconcile.Sleep(ctx, 100*time.Millisecond)
	}
}

// Settle implements [Ledger].
func (Directory) Settle(ctx context.Context, run journal.Run, epoch int, how reconcile.Options) (report.Report, error) {
	return how.Outcome(ctx, reconcile.Explain(run, reconcile.Settle(ctx, run.Attempt(epoch), how)))
}

// Abandon implements [Ledger].
func (Directory) Abandon(_ context.Context, _ journal.Run, last report.Report, why string) (report.Report, error) {
	switch {
	case last.State != verdict.Unresolved:
		return last.WithErr()
	case last.Epoch == 0:
		return last, last.Failure
	}
	return reconcile.Abandon(last, why)
}

// Collect implements [Ledger].
func (d Directory) Collect(ctx context.Context, c *collect.Collector) error {
	runs, err := RunsIn(d.journal, c.RunIDs)
	return errors.Join(err, c.Journal(ctx, runs, nil))
}

// Forget implements [Ledger].
func (Directory) Forget(_ context.Context, own journal.Attempt) error { return own.Forget() }

// Histories implements [History].
func (d Directory) Histories(_ context.Context, runIDs []string) (histories []iter.Seq[report.Report], err error) {
	runs, err := RunsIn(d.journal, runIDs)
	for _, run := range runs {
		histories = append(histories, report.NewestFirst(run))
	}
	return histories, err
}

// Running implements [History].
func (d Directory) Running(ctx context.Context) (running []report.Report, err error) {
	ids, err := d.journal.MayRun()
	for _, id := range ids {
		r, _ := d.At(ctx, d.journal.Run(id), 0) // List shows a run that cannot be read.
		if r = r.WithAlive(); r.IsAlive() {
			running = append(running, r)
		}
	}
	return running, cmp.Or(err, ctx.Err())
}

// At implements [History].
func (Directory) At(ctx context.Context, run journal.Run, epoch int) (_ report.Report, err error) {
	if err = ctx.Err(); err == nil && epoch == 0 {
		epoch, err = run.Latest()
	}
	if err == nil && epoch > 0 {
		if r := report.Read(run.Attempt(epoch)); !r.Gone() {
			return r, nil
		}
	}
	return report.Report{RunID: run.ID}, err
}

// Unsettled implements [History]. It reads every run: the index of open attempts is not synced, and shows no damage.
func (d Directory) Unsettled(ctx context.Context) (ids []string, err error) {
	runs, err := RunsIn(d.journal, nil)
	for i, settled := range report.Gather(runs, func(run journal.Run) bool { r, _ := d.At(ctx, run, 0); return r.Settled() }) {
		if !settled {
			ids = append(ids, runs[i].ID)
		}
	}
	return ids, cmp.Or(err, ctx.Err())
}

// Memory implements [History].
func (Directory) Memory(run journal.Run) journal.Memory { return run.Memory() }

// A directoryTurn has little to do, since the controller's own records are the ledger's.
type directoryTurn struct {
	ledger Directory
	run    journal.Run
	last   report.Report
}

func (t directoryTurn) FindKey(ctx context.Context, key Key) (report.Report, error) {
	return FindKey(ctx, t.ledger, t.run, t.run.Memory(), t.last, key)
}

func (t directoryTurn) Epoch() (int, error) { return t.last.Epoch + 1, nil }

func (directoryTurn) Keeper() (keeper.Role[keep.Task], keep.Shared) { return keep.Local, keep.Shared{} }

func (directoryTurn) Begin(context.Context, journal.Setup, time.Duration) error { return nil }

func (directoryTurn) KeepOpen(wait func()) { wait() }

func (directoryTurn) Record(_ context.Context, r report.Report) (report.Report, error) { return r, nil }
