package health

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/redact"
)

// A Run is all that a survey says of one run.
type Run struct {
	ID string
	Facts
	Finding
	// Took is that of the last try with a known end, or nil.
	Took      *time.Duration
	DiskBytes int64
	// RevertedAt is when a revert was last begun, unless a try has succeeded since.
	RevertedAt time.Time
	// Err says why the run cannot be read. It is then unresolved.
	Err error

	// roots are where the attempts that were read have had their workspaces.
	roots []string
}

// shared is what the ledger of several hosts knows beyond this host's journal.
type shared interface {
	Overview(ctx context.Context) ([]string, ledger.History, error)
	IsRenewed(ctx context.Context, runID string) (bool, error)
}

// Survey looks at the runs that are named, or at all whose ids were not generated. It returns the worst first.
func Survey(ctx context.Context, l ledger.Ledger, ids []string) (_ []Run, err error) {
	var h ledger.History = l
	if len(ids) == 0 {
		ids, h, err = overview(ctx, l)
		if ids = slices.DeleteFunc(ids, journal.IsGenerated); err != nil || len(ids) == 0 {
			return nil, err
		}
	}
	runs, err := ledger.RunsIn(l.Journal(), ids)
	if err != nil {
		return nil, err
	}

	found, disk, full := make([]Run, len(runs)), &disk{workspaces: map[string]map[string][]string{}}, journal.VolumeIsFull(l.Journal().Store())
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for i, run := range runs {
		group.Go(func() error {
			r, err := look(ctx, h, run, full)
			if isDamage(err) {
				r.Err = fmt.Errorf("read run %s: %w", run.ID, cmp.Or(run.CheckOwner(), err))
				r.Finding, err = Finding{Unresolved, r.Err.Error(), List}, nil
			}
			r.DiskBytes = disk.usedBy(run, r.roots)
			found[i] = r
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(found, func(a, b Run) int { return slices.Index(WorstFirst, a.Health) - slices.Index(WorstFirst, b.Health) })
	return found, nil
}

// GeneratedIDs returns the ids that Survey leaves out unless they are named.
func GeneratedIDs(ctx context.Context, store *ledger.Handle) ([]string, error) {
	l, err := store.Use(ctx)
	if err != nil {
		return nil, err
	}
	ids, _, err := overview(ctx, l)
	return slices.DeleteFunc(ids, func(id string) bool { return !journal.IsGenerated(id) }), err
}

// overview returns the ids of all runs, and the history in which to look at them.
func overview(ctx context.Context, l ledger.Ledger) ([]string, ledger.History, error) {
	if hosts, ok := l.(shared); ok {
		return hosts.Overview(ctx)
	}
	ids, err := l.Journal().Runs()
	return ids, l, err
}

// isDamage tells trouble with one run from a store that does not answer.
func isDamage(err error) bool {
	_, ofFile := errors.AsType[*fs.PathError](err)
	_, ofRecord := errors.AsType[*journal.RecordError](err)
	return ofFile || ofRecord
}

func look(ctx context.Context, l ledger.History, run journal.Run, full bool) (r Run, err error) {
	r.ID, r.Full, r.InUse = run.ID, full, run.IsInUse()
	if err = r.readAttempts(ctx, l, run); err == nil {
		r.Starts, err = l.Memory(run).Starts(ctx)
	}
	if err != nil {
		return r, err
	}
	r.began(r.Starts.First)
	if r.Try.HasLog() && !r.Try.Succeeded() {
		r.LogTail = logTail(r.Try.Attempt)
	}
	if r.Finding = Decide(r.Facts, time.Now()); r.Health == Running {
		r.LogTail = nil
	}
	return r, nil
}

func (r *Run) began(at time.Time) {
	if !at.IsZero() && (r.First.IsZero() || at.Before(r.First)) {
		r.First = at
	}
}

// readAttempts reads back to the last success.
func (r *Run) readAttempts(ctx context.Context, l ledger.History, run journal.Run) (err error) {
	described, read := false, 0
	for each, err := range ledger.Backward(ctx, l, run) {
		if read++; err == nil && read == 1 {
			each, err = r.observe(ctx, l, run, each)
		}
		if err != nil {
			return err
		}
		if each.About.Chore == journal.ChoreRevert && r.RevertedAt.IsZero() {
			r.RevertedAt = each.About.StartedAt
		}
		if inTheWay := read == 1 && each.State == verdict.Unresolved; each.About.Chore != "" && !inTheWay {
			continue
		}
		if r.Try.State == "" {
			r.Try = each
		}
		if started := each.About.StartedAt; !started.IsZero() && !described {
			r.Every, described = each.About.Every, true
		}
		r.began(each.About.StartedAt)
		if setup := each.Setup(); setup != nil && !slices.Contains(r.roots, setup.WorkspaceRoot) {
			r.roots = append(r.roots, setup.WorkspaceRoot)
		}
		if r.Took == nil && !each.EndedAt.IsZero() && each.Cause != verdict.CauseCrash && each.Cause != verdict.CauseReboot {
			r.Took = new(max(each.EndedAt.Sub(each.About.StartedAt), 0))
		}
		if each.Succeeded() {
			r.Success = each
			break
		}
	}
	if read > 1 || !r.Success.Succeeded() { // gc may have removed a later success.
		r.Success, err = ledger.OrRemembered(ctx, l, run, r.Success)
	}
	return err
}

// observe looks at who is at work on the run's last attempt, and returns that as it is afterwards.
func (r *Run) observe(ctx context.Context, l ledger.History, run journal.Run, last report.Report) (_ report.Report, err error) {
	if last.State != verdict.Open {
		return last, nil
	}
	hosts, isShared := l.(shared)
	setup := last.Setup()
	if r.Elsewhere = isShared && setup == nil; r.Elsewhere {
		r.Attended, err = hosts.IsRenewed(ctx, run.ID)
	} else if journal.ShowsPresence {
		r.Attended = last.Attempt.IsAttended()
	} else if setup != nil && !last.IsCopy() {
		_, r.Attended = setup.Marks.Find(setup.Controller)
	}
	if last = last.WithAlive(); err == nil && !r.Attended { // It may have ended in good order, or begun, while we looked.
		var now report.Report
		if now, err = l.At(ctx, run, last.Epoch); now.Settled() {
			return now, err
		}
		r.Attended = !r.Elsewhere && last.Attempt.IsAttended()
	}
	if setup != nil && !r.Attended {
		if _, lost := os.Lstat(setup.Fence.Path()); errors.Is(lost, fs.ErrNotExist) { // No recovery can settle it, but none records that.
			last = last.Unresolved(fmt.Errorf("its fence %s is missing", setup.Fence.Path()))
		}
	}
	return last, err
}

// logTail returns the last few lines of a log that are not blank, with passwords masked.
func logTail(a journal.Attempt) (lines []string) {
	const mostLines, mostBytes = 5, 4 << 10
	log, err := a.OpenLog(os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer func() { _ = log.Close() }()
	info, err := log.Stat()
	if err != nil {
		return nil
	}
	tail := make([]byte, min(info.Size(), mostBytes))
	n, _ := log.ReadAt(tail, info.Size()-int64(len(tail)))
	for _, line := range bytes.FieldsFunc(tail[:n], func(r rune) bool { return r == '\n' || r == '\r' }) {
		if text := strings.TrimRight(string(line), " \t"); text != "" {
			lines = append(lines, text)
		}
	}
	lines = lines[max(len(lines)-mostLines, 0):]
	for i, line := range lines {
		lines[i] = redact.Text(line)
	}
	return lines
}
