package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"time"

	"github.com/fencepost/fencepost/internal/renewloop"
)

// doGrace is how long a function under Do has to return once it is cancelled.
const doGrace = 5 * time.Second

// errClosing is why Close cancels a function under Do.
var errClosing = fmt.Errorf("%w: its store is being closed: %w", ErrStale, fs.ErrClosed)

// KeepRenewed renews a lease that was just looked at, until the loop is stopped. The error that
// tells the holder of a loss matches [ErrStale].
func (s *Store) KeepRenewed(l Lease, holder renewloop.Holder) *renewloop.Loop {
	termOf := func(l Lease, err error) (renewloop.Term, error) {
		return renewloop.Term{TTL: l.TTL, Left: l.Left, Until: l.Until}, err
	}
	first, _ := termOf(l, nil)
	return renewloop.Start(renewloop.Lease{
		Find:  func() (renewloop.Term, error) { return termOf(s.backend.Find(context.Background(), l.Token)) },
		Renew: func() (renewloop.Term, error) { return termOf(s.backend.Renew(context.Background(), l.Token, 0)) },
		Stale: ErrStale, Name: strconv.FormatInt(int64(l.Token), 10), Remote: s.Remote() != nil,
	}, first, holder)
}

// Do keeps a lease that was just granted renewed while fn runs, and then releases it, even if fn
// panics. If the lease is lost, fn's context is cancelled, and the error says so.
func (s *Store) Do(ctx context.Context, l Lease, fn func(context.Context) error) (err error) {
	work, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if s.Remote() != nil {
		returned, err := s.running.add(cancel)
		if err != nil {
			return err // Close ends the lease.
		}
		defer returned()
	}
	loop := s.KeepRenewed(l, renewloop.Holder{Lost: cancel, Grace: doGrace})
	defer func() {
		lost := loop.Stop()
		release := func() error { return s.Release(ctx, l.Token) }
		if lost == nil {
			lost = release()
		} else {
			_ = loop.Bounded(release)
		}
		if lost == nil && errors.Is(context.Cause(work), errClosing) {
			lost = errClosing
		}
		if lost != nil && !errors.Is(err, lost) {
			err = errors.Join(err, lost)
		}
	}()
	return fn(work)
}

// runningFuncs lists the functions that are running under [Store.Do], so that the store can
// wait for them before it closes.
type runningFuncs struct {
	mu sync.Mutex
	// ended is nil until cancelAll.
	ended error
	// running has each function's cancel, by the channel that is closed when it returns.
	running map[chan struct{}]func(error)
}

// add adds a function that is about to run. If cancelAll has been called, it adds nothing, and
// returns the error that cancelAll was given.
func (w *runningFuncs) add(cancel func(error)) (returned func(), err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended != nil {
		return nil, w.ended
	}
	if w.running == nil {
		w.running = map[chan struct{}]func(error){}
	}
	done := make(chan struct{})
	w.running[done] = cancel
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.running, done)
		close(done)
	}, nil
}

// cancelAll cancels each function, and waits until all have returned or grace is over.
func (w *runningFuncs) cancelAll(why error, grace time.Duration) {
	w.mu.Lock()
	w.ended = why
	var waits []chan struct{}
	for done, cancel := range w.running {
		cancel(why)
		waits = append(waits, done)
	}
	w.mu.Unlock()
	over := time.After(grace)
	for _, done := range waits {
		select {
		case <-done:
		case <-over:
			return
		}
	}
}
