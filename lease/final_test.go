package lease

import (
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/rules"
)

// renewLate appends a renewal whose clock was read at an earlier time, as that of a
// frozen process is. It does nothing after that, like a renewer of an older version.
func (w *world) renewLate(token Token, meanwhile func()) rules.Outcome {
	config := w.config()
	config.Dir = stepDir{config.Dir, onFirstAppend(meanwhile)}
	v, err := w.rawLogWith(config).append(rules.Op{Kind: rules.OpRenew, Token: rules.Token(token), TTL: 10 * ttl})
	require.NoError(w.t, err)
	return v.Outcome
}

func TestATokenThatWasCalledStaleIsNotRevivedByAFrozenRenewer(t *testing.T) {
	for name, call := range map[string]func(*world, *Store, Token) error{
		"break":   func(_ *world, s *Store, token Token) error { return s.Break(ctx, token, "", "") },
		"release": func(_ *world, s *Store, token Token) error { return s.Release(ctx, token) },
		"check":   func(_ *world, s *Store, token Token) error { return s.Check(ctx, token) },
		"write":   func(w *world, s *Store, token Token) error { return w.write(s, token, "a", "x") },
		"renew": func(_ *world, s *Store, token Token) error {
			_, err := s.Renew(ctx, token, 0)
			return err
		},
	} {
		w := newWorld(t)
		s := w.open()
		token := w.claim(s, request(w.file("a")))
		require.Equal(t, rules.Refused, w.renewLate(token, func() {
			w.pass(ttl)
			require.ErrorIs(t, call(w, s, token), ErrStale, name)
		}), name)
		before := contents(t, w.Dir)
		require.ErrorIs(t, call(w, s, token), ErrStale, name)
		require.Equal(t, before, contents(t, w.Dir), "one record is enough")
	}
}

func TestABreakEndsALeaseThatALateRenewalRevivesUnderIt(t *testing.T) {
	w := newWorld(t)
	token := w.claim(w.open(), request(Lock("a")))
	resume, renewed := make(chan struct{}), make(chan rules.Outcome)
	go func() { renewed <- w.renewLate(token, func() { resume <- struct{}{}; <-resume }) }()
	<-resume
	w.pass(ttl)
	require.NoError(t, w.late(func() {
		resume <- struct{}{}
		require.Equal(t, rules.Accepted, <-renewed)
	}).Break(ctx, token, "", ""))
	require.ErrorIs(t, w.open().Check(ctx, token), ErrStale)
}

// An older version's break of an expired lease appends nothing, so only the renewer can honour it.
func TestARenewalThatMayHaveMissedTheExpiryEndsItsLease(t *testing.T) {
	w := newWorld(t)
	token := w.claim(w.open(), request(Lock("a")))
	_, err := w.late(func() { w.pass(ttl) }).Renew(ctx, token, 10*ttl)
	require.ErrorIs(t, err, ErrStale)
	require.Empty(t, w.status().Leases)
}

func TestASlowRenewalSparesALeaseThatAnotherRenewedInTime(t *testing.T) {
	for _, appendsFirst := range []bool{false, true} {
		w := newWorld(t)
		token := w.claim(w.open(), request(Lock("a")))
		other := sync.OnceFunc(func() {
			_, err := w.open().Renew(ctx, token, 20*ttl)
			require.NoError(t, err)
			w.pass(ttl)
		})
		config, appended := w.config(), false
		now := config.Clock.Now
		config.Clock.Now = func() time.Duration {
			if appended {
				other()
			}
			return now()
		}
		config.Dir = stepDir{config.Dir, onFirstAppend(func() {
			if !appendsFirst {
				other()
			}
			appended = true
		})}
		_, err := w.openWith(config).Renew(ctx, token, 10*ttl)
		require.NoError(t, err)
		require.Len(t, w.status().Leases, 1)
	}
}

func TestABreakThatCannotBeRecordedDoesNotSayStale(t *testing.T) {
	w := newWorld(t)
	token := w.claim(w.open(), request(Lock("a")))
	w.pass(ttl)
	s := w.openStepped(func(call string, _ []byte) error {
		if call == "append" {
			return syscall.ENOSPC
		}
		return nil
	})
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
	require.Equal(t, "error", outcomeOf(s.Break(ctx, token, "", "")))
}

func TestTheBreakOfADeadHoldersLeaseOutlastsItsLockFile(t *testing.T) {
	w := newWorld(t)
	s, holder := w.open(), w.start()
	token := holder.claim(tied(Lock("a")))
	w.kill(holder, token)
	require.ErrorIs(t, s.Break(ctx, token, "", ""), ErrStale)
	require.NoError(t, os.Remove(w.lockFiles()[0]))
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
}

func TestTheBreakOfAnExpiredLeaseCallsOffItsWrite(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(w.file("target")))
	require.ErrorIs(t, w.frozenWrite(token, "target", true, func() {
		w.pass(ttl)
		require.ErrorIs(t, s.Break(ctx, token, "", ""), ErrStale)
	}), ErrStale)
	require.Empty(t, w.files())
}
