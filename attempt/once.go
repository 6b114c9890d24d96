package attempt

import (
	"context"
	"fmt"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// alreadyDone returns the attempt that leaves the job nothing to do, with Skipped set, if
// there is one. last is the run's last attempt, which is settled.
func (j job) alreadyDone(_ context.Context, _ journal.Run, last Report) (Report, error) {
	last.Skipped = j.isDoneBy(last)
	return last, nil
}

// isDoneBy reports whether the run's last attempt leaves the job nothing to do. Only the
// last one counts: a later attempt may have undone an earlier one's work, and gc keeps no other.
func (j job) isDoneBy(last Report) bool {
	if j.Publish != "" && !last.publishedTo(j.Publish) {
		return false
	}
	if j.OnceKey != "" {
		return last.Succeeded() && last.OnceKey == j.OnceKey
	}
	return last.Succeeded() && j.Once
}

// checkNotOutdated fails if a job with another key has run since our own try failed. A retry
// of yesterday's job must not then write over today's. Aborted attempts ran nothing, so the
// one before them counts.
func (j job) checkNotOutdated(ctx context.Context, run journal.Run, last Report) (err error) {
	if j.retried == nil {
		return nil
	}
	for last.State == StateAborted && last.Epoch > j.retried.Epoch+1 {
		if last, err = j.before(ctx, run, last.Epoch); err != nil {
			return err
		}
	}
	if last.State != StateAborted && last.OnceKey != j.OnceKey {
		return fmt.Errorf("an attempt of run %s with another key has run meanwhile", run.ID)
	}
	return nil
}

// before returns the attempt before an epoch. One that cannot be read has no key. In a shared
// store the journal would not do, since it also has the attempts that lost their epoch.
func (j job) before(ctx context.Context, run journal.Run, epoch int) (r Report, err error) {
	if j.heads == nil {
		_, r = read(run.Attempt(epoch - 1))
		return r, nil
	}
	entries, err := j.entries(ctx, []string{run.ID})
	for _, e := range entries {
		if e.Epoch < epoch {
			r = j.rowOf(e)
		}
	}
	return r, err
}
