package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/internal/renewloop"
)

// A lease can end while its command still runs, as when the command is frozen or its keeper is
// killed. So after every grant, and before the claim returns, the new holder stops the commands of
// the leases that it replaces. This file calls that a takeover.

// A Takeover says how a claim treats the command of a lease that it replaces.
type Takeover struct {
	// Grace is the time between TERM and KILL.
	Grace time.Duration
	// Lenient keeps the new lease, with a warning, even if that command cannot be stopped.
	Lenient bool
	// Listener may be nil.
	Listener Listener

	// abort gives the claim up once it is closed. The claim's context is not enough for that,
	// because it cannot report a cancellation after its deadline has passed.
	abort <-chan struct{}
	// wait ends when the claim may wait no longer. It is nil for one that may not wait at all.
	wait context.Context
}

// DefaultTakeover is for the callers that offer no options for it.
var DefaultTakeover = Takeover{Grace: 5 * time.Second}

// A Listener is told what a claim is waiting for, and gets its warnings.
type Listener interface {
	Waiting(obstacle string)
	Warn(message string)
}

// interimTTL is the TTL of an untied lease during its takeover. Nobody has been given its token
// yet, so if the claimant is killed, nobody can release it, and it should run out soon.
const interimTTL = 2 * time.Second

// ErrHung marks a failure after which a call to the store has not returned. The caller
// should make no other call, not even Close.
var ErrHung = renewloop.ErrHung

// hung wraps an error so that it also matches ErrHung, without changing its message.
type hung struct{ error }

func (h hung) Unwrap() []error { return []error{h.error, ErrHung} }

// grant calls acquire, and then does the takeover. Every claim comes through here, so no lease is
// returned without one. After an error the caller has no lease.
//
// A deadline of ctx limits only the wait in the queue. It takes a cancellation to cut a takeover
// short.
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

// giveBack ends a lease whose takeover has failed. If that fails too, the lease ends with its TTL
// or its process.
func (s *Store) giveBack(ctx context.Context, granted Lease) {
	if granted.Previous == nil {
		_ = s.backend.Release(ctx, granted.Token)
		return
	}
	// Break it, because after a release the next holder would not be told that work may be half done.
	_ = s.backend.Break(ctx, rules.Breakage{Token: granted.Token, By: granted.Owner, Why: rules.GivenBack})
}

// takeOver stops the trees that are in a new lease's way. That can take long, so if there were any,
// it renews the lease before it returns.
func (s *Store) takeOver(ctx context.Context, how Takeover, granted Lease) (Lease, error) {
	steady := context.WithoutCancel(ctx)
	inTheWay, err := s.predecessors(steady, granted)
	if err != nil || len(inTheWay) == 0 {
		return granted, err
	}
	if granted.Previous == nil && s.Remote() != nil {
		// A remote store reports the previous lease only to the claim that removed it, and that
		// claim may have been refused. So take the previous lease from the tree's record.
		granted.Previous = inTheWay[0].ending(granted)
	}
	own := granted
	if !own.Tied && own.TTL > interimTTL && s.Remote() == nil {
		if own, err = s.backend.Renew(steady, own.Token, interimTTL); err != nil {
			return Lease{}, err
		}
	}
	// Keep the lease renewed meanwhile. There is no callback for its loss, since the trees must be
	// stopped even then.
	loop := s.KeepRenewed(own, renewloop.Holder{})
	err = how.stopAll(ctx, inTheWay)
	var renewed Lease
	if err = cmp.Or(err, loop.Stop()); err == nil {
		err = loop.Bounded(func() (err error) {
			_, _ = s.records(steady) // A remote store then drops its copies of the records of trees that are gone.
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

// keeperPatience is how long to wait for a tree's own keeper to stop it, if this process cannot. A
// keeper takes a moment to notice that its lease has ended.
const keeperPatience = time.Second

// stopAll stops all the trees at the same time, so that it waits out the grace period only once.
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
		remedy := fmt.Sprintf("once it is gone, run `fencepost break %d --why TEXT`", p.file.Token)
		switch {
		case left == nil:
			if p.file.Servers() != "" { // A keeper that ends by itself removes that.
				how.warn(p.serversAtWork() + "; its keeper was killed, so nothing more can be learned")
			}
			how.forget(p)
		case p.file.IsWaived():
			how.warn(problem + "; going on, because its lease was broken")
			how.forget(p)
		case errors.Is(left, errDraining) && !how.Lenient:
			refusal = cmp.Or(refusal, p.refusal(fmt.Sprintf("%s; use --wait to wait for it, or once that work has ended, `fencepost break %d --why TEXT`", p.serversAtWork(), p.file.Token)))
		case how.Lenient && errors.Is(left, proctree.ErrNoneFound):
			// No later scan could find more, so warn once and drop the record.
			how.warn(fmt.Sprintf("nothing more of the command of token %d is found, but %v", p.file.Token, left))
			how.forget(p)
		case how.Lenient || refusal != nil:
			how.warn(fmt.Sprintf("%s; %s, or delete %s", problem, remedy, p.file.Path()))
		default:
			refusal = p.refusal(fmt.Sprintf("%s; %s, or delete %s; --strict=false goes on beside it", problem, remedy, p.file.Path()))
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

// beginStop starts to stop p's tree. The channel gives nil once the tree is gone, or else the
// reason why it may still run.
func (how Takeover) beginStop(p predecessor) <-chan error {
	alive, err := p.running()
	wasDraining := proctree.OnlyDraining(alive) && p.file.Servers() != ""
	if len(alive) > 0 && !wasDraining && how.Listener != nil {
		how.Listener.Waiting("stopping an earlier holder's " + proctree.Describe(alive))
	}
	outcome := make(chan error, 1)
	go func() {
		if len(alive) > 0 && !wasDraining {
			alive, err = p.record.Marks.Stop(how.Grace)
		}
		if proctree.OnlyDraining(alive) {
			outcome <- how.awaitServers(p, alive)
			return
		} else if len(alive) > 0 {
			err = fmt.Errorf("cannot stop %s", proctree.Describe(alive))
		}
		if err != nil && !how.Lenient && p.unreadable == nil && !p.file.IsWaived() && p.endsWithin(keeperPatience) {
			err = nil
		}
		outcome <- err
	}()
	return outcome
}

var errDraining = errors.New("a server that it was talking to has not hung up")

// awaitServers waits, for as long as the claim may, until the keepers of a tree that is gone have
// seen its servers hang up. If the tree's lease is broken again, it kills the keepers instead.
func (how Takeover) awaitServers(p predecessor, keepers []proctree.Process) error {
	mayWait := func() bool { return how.wait != nil && how.wait.Err() == nil }
	if mayWait() && how.Listener != nil {
		how.Listener.Waiting(p.serversAtWork())
	}
	for ; slices.ContainsFunc(keepers, p.isDraining); time.Sleep(20 * time.Millisecond) {
		if p.file.IsWaived() {
			for _, keeper := range keepers {
				_ = keeper.Signal(syscall.SIGKILL)
			}
			return errDraining
		} else if !mayWait() {
			return errDraining
		}
	}
	how.Listener = nil
	return <-how.beginStop(p) // The keepers are about to exit, and a stop waits for that.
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

// forget removes the record of a tree that is no longer in the way. It also removes the tree's
// temporary directory, unless the tree may still run, as it may under the store that this one was
// copied from.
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
