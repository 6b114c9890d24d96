package ledger

import (
	"context"
	"errors"
	"io/fs"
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
func FindKey(ctx context.Context, h History, run journal.Run, last report.Report, key Key) (report.Report, error) {
	if last.Epoch == 0 {
		return report.Report{}, nil
	}
	memory := h.Memory(run)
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
	stored, err := between(ctx, h, run, 0, math.MaxInt)
	if err != nil {
		return last, err
	}
	removed, err := h.Memory(run).Last(ctx)
	if err != nil {
		return last, err
	}
	for _, r := range stored {
		if r.Succeeded() {
			last = r
		}
	}
	if removed != nil && removed.Epoch > last.Epoch {
		return report.OfSuccess(run.ID, *removed), nil
	}
	return last, nil
}

// between reports, in order, the stored attempts that lie between two epochs, and any whose
// epoch cannot be read.
func between(ctx context.Context, h History, run journal.Run, after, before int) (reports []report.Report, err error) {
	// Up to this many, it is cheaper to ask for each epoch than to list a long history.
	const few = 16
	if before-after > few {
		reports, err = h.List(ctx, run.ID)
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
