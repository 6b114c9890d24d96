package attempt

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// LastSuccess reports the latest attempt of a run that finished with 0, even if [Store.GC] has
// removed it. The report then has no command, fence, workspace or log. Its Epoch is 0 if no
// success is on record.
func (s *Store) LastSuccess(ctx context.Context, runID string) (Report, error) {
	last := Report{RunID: runID}
	if _, err := s.newCall(ctx, Options{}); err != nil {
		return last, err
	}
	run, err := s.run(runID)
	if err != nil {
		return last, err
	}
	stored, err := s.between(ctx, run, 0, math.MaxInt)
	var removed *journal.Success
	if err == nil {
		removed, err = s.memory(run).Last(ctx)
	}
	if err != nil {
		return last, fmt.Errorf("read run %s: %w", runID, err)
	}
	for _, r := range stored {
		if r.Succeeded() {
			last = r
		}
	}
	if removed != nil && removed.Epoch > last.Epoch {
		return reportOf(runID, *removed), nil
	}
	return last, nil
}

func (s *Store) memory(run journal.Run) journal.Memory {
	if s.heads != nil {
		return s.heads.Memory(run.ID)
	}
	return run.Memory()
}

// between reports, in order, the stored attempts that lie between two epochs. In a shared
// store that may include one whose epoch cannot be read.
func (s *Store) between(ctx context.Context, run journal.Run, after, before int) (reports []Report, err error) {
	// Up to this many, it is cheaper to ask for each epoch than to list a long history.
	const few = 16
	var epochs []int
	switch {
	case before-after <= few:
		for epoch := after + 1; epoch < before; epoch++ {
			epochs = append(epochs, epoch)
		}
	case s.heads != nil:
		entries, err := s.entries(ctx, []string{run.ID})
		for _, e := range entries {
			if e.Damage != nil || after < e.Epoch && e.Epoch < before {
				reports = append(reports, s.rowOf(e))
			}
		}
		return reports, err
	default:
		if epochs, err = run.Epochs(); err != nil {
			return nil, err
		}
		epochs = slices.DeleteFunc(epochs, func(epoch int) bool { return epoch <= after || epoch >= before })
	}
	for _, epoch := range epochs {
		r, err := s.earlierAttempt(ctx, run, epoch)
		if err != nil {
			return nil, err
		} else if r.State != "" {
			reports = append(reports, r)
		}
	}
	return reports, nil
}

// earlierAttempt reports an attempt before the run's last. It has no State if it is not stored.
func (s *Store) earlierAttempt(ctx context.Context, run journal.Run, epoch int) (Report, error) {
	if s.heads != nil {
		e, err := s.heads.Earlier(ctx, run.ID, epoch)
		return s.rowOf(e), err
	}
	if _, r := read(run.Attempt(epoch)); !r.gone() {
		return r, ctx.Err()
	}
	return Report{}, ctx.Err()
}

// recall reports a success from its attempt, which tells more, if that is still stored.
func (s *Store) recall(ctx context.Context, run journal.Run, success journal.Success) Report {
	if r, _ := s.earlierAttempt(ctx, run, success.Epoch); r.Succeeded() && r.StartedAt.Equal(success.StartedAt) {
		return r
	}
	return reportOf(run.ID, success)
}

func successOf(r Report) journal.Success {
	s := journal.Success{
		Epoch: r.Epoch, OnceKey: r.OnceKey, Proof: string(r.Proof), Host: r.Host,
		StartedAt: r.StartedAt, EndedAt: r.EndedAt, Stopped: verdictOf(r).Stopped,
	}
	if r.Publication != nil && r.Publication.Published {
		s.Published = r.Publication.Path
	}
	return s
}

func reportOf(runID string, s journal.Success) Report {
	r := Report{
		RunID: runID, Epoch: s.Epoch, State: StateFinished, ExitCode: new(0), Proof: Proof(s.Proof),
		OnceKey: s.OnceKey, Host: s.Host, StartedAt: s.StartedAt, EndedAt: s.EndedAt,
	}
	for _, p := range s.Stopped {
		r.Stopped = append(r.Stopped, Process(p))
	}
	if s.Published != "" {
		r.Publication = &Publication{Path: s.Published, Published: true}
	}
	return r
}

// A legacy is what a run must remember of the attempts that gc is about to remove.
type legacy struct {
	keyed []journal.Success
	// last is the run's last success, if that is among them.
	last *journal.Success
}

// legacyOf takes all of a run's attempts, in order.
func legacyOf(attempts []Report, doomed []int) (l legacy) {
	for _, r := range attempts {
		if !r.Succeeded() {
			continue
		}
		l.last = nil
		if _, goes := slices.BinarySearch(doomed, r.Epoch); goes {
			l.last = new(successOf(r))
			if r.OnceKey != "" {
				l.keyed = append(l.keyed, *l.last)
			}
		}
	}
	return l
}

// needs reports whether an epoch must stay until the legacy is kept.
func (l legacy) needs(epoch int) bool {
	_, keyed := slices.BinarySearchFunc(l.keyed, epoch, func(s journal.Success, epoch int) int { return s.Epoch - epoch })
	return keyed || l.last != nil && l.last.Epoch == epoch
}

func (l legacy) keepIn(ctx context.Context, memory journal.Memory) (err error) {
	if len(l.keyed) > 0 {
		err = memory.KeepKeys(ctx, l.keyed, 0)
	}
	if l.last != nil {
		err = errors.Join(err, memory.KeepLast(ctx, *l.last))
	}
	return err
}
