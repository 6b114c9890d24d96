// Package succession is the takeover: before a grant is handed over, it stops the commands
// that ran under the leases which the grant replaces. Package lease calls it for every claim,
// so it is the same for the command, the server, the hooks and a library's user.
package succession

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/fencepost/fencepost/internal/lease/backend"
	"github.com/fencepost/fencepost/internal/lease/renewal"
	"github.com/fencepost/fencepost/internal/lease/rules"
)

// interimTTL is the most that an untied lease has left during its takeover. Nobody
// has its token yet, so if the claimant is killed, only time can end it.
const interimTTL = 2 * time.Second

// ErrHung marks a failure after which a call to the store has not returned. The caller
// should wait for no other.
var ErrHung = errors.New("the store does not answer")

// Claim calls acquire, and then stops every tree whose lease has ended and conflicts with
// the new one. If there was any, the lease starts afresh. An error leaves no lease behind.
//
// A deadline of ctx is for the wait in the queue. Only cancellation cuts a takeover short.
func Claim(ctx context.Context, store backend.Backend, how backend.Takeover, acquire func() (backend.Lease, error)) (backend.Lease, error) {
	if err := refuseSecondMount(ctx, store); err != nil {
		return backend.Lease{}, err
	}
	granted, err := acquire()
	if err != nil {
		return backend.Lease{}, err
	}
	s := successor{Takeover: how, store: store}
	taken, err := s.takeOver(ctx, granted)
	if err != nil {
		if !errors.Is(err, ErrHung) {
			giveBack(context.WithoutCancel(ctx), store, granted)
		}
		return backend.Lease{}, err
	}
	return taken, nil
}

// giveBack ends a lease that is not handed over. If that fails, its TTL or its process's end does.
func giveBack(ctx context.Context, store backend.Backend, granted backend.Lease) {
	if granted.Previous == nil {
		_ = store.Release(ctx, granted.Token)
		return
	}
	// After a release, the next holder would not be told that work may be half done.
	_ = store.Break(ctx, rules.Breakage{Token: granted.Token, By: granted.Owner, Why: rules.GivenBack})
}

// A successor is the holder of a new lease, until it has taken over.
type successor struct {
	backend.Takeover
	store backend.Backend
}

func (s successor) takeOver(ctx context.Context, granted backend.Lease) (backend.Lease, error) {
	steady := context.WithoutCancel(ctx)
	inTheWay, err := predecessors(steady, s.store, granted)
	if err != nil || len(inTheWay) == 0 {
		return granted, err
	}
	if granted.Previous == nil && backend.IsRemote(s.store) {
		// Such a store tells only the claim that displaces a lease, which may have been refused.
		granted.Previous = inTheWay[0].ending(granted)
	}
	own := granted
	if !own.Tied && own.TTL > interimTTL && !backend.IsRemote(s.store) {
		if own, err = s.store.Renew(steady, own.Token, interimTTL); err != nil {
			return backend.Lease{}, err
		}
	}
	// The trees must be stopped even if the lease is lost meanwhile.
	loop := renewal.Start(s.store, own, renewal.Holder{})
	err = s.stopAll(ctx, inTheWay)
	var renewed backend.Lease
	if err = cmp.Or(err, loop.Stop()); err == nil {
		err = loop.Bounded(func() (err error) {
			renewed, err = s.store.Renew(steady, own.Token, granted.TTL)
			return err
		})
	}
	switch {
	case err == nil:
		renewed.Previous = granted.Previous // A renewal does not report it.
		return renewed, nil
	case loop.Hung():
		return backend.Lease{}, hung{err}
	}
	return backend.Lease{}, err
}

// hung makes an error match ErrHung too, and keeps its words.
type hung struct{ error }

func (h hung) Unwrap() []error { return []error{h.error, ErrHung} }
