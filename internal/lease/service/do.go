package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/renewloop"
)

// doGrace is how long a function under Do has to return once it is cancelled.
const doGrace = 5 * time.Second

// errClosing is why Close cancels a function under Do.
var errClosing = fmt.Errorf("%w: its store is being closed: %w", ErrStale, fs.ErrClosed)

// KeepRenewed renews a lease until the loop is stopped. l must be fresh from the store, since its
// time left is counted from now. The error that tells the holder of a loss matches [ErrStale].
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
		if !s.running.TryRLock() {
			return errClosing // Close is waiting for the lock, and will end the lease.
		}
		defer s.running.RUnlock()
		if s.closing.Err() != nil {
			return errClosing
		}
		defer context.AfterFunc(s.closing, func() { cancel(errClosing) })()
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

// Close ends the store's tied leases. In a remote store it first cancels the functions that run
// under [Store.Do], and gives them time to return, since no other host could stop them.
func (s *Store) Close() error {
	if s.Remote() != nil {
		s.beginClose()
		returned, done := context.WithTimeout(context.Background(), doGrace)
		go func() {
			s.running.Lock()
			defer s.running.Unlock()
			done()
		}()
		<-returned.Done()
	}
	return s.backend.Close()
}
