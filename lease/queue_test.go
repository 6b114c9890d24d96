package lease

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fencepost/fencepost/testhelpers"
)

// queue starts a process that waits for locks, and returns once it has its place.
func (w *world) queue(owner string, names ...string) client {
	req := Request{TTL: ttl, Owner: owner}
	for _, name := range names {
		req.Resources = append(req.Resources, Lock(name))
	}
	return w.queueFor(req)
}

func (w *world) queueFor(req Request) client {
	n, c := len(w.status().Waiters), w.start()
	c.send(command{Do: "acquire", Request: req})
	w.untilWaiting(n + 1)
	return c
}

func TestWaitersAreServedInOrderAcrossRotations(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	var waiters []client
	for i := range 4 {
		waiters = append(waiters, w.queue(fmt.Sprint(i), "a"))
	}
	w.rotate(2)
	require.Equal(t, Waiter{Owner: "0", Claims: []Claim{{KindLock, "a", "a"}}}, w.status().Waiters[0])
	require.ErrorContains(t, w.refusal(s, request(Lock("a"))), "; 4 waiting")
	for _, waiter := range waiters {
		require.NoError(t, s.Release(ctx, token))
		w.refused(s, request(Lock("a")))
		token = waiter.result().Token
	}
	require.Empty(t, w.status().Waiters)
}

// The world's clock stands still in these tests, so a place never lapses unless time is passed.
func TestAKilledWaiterDelaysNobody(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("x")))
	a, b, c, d := w.queue("a", "x"), w.queue("b", "x"), w.queue("c", "x"), w.queue("d", "x")
	a.Kill()
	b.Kill()
	d.Kill()
	w.untilWaiting(1)
	require.NoError(t, s.Release(ctx, token))
	require.NoError(t, s.Release(ctx, c.result().Token))
	w.claim(s, request(Lock("x")))
}

func TestTheNextClaimRemovesADeadWaitersFiles(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second, time.Minute} {
		w := newWorld(t)
		s := w.open()
		token := w.claim(s, request(Lock("x")))
		w.queue("", "x").Kill()
		w.untilWaiting(0)
		w.pass(pause)
		require.NoError(t, s.Release(ctx, token))
		w.claim(s, request(Lock("x")))
		require.Empty(t, w.lockFiles(), pause)
	}
}

func TestAClaimThatIsCancelledOrFailsAtAnyStepLeavesNoLease(t *testing.T) {
	testhelpers.Slow(t, "failing every step in turn")
	t.Parallel()
	for _, fault := range []error{nil, syscall.EIO} {
		for n, reached := 1, true; reached; n++ {
			w := newWorld(t)
			w.claim(w.open(), request(Lock("a")))
			w.pass(ttl)
			calling, cancel := context.WithCancel(ctx)
			calls := 0
			s := w.openStepped(func(string, []byte) error {
				calls++
				if calls != n {
					return nil
				}
				cancel()
				return fault
			})
			l, err := s.Acquire(calling, request(Lock("a")))
			reached = calling.Err() != nil
			cancel()
			if err == nil {
				require.NoError(t, w.open().Release(ctx, l.Token))
			}
			require.Empty(t, w.status().Leases, "call %d: %v", n, err)
		}
	}
}

func TestALivingWaiterKeepsItsPlace(t *testing.T) {
	w := newWorld(t)
	w.claim(w.open(), request(Lock("x")))
	w.queue("a", "x")
	w.queue("b", "x")
	for range 3 {
		w.pass(time.Second)
		w.untilWaiting(2)
		require.Equal(t, "a", w.status().Waiters[0].Owner)
	}
}

func TestAWaiterReservesNothingWhileItIsBlocked(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	a := w.claim(s, request(Lock("a")))
	wide := w.queue("wide", "a", "b")
	b := w.claim(s, request(Lock("b")))
	require.NoError(t, errors.Join(s.Release(ctx, a), s.Release(ctx, b)))
	wide.result()
}

func TestAWaiterTakesOverWhenTheLeaseExpires(t *testing.T) {
	w := newWorld(t)
	old := w.claim(w.open(), request(Lock("a")))
	waiter := w.queue("", "a")
	w.pass(ttl)
	require.Greater(t, waiter.result().Token, old)
}

func TestAWaitThatEndsNamesTheHolderAndLeavesNothingBehind(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	check := func(err, cause error) {
		var held *HeldError
		require.ErrorIs(t, err, cause)
		require.ErrorIs(t, err, ErrHeld)
		require.ErrorAs(t, err, &held)
		require.Equal(t, token, held.Holders[0].Token)
		require.Empty(t, w.status().Waiters)
	}

	waiting, cancel := context.WithCancel(ctx)
	waited := make(chan error)
	go func() { _, err := s.Acquire(waiting, request(Lock("a"))); waited <- err }()
	w.untilWaiting(1)
	w.claim(s, request(Lock("a wait blocks no other call")))
	cancel()
	check(<-waited, context.Canceled)

	for _, timeout := range []time.Duration{30 * time.Millisecond, 0} {
		short, cancel := context.WithTimeout(ctx, timeout)
		_, err := s.Acquire(short, request(Lock("a")))
		check(err, context.DeadlineExceeded)
		_, err = s.Acquire(short, request(Lock(timeout.String())))
		require.NoError(t, err, "a deadline limits the wait, not the first try")
		cancel()
	}
	require.NoError(t, s.Close())
	require.Empty(t, w.lockFiles())
}

func TestSixteenProcessesShareOneLockEvenly(t *testing.T) {
	t.Parallel()
	const n, turns = 16, 5
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	var clients []client
	for range n {
		c := w.start()
		c.send(command{Do: "acquire", Request: request(Lock("a"))})
		clients = append(clients, c)
		w.untilWaiting(len(clients))
	}
	// Each rejoins the queue as soon as it has had its turn.
	for turn := range n * turns {
		require.NoError(t, s.Release(ctx, token))
		c := clients[turn%n]
		token = c.result().Token
		c.send(command{Do: "acquire", Request: request(Lock("a"))})
		testhelpers.Until(t, "it has rejoined", func() bool {
			status, err := s.Status(ctx)
			return err == nil && len(status.Waiters) == n
		})
	}
}

func TestACrowdOfGoroutinesTakesFewDescriptorsAndIsServed(t *testing.T) {
	crowd := 200
	if runtime.GOOS == "windows" {
		crowd = maxWakers + 4 // under Wine, every look at the log goes through one server process
	}
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("a")))
	done := make(chan error, crowd)
	for range crowd {
		go func() { done <- cycle(s, request(Lock("a"))) }()
	}
	w.untilWaiting(crowd)
	require.LessOrEqual(t, len(w.lockFiles()), 2*maxWakers+1, "a waker, and perhaps the mark of an idle waiter")
	require.NoError(t, s.Release(ctx, token))
	for range crowd {
		require.NoError(t, <-done)
	}
	require.LessOrEqual(t, len(w.lockFiles()), 2, "the lock file stays, and one waker for the next wait")
}
