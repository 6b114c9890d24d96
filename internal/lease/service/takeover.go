package service

// A takeover is what happens between a grant and its hand-over: the new holder stops the
// commands that still run under the leases which its grant replaces.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/internal/renewloop"
)

// A Takeover says how a claim treats the command of a lease that it replaces.
type Takeover struct {
	// Grace is the time between TERM and KILL.
	Grace time.Duration
	// Lenient hands a grant over with a warning, even if that command cannot be stopped.
	Lenient bool
	// Listener may be nil.
	Listener Listener

	// abort gives the claim up once it is closed. It is apart from the claim's context, which
	// can no longer report a cancellation once its deadline has passed.
	abort <-chan struct{}
}

// DefaultTakeover is that of a caller who has no say in it.
var DefaultTakeover = Takeover{Grace: 5 * time.Second}

// A Listener hears what a claim waits for, and what it could not do.
type Listener interface {
	Waiting(obstacle string)
	Warn(message string)
}

// interimTTL is the most that an untied lease has left during its takeover. Nobody
// has its token yet, so if the claimant is killed, only time can end it.
const interimTTL = 2 * time.Second

// ErrHung marks a failure after which a call to the store has not returned. The caller
// should make no other call, not even Close.
var ErrHung = errors.New("the store does not answer")

// hung makes an error match ErrHung too, and keeps its words.
type hung struct{ error }

func (h hung) Unwrap() []error { return []error{h.error, ErrHung} }

// grant calls acquire, and then stops every tree whose lease has ended and conflicts with the
// new one. Every claim comes through here, so no lease is handed over without its takeover. An
// error leaves no lease behind.
//
// A deadline of ctx is for the wait in the queue. Only cancellation cuts a takeover short.
func (s *Store) grant(ctx context.Context, how Takeover, acquire func() (Lease, error)) (Lease, error) {
	if err := s.refuseSecondMount(ctx); err != nil {
		return Lease{}, err
	}
	granted, err := acquire()
	if err != nil {
		return Lease{}, err
	}
	taken, err := s.takeOver(ctx, how, granted)
	if err == nil {
		return taken, nil
	}
	if !errors.Is(err, ErrHung) {
		s.giveBack(context.WithoutCancel(ctx), granted)
	}
	return Lease{}, err
}

// giveBack ends a lease that is not handed over. If that fails, its TTL or its process's end does.
func (s *Store) giveBack(ctx context.Context, granted Lease) {
	if granted.Previous == nil {
		_ = s.backend.Release(ctx, granted.Token)
		return
	}
	// Break it, because after a release the next holder would not be told that work may be half done.
	_ = s.backend.Break(ctx, rules.Breakage{Token: granted.Token, By: granted.Owner, Why: rules.GivenBack})
}

// takeOver stops the trees that are in a grant's way. If there was any, the lease starts afresh.
func (s *Store) takeOver(ctx context.Context, how Takeover, granted Lease) (Lease, error) {
	steady := context.WithoutCancel(ctx)
	inTheWay, err := s.predecessors(steady, granted)
	if err != nil || len(inTheWay) == 0 {
		return granted, err
	}
	if granted.Previous == nil && s.Remote() != nil {
		// A shared store tells only the claim that displaces a lease, and that one may have been
		// refused. The tree's record has to stand in for it.
		granted.Previous = inTheWay[0].ending(granted)
	}
	own := granted
	if !own.Tied && own.TTL > interimTTL && s.Remote() == nil {
		if own, err = s.backend.Renew(steady, own.Token, interimTTL); err != nil {
			return Lease{}, err
		}
	}
	// The loop is given nobody to tell of a loss, since the trees must be stopped even then.
	loop := s.KeepRenewed(own, renewloop.Holder{})
	err = how.stopAll(ctx, inTheWay)
	var renewed Lease
	if err = cmp.Or(err, loop.Stop()); err == nil {
		err = loop.Bounded(func() (err error) {
			renewed, err = s.backend.Renew(steady, own.Token, granted.TTL)
			return err
		})
	}
	switch {
	case err == nil:
		renewed.Previous = granted.Previous // A renewal does not report it.
		return renewed, nil
	case loop.Hung():
		return Lease{}, hung{err}
	}
	return Lease{}, err
}

// keeperPatience is how long a tree that is out of our reach is left to its own keeper, which
// takes a moment to notice that its lease has ended.
const keeperPatience = time.Second

// stopAll stops the trees side by side, so that many readers take one grace between them.
func (how Takeover) stopAll(ctx context.Context, inTheWay []predecessor) error {
	outcomes := make([]<-chan error, len(inTheWay))
	for i, p := range inTheWay {
		outcomes[i] = how.beginStop(p)
	}
	var refusal error
	for i, p := range inTheWay {
		left, err := how.await(ctx, outcomes[i])
		if err != nil {
			return err
		}
		problem := fmt.Sprintf("the command of token %d may still run: %v", p.file.Token, left)
		wayOn := fmt.Sprintf("once it is gone, run `fencepost break %d --why TEXT`", p.file.Token)
		switch {
		case left == nil:
			how.forget(p)
		case p.file.IsWaived():
			how.warn(problem + "; going on, because its lease was broken")
			how.forget(p)
		case how.Lenient && errors.Is(left, proctree.ErrNoneFound):
			// No later scan could find more, so warn once and drop the record.
			how.warn(fmt.Sprintf("nothing more of the command of token %d is found, but %v", p.file.Token, left))
			how.forget(p)
		case how.Lenient || refusal != nil:
			how.warn(fmt.Sprintf("%s; %s, or delete %s", problem, wayOn, p.file.Path()))
		default:
			refusal = p.refusal(fmt.Sprintf("%s; %s, or delete %s; --strict=false goes on beside it", problem, wayOn, p.file.Path()))
		}
	}
	return refusal
}

// await returns the outcome of a stop, unless the claim is cancelled first.
func (how Takeover) await(ctx context.Context, outcome <-chan error) (left, cancelled error) {
	for done := ctx.Done(); ; done = nil {
		select {
		case left = <-outcome:
			return left, nil
		case <-how.abort:
			return nil, context.Canceled
		case <-done:
			if errors.Is(ctx.Err(), context.Canceled) {
				return nil, ctx.Err()
			}
		}
	}
}

// beginStop starts to stop p's tree. The channel gives nil once nothing of it runs under this
// store, or else the reason why something may.
func (how Takeover) beginStop(p predecessor) <-chan error {
	alive, err := p.running()
	if len(alive) > 0 && how.Listener != nil {
		how.Listener.Waiting("stopping an earlier holder's " + proctree.Describe(alive))
	}
	outcome := make(chan error, 1)
	go func() {
		if len(alive) > 0 {
			if alive, err = p.record.Marks.Stop(how.Grace); len(alive) > 0 {
				err = fmt.Errorf("cannot stop %s", proctree.Describe(alive))
			}
		}
		if err != nil && !how.Lenient && p.unreadable == nil && !p.file.IsWaived() && p.endsWithin(keeperPatience) {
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
func (how Takeover) forget(p predecessor) {
	if p.record.Marks.TempDir != "" {
		if alive, err := p.file.Survivors(p.record); err == nil && len(alive) == 0 {
			if err := p.record.Marks.RemoveTempDir(); err != nil {
				how.warn(err.Error())
			}
		}
	}
	_ = p.file.Remove()
}

func (how Takeover) warn(message string) {
	if how.Listener != nil {
		how.Listener.Warn(message)
	}
}
