package succession

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/lease/trees"
)

// keeperPatience is how long a tree that is out of our reach is left to its own keeper, which
// takes a moment to notice that its lease has ended.
const keeperPatience = time.Second

// stopAll stops the trees side by side, so that many readers take one grace between them.
func (s successor) stopAll(ctx context.Context, inTheWay []predecessor) error {
	outcomes := make([]<-chan error, len(inTheWay))
	for i, p := range inTheWay {
		outcomes[i] = s.beginStop(p)
	}
	var refusal error
	for i, p := range inTheWay {
		left, err := s.await(ctx, outcomes[i])
		if err != nil {
			return err
		}
		problem := fmt.Sprintf("the command of token %d may still run: %v", p.file.Token, left)
		wayOn := fmt.Sprintf("once it is gone, run `fencepost break %d --why TEXT`", p.file.Token)
		switch {
		case left == nil:
			s.forget(p)
		case p.file.IsWaived():
			s.warn(problem + "; going on, because its lease was broken")
			s.forget(p)
		case s.Lenient && errors.Is(left, childproc.ErrNoneFound):
			// No later look would find more, so this is said once.
			s.warn(fmt.Sprintf("nothing more of the command of token %d is found, but %v", p.file.Token, left))
			s.forget(p)
		case s.Lenient || refusal != nil:
			s.warn(fmt.Sprintf("%s; %s, or delete %s", problem, wayOn, p.file.Path()))
		default:
			refusal = p.refusal(fmt.Sprintf("%s; %s, or delete %s; --strict=false goes on beside it", problem, wayOn, p.file.Path()))
		}
	}
	return refusal
}

// await returns the outcome of a stop, unless the claim is cancelled first.
func (s successor) await(ctx context.Context, outcome <-chan error) (left, cancelled error) {
	for done := ctx.Done(); ; done = nil {
		select {
		case left = <-outcome:
			return left, nil
		case <-s.Abort:
			return nil, context.Canceled
		case <-done:
			if errors.Is(ctx.Err(), context.Canceled) {
				return nil, ctx.Err()
			}
		}
	}
}

// beginStop returns a channel that gives nil once p stands for nothing that runs under
// this store, or else the reason why it may.
func (s successor) beginStop(p predecessor) <-chan error {
	alive, err := p.running()
	if len(alive) > 0 && s.Listener != nil {
		s.Listener.Waiting("stopping an earlier holder's " + childproc.Describe(alive))
	}
	outcome := make(chan error, 1)
	go func() {
		if len(alive) > 0 {
			if alive, err = p.record.Marks.Stop(s.Grace); len(alive) > 0 {
				err = fmt.Errorf("cannot stop %s", childproc.Describe(alive))
			}
		}
		if err != nil && !s.Lenient && p.unreadable == nil && !p.file.IsWaived() && p.endsWithin(keeperPatience) {
			err = nil
		}
		outcome <- err
	}()
	return outcome
}

// endsWithin waits for the record to go. A keeper removes it once it has stopped its tree.
func (p predecessor) endsWithin(patience time.Duration) bool {
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if _, err := p.file.Read(); errors.Is(err, trees.ErrNoTree) {
			return true
		}
	}
	return false
}

// forget removes the record of a tree that is out of the way, and its temporary directory
// unless the tree may live on, as under the store that this one was copied from.
func (s successor) forget(p predecessor) {
	if p.record.Marks.TempDir != "" {
		if alive, err := p.file.Survivors(p.record); err == nil && len(alive) == 0 {
			if err := p.record.Marks.RemoveTempDir(); err != nil {
				s.warn(err.Error())
			}
		}
	}
	_ = p.file.Remove()
}

func (s successor) warn(message string) {
	if s.Listener != nil {
		s.Listener.Warn(message)
	}
}
