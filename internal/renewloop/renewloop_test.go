package renewloop

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// A store has one tied lease. Its time is that of synctest, plus what the process
// has spent frozen or asleep, which no timer sees.
type store struct {
	born                 time.Time
	ttl, expires, missed atomic.Int64
	mustStopBy           atomic.Int64
	paused               atomic.Bool
	trouble              atomic.Pointer[func() error] // runs at the start of each call
	lost                 chan error
	loop                 *Loop
}

func (s *store) now() time.Duration { return time.Since(s.born) + time.Duration(s.missed.Load()) }

func (s *store) left() time.Duration { return time.Duration(s.expires.Load()) - s.now() }

func (s *store) lease() Term { return Term{TTL: time.Duration(s.ttl.Load()), Left: s.left()} }

func (s *store) setTrouble(trouble func() error) { s.trouble.Store(&trouble) }

func (s *store) find() (Term, error) {
	err := (*s.trouble.Load())()
	return s.lease(), err
}

func (s *store) renew() (Term, error) {
	err := (*s.trouble.Load())()
	if err == nil {
		s.expires.Store(int64(s.now()) + s.ttl.Load())
	}
	return s.lease(), err
}

func none() error { return nil }

var errStale = errors.New("stale")

func withLoop(t *testing.T, ttl time.Duration, test func(*testing.T, *store)) {
	withLoopOn(t, ttl, false, test)
}

func withRemoteLoop(t *testing.T, ttl time.Duration, test func(*testing.T, *store)) {
	withLoopOn(t, ttl, true, test)
}

func withLoopOn(t *testing.T, ttl time.Duration, remote bool, test func(*testing.T, *store)) {
	system := clock
	defer func() { clock = system }()
	synctest.Test(t, func(t *testing.T) {
		s := &store{born: time.Now(), lost: make(chan error, 1)}
		clock = func() bootclock.Clock { return bootclock.Clock{Now: s.now} }
		s.ttl.Store(int64(ttl))
		s.expires.Store(int64(ttl))
		s.setTrouble(none)
		s.loop = Start(Lease{Find: s.find, Renew: s.renew, Stale: errStale, Remote: remote}, s.lease(), Holder{
			Paused: s.paused.Load, Lost: func(err error) { s.lost <- err },
			Grace: 5 * time.Second, MustStopBy: func(at time.Duration) { s.mustStopBy.Store(int64(at)) },
		})
		defer func() { _ = s.loop.Stop() }()
		test(t, s)
	})
}

func (s *store) requireKept(t *testing.T, d time.Duration) {
	t.Helper()
	for range 100 {
		time.Sleep(d / 100)
		require.Empty(t, s.lost)
		require.Positive(t, s.left())
	}
}

func TestStoreThatHangsOrFailsIsALossJustBeforeTheLeaseEnds(t *testing.T) {
	for _, hangs := range []bool{true, false} {
		withLoop(t, 30*time.Second, func(t *testing.T, s *store) {
			s.requireKept(t, 47*time.Second)
			s.setTrouble(func() error {
				if hangs {
					<-t.Context().Done()
				}
				return syscall.EIO
			})
			require.ErrorIs(t, <-s.lost, errStale)
			require.GreaterOrEqual(t, s.left(), time.Duration(0))
			require.LessOrEqual(t, s.left(), longestPause)

			before := time.Now()
			require.Error(t, s.loop.Confirm())
			require.Zero(t, time.Since(before), "nothing more is waited for")
		})
	}
}

func TestTroubleThatPassesInTimeIsNoLoss(t *testing.T) {
	withLoop(t, 30*time.Second, func(t *testing.T, s *store) {
		s.setTrouble(func() error {
			time.Sleep(5 * time.Second)
			return syscall.EIO
		})
		s.requireKept(t, 20*time.Second)
		s.setTrouble(none)
		s.requireKept(t, time.Minute)
	})
}

func TestFreezeDuringACallIsNoLoss(t *testing.T) {
	withLoop(t, 30*time.Second, func(t *testing.T, s *store) {
		s.setTrouble(func() error {
			s.setTrouble(none)
			s.missed.Add(int64(time.Hour))
			time.Sleep(3 * tick)
			return nil
		})
		time.Sleep(time.Second)
		s.requireKept(t, time.Minute)
	})
}

func TestPausedLoopRenewsNothingButSeesTheEnd(t *testing.T) {
	withLoop(t, time.Second, func(t *testing.T, s *store) {
		s.paused.Store(true)
		time.Sleep(time.Minute)
		require.Equal(t, time.Second-time.Minute, s.left())
		require.Empty(t, s.lost)
		s.setTrouble(func() error { return errStale })
		require.Equal(t, errStale, <-s.lost)
	})
}

func TestLoopFollowsATTLThatTheTokensHolderShortened(t *testing.T) {
	withLoop(t, time.Hour, func(t *testing.T, s *store) {
		s.ttl.Store(int64(60 * time.Millisecond))
		s.expires.Store(s.ttl.Load())
		time.Sleep(time.Second)
		s.requireKept(t, 3*time.Second)
	})
}

func TestRemoteHolderIsToldInTimeToStopBeforeItsLeaseEnds(t *testing.T) {
	troubles := map[string]func(*testing.T, *store){
		"fails":     func(_ *testing.T, s *store) { s.setTrouble(func() error { return syscall.EIO }) },
		"suspended": func(_ *testing.T, s *store) { s.paused.Store(true) },
		"hangs": func(t *testing.T, s *store) {
			s.setTrouble(func() error { <-t.Context().Done(); return syscall.EIO })
		},
	}
	for name, trouble := range troubles {
		for ttl, grace := range map[time.Duration]time.Duration{900 * time.Millisecond: 300 * time.Millisecond, time.Minute: 5 * time.Second} {
			withRemoteLoop(t, ttl, func(t *testing.T, s *store) {
				for range 100 {
					time.Sleep(ttl / 33)
					require.GreaterOrEqual(t, s.left(), ttl*4/5, "it is renewed every fifth of its TTL")
				}
				trouble(t, s)
				require.ErrorIs(t, <-s.lost, errStale, name)
				require.Equal(t, s.expires.Load()-int64(ttl/10), s.mustStopBy.Load(), name)
				require.GreaterOrEqual(t, s.left(), ttl/10+grace, name)
				require.LessOrEqual(t, s.left(), ttl/10+grace+max(tick, ttl/20), name)
			})
		}
	}
}
