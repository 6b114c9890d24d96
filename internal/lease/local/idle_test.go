package local

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

// A stage is a store whose clock moves only when told to, and whose waiters look only when told to.
type stage struct {
	t     *testing.T
	dir   string
	clock atomic.Int64
}

func newStage(t *testing.T) *stage {
	t.Parallel()
	g := &stage{t: t, dir: filepath.Join(testhelpers.TempDir(t), "store")}
	g.pass(time.Minute)
	return g
}

func (g *stage) pass(d time.Duration) { g.clock.Add(int64(d)) }

func (g *stage) open() *Store {
	config := leaselog.System(filepath.Join(g.dir, "log"))
	config.Clock.Now = func() time.Duration { return time.Duration(g.clock.Load()) }
	s := New(g.dir, config)
	g.t.Cleanup(func() { _ = s.Close() })
	return s
}

type actor struct {
	t     *testing.T
	store *Store
	ask   rules.Claim
	wait  wait
	pause time.Duration // what its last look asked for
}

// look returns the token, or 0 if the actor has to wait on.
func (a *actor) look() rules.Token {
	l, pause, err := a.store.takeTurn(ctx, &a.ask, &a.wait)
	require.NoError(a.t, err)
	a.pause = pause
	return l.Token
}

func (g *stage) join(ask rules.Claim) *actor {
	a := &actor{t: g.t, store: g.open(), ask: ask}
	require.Zero(g.t, a.look())
	g.t.Cleanup(func() { a.store.endWait(&a.wait) })
	return a
}

// queue returns n waiters for the lock "a", after the idle waiters' places have lapsed.
func (g *stage) queue(n int) (actors []*actor) {
	for range n {
		actors = append(actors, g.join(askFor("a")))
	}
	g.pass(2 * time.Second)
	for _, a := range actors[:nearFront] {
		require.Zero(g.t, a.look())
	}
	return actors
}

func TestOnlyWaitersNearTheFrontLookOften(t *testing.T) {
	g := newStage(t)
	claim(t, g.open(), "a")
	actors := g.queue(nearFront + 4)
	for range quickLooks {
		actors[0].look()
	}
	require.Equal(t, activeInterval, actors[0].pause)
	require.Equal(t, (nearFront+3)*sleepPerPlace, actors[nearFront+3].pause)
}

func TestIdleWaitersAreCountedAndFrozenWaitersAreNot(t *testing.T) {
	g := newStage(t)
	s := g.open()
	claim(t, s, "a")
	actors := g.queue(nearFront + 4)
	requireWaiting := func(n int) {
		t.Helper()
		_, waiters, err := s.Status(ctx)
		require.NoError(t, err)
		require.Len(t, waiters, n)
	}
	requireWaiting(nearFront + 4)
	_, err := s.TryAcquire(ctx, askFor("a"))
	require.ErrorContains(t, err, fmt.Sprintf("; %d waiting", nearFront+4))

	over, cancel := context.WithCancel(ctx)
	cancel()
	_, _, err = actors[2].store.takeTurn(over, &actors[2].ask, &actors[2].wait)
	require.ErrorContains(t, err, fmt.Sprintf("; %d waiting", nearFront+3), "those behind count too")

	g.pass(time.Second)
	requireWaiting(4)
	g.pass(longestIdle)
	requireWaiting(0)
}

func TestIdleWaitersAreRungAndServedInOrderThoughTheLastLooksFirst(t *testing.T) {
	g := newStage(t)
	s := g.open()
	token, actors := claim(t, s, "a"), g.queue(2*nearFront)
	last := actors[len(actors)-1]
	for i, a := range actors {
		require.NoError(t, s.Release(ctx, token))
		require.True(t, a.wait.waker.Wait(0), i)
		if a != last {
			require.Zero(t, last.look(), i)
		}
		token = a.look()
		require.NotZero(t, token, i)
	}
}

func TestAFrozenIdleWaiterDelaysANewcomerForOneLifeOfAPlace(t *testing.T) {
	g := newStage(t)
	s := g.open()
	token, actors := claim(t, s, "a"), g.queue(nearFront+1)
	for _, a := range actors[:nearFront] {
		require.NoError(t, a.store.Close())
	}
	require.NoError(t, s.Release(ctx, token))
	require.True(t, actors[nearFront].wait.waker.Wait(0))
	_, err := s.TryAcquire(ctx, askFor("a"))
	require.ErrorIs(t, err, service.ErrHeld)
	g.pass(rules.PlaceLife)
	claim(t, s, "a")
}

func TestADeadIdleWaiterDelaysNobodyAndLeavesNoFile(t *testing.T) {
	g := newStage(t)
	s := g.open()
	token, actors := claim(t, s, "a"), g.queue(nearFront+6)
	for _, a := range actors {
		a.store.lockFile.Close(false)
	}
	require.NoError(t, s.Release(ctx, token))
	claim(t, s, "a")
	marks, err := filepath.Glob(filepath.Join(g.dir, "live", "*.asleep"))
	require.NoError(t, err)
	require.Empty(t, marks)
}

func TestAReaderStaysBehindAWriterThatIsIdle(t *testing.T) {
	g := newStage(t)
	s := g.open()
	reading := askFor("a")
	reading.Shared = true
	token := claim(t, s, "a")
	var readers []*actor
	for range nearFront {
		readers = append(readers, g.join(reading))
	}
	g.join(askFor("a"))
	g.pass(2 * time.Second)
	require.NoError(t, s.Release(ctx, token))
	_, err := s.TryAcquire(ctx, reading)
	require.ErrorIs(t, err, service.ErrHeld)
	require.NotZero(t, readers[0].look())
}

func TestAnIdleWaiterIsWokenByItsContextAndByClose(t *testing.T) {
	g := newStage(t)
	claim(t, g.open(), "a")
	a := g.join(askFor("a"))
	waiting, cancel := context.WithCancel(ctx)
	defer a.store.wakeWhenDone(waiting, &a.wait)()
	cancel()
	testhelpers.Until(t, "the waiter is woken", func() bool { return a.wait.waker.Wait(0) })
	require.NoError(t, a.store.Close())
	require.True(t, a.wait.waker.Wait(0))
}

func TestAnIdleWaiterLooksOnceMoreBeforeItTimesOut(t *testing.T) {
	g := newStage(t)
	s := g.open()
	claim(t, s, "a")
	token := claim(t, s, "b")
	for range mostActive {
		g.join(askFor("a"))
	}
	idler := g.join(askFor("b"))
	require.True(t, idler.wait.idle)
	require.NoError(t, s.Release(ctx, token))

	late, cancel := context.WithTimeout(ctx, 0)
	defer cancel()
	granted, _, err := idler.store.takeTurn(late, &idler.ask, &idler.wait)
	require.NoError(t, err)
	require.Greater(t, granted.Token, token)
}
