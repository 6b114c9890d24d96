package ledger

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"math"
	"slices"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
)

// A Key names a piece of work that is to be done once.
type Key struct {
	OnceKey string
	// Published, unless it is empty, is the path to which a success must have published.
	Published string
}

// DoneBy reports whether an attempt has done that work. Without a OnceKey, any success has.
func (k Key) DoneBy(r report.Report) bool {
	return r.Succeeded() && (k.OnceKey == "" || r.About.OnceKey == k.OnceKey) && (k.Published == "" || r.PublishedTo(k.Published))
}

// FindKey returns the attempt that succeeded with a key, or an empty report. If there is none, it also
// saves the keys that it saw in the run's memory, so that the next search need not read those attempts
// again. If a record is damaged and may hide that success, the error is a [*journal.RecordError].
func FindKey(ctx context.Context, h History, run journal.Run, memory journal.Memory, last report.Report, key Key) (report.Report, error) {
	if last.Epoch == 0 {
		return report.Report{}, nil
	}
	through, err := memory.Through(ctx)
	if err != nil {
		return report.Report{}, err
	} else if through > last.Epoch { // A rival is ahead of us, or somebody has deleted attempts.
		through = 0
	}
	recent, err := between(ctx, h, run, through, last.Epoch)
	if err != nil {
		return report.Report{}, err
	}
	var successes []journal.Success
	var doubt error
	through = last.Epoch
	for _, r := range append(recent, last) {
		switch {
		case key.DoneBy(r):
			return r, nil
		case r.Succeeded() && r.About.OnceKey != "":
			successes = append(successes, r.Success())
		case r.State == verdict.Open && r.Epoch == last.Epoch: // It may yet succeed, so a later search must read it again.
			through = min(through, r.Epoch-1)
		case r.State != verdict.Unresolved:
		case r.Attempt.Dir == "":
			doubt = &journal.RecordError{Path: "in " + h.String(), Err: r.Failure}
		case r.About.OnceKey == key.OnceKey || r.Setup() == nil: // Without its identity, it may have had any key.
			// The whole directory is named, since to delete one record would only damage it in another way.
			doubt = &journal.RecordError{Path: r.Attempt.Dir, Err: errors.New("the attempt cannot be read")}
		case r.About.OnceKey != "":
			through = min(through, r.Epoch-1) // A later search for this attempt's key must see the damage too.
		}
	}

	// The memory is read after the attempts, because gc writes to it before it removes one.
	success, err := memory.Key(ctx, key.OnceKey, key.Published)
	switch {
	case err != nil:
		return report.Report{}, err
	case success != nil:
		// The attempt itself tells more, if it is still stored.
		if r, _ := h.At(ctx, run, success.Epoch); r.Succeeded() && r.About.StartedAt.Equal(success.StartedAt) {
			return r, nil
		}
		return report.OfSuccess(run.ID, *success), nil
	case doubt != nil:
		return report.Report{}, doubt
	}
	return report.Report{}, memory.KeepKeys(ctx, successes, through)
}

// LastSuccess reports the latest attempt of a run that succeeded, even if gc has removed it.
func LastSuccess(ctx context.Context, h History, run journal.Run) (report.Report, error) {
	last := report.Report{RunID: run.ID}
	for r, err := range Backward(ctx, h, run) {
		if err != nil {
			return last, err
		} else if r.Succeeded() {
			last = r
			break
		}
	}
	return OrRemembered(ctx, h, run, last)
}

// OrRemembered returns the success that the run remembers, if that is later than the stored one. Call it
// after reading the attempts, because gc writes to the memory before it removes one.
func OrRemembered(ctx context.Context, h History, run journal.Run, stored report.Report) (report.Report, error) {
	removed, err := h.Memory(run).Last(ctx)
	if removed != nil && removed.Epoch > stored.Epoch {
		return report.OfSuccess(run.ID, *removed), err
	}
	return stored, err
}

// Backward yields a run's stored attempts, the newest first, and reads few more than are asked for.
// An error is the last thing that it yields.
func Backward(ctx context.Context, h History, run journal.Run) iter.Seq2[report.Report, error] {
	return func(yield func(report.Report, error) bool) {
		last, err := h.At(ctx, run, 0)
		before := last.Epoch
		if last.State == "" || before == 0 { // The last one is lost or damaged, or there is none.
			before = math.MaxInt
		}
		if (err != nil || last.State != "") && !yield(last, err) || err != nil {
			return
		}
		for ; before != math.MaxInt && before > max(last.Epoch-few, 1); before-- {
			if r, err := h.At(ctx, run, before-1); (err != nil || r.State != "") && !yield(r, err) || err != nil {
				return
			}
		}
		rest, err := between(ctx, h, run, 0, before)
		if err != nil {
			yield(report.Report{}, err)
			return
		}
		for _, r := range slices.Backward(rest) {
			if !yield(r, nil) {
				return
			}
		}
	}
}

// few is up to how many attempts it is cheaper to ask for each epoch than to list a long history.
const few = 16

// between reports, in order, the stored attempts that lie between two epochs, and any whose
// epoch cannot be read.
func between(ctx context.Context, h History, run journal.Run, after, before int) (reports []report.Report, err error) {
	if before-after > few {
		reports, err = List(ctx, h, run.ID)
		for _, r := range reports {
			if unlisted, ok := errors.AsType[*fs.PathError](r.Failure); ok && r.Epoch == 0 {
				return nil, unlisted
			}
		}
		return slices.DeleteFunc(reports, func(r report.Report) bool { return r.Epoch != 0 && (r.Epoch <= after || r.Epoch >= before) }), err
	}
	for epoch := after + 1; epoch < before; epoch++ {
		if r, err := h.At(ctx, run, epoch); err != nil {
			return nil, err
		} else if r.State != "" {
			reports = append(reports, r)
		}
	}
	return reports, nil
}
