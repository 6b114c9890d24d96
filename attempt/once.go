package attempt

import (
	"context"
	"errors"
	"fmt"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// alreadyDone returns the attempt that leaves the job nothing to do, with Skipped set, if
// there is one. last is the run's last attempt, which is settled.
func (j job) alreadyDone(ctx context.Context, run journal.Run, last Report) (Report, error) {
	if last.Skipped = j.isDoneBy(last); last.Skipped || j.OnceKey == "" || last.Epoch == 0 && j.heads == nil {
		return last, nil
	}
	var done Report
	var err error
	if last.Epoch > 0 {
		done, err = j.findKey(ctx, run, last)
	}
	if err == nil && !done.Succeeded() && j.heads != nil {
		done, err = j.findForgottenKey(ctx, run, last.succession.head)
	}
	if damage, ok := errors.AsType[*journal.RecordError](err); ok {
		const message = "run %s is %w: it is not known whether the key %q has succeeded, because of the %w; put that back, or delete it to let the key run"
		return Report{RunID: run.ID}, fmt.Errorf(message, run.ID, ErrUnresolved, j.OnceKey, damage)
	} else if err != nil {
		return Report{RunID: run.ID}, fmt.Errorf("look up the once key of run %s: %w", run.ID, err)
	}
	done.Skipped = done.Succeeded()
	return done, nil
}

// isDoneBy reports whether an attempt leaves the job nothing to do.
func (j job) isDoneBy(r Report) bool {
	if j.Publish != "" && !r.publishedTo(j.Publish) {
		return false
	}
	if j.OnceKey != "" {
		return r.Succeeded() && r.OnceKey == j.OnceKey
	}
	return r.Succeeded() && j.Once
}

// findKey returns the attempt that succeeded with the job's key, or an empty report. In that
// case it first brings the run's memory up to last, so that the next start reads one attempt only.
func (j job) findKey(ctx context.Context, run journal.Run, last Report) (Report, error) {
	memory := j.memory(run)
	through, err := memory.Through(ctx)
	if err != nil {
		return Report{}, err
	} else if through > last.Epoch { // A rival is ahead of us, or somebody has deleted attempts.
		through = 0
	}
	recent, err := j.between(ctx, run, through, last.Epoch)
	if err != nil {
		return Report{}, err
	}
	var successes []journal.Success
	var doubt error
	through = last.Epoch
	for _, r := range append(recent, last) {
		switch {
		case j.isDoneBy(r):
			return r, nil
		case r.Succeeded() && r.OnceKey != "":
			successes = append(successes, successOf(r))
		case r.State == StateOpen && r.Epoch == last.Epoch: // In a host's journal, it may yet succeed.
			through = min(through, r.Epoch-1)
		case r.State != StateUnresolved:
		case r.OnceKey == j.OnceKey || r.Fence == nil: // Without its identity, it may have had any key.
			doubt = j.doubtOf(run, r)
		case r.OnceKey != "":
			through = min(through, r.Epoch-1) // A start with that key must come upon it too.
		}
	}

	// The memory is read after the attempts, because gc writes to it before it removes one.
	success, err := memory.Key(ctx, j.OnceKey, j.Publish)
	switch {
	case err != nil:
		return Report{}, err
	case success != nil:
		return j.recall(ctx, run, *success), nil
	case doubt != nil:
		return Report{}, doubt
	}
	return Report{}, memory.KeepKeys(ctx, successes, through)
}

// doubtOf names an earlier attempt that cannot be read. In the journal that is its whole
// directory, since to delete one record would only damage it in another way.
func (s *Store) doubtOf(run journal.Run, r Report) error {
	if s.heads != nil {
		return &journal.RecordError{Path: "in " + s.where(), Err: r.cause}
	}
	return &journal.RecordError{Path: run.Attempt(r.Epoch).Dir, Err: errors.New("the attempt cannot be read")}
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
