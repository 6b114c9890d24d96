//go:build unix

package attemptfence

import (
	"context"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestHoldingNeverWrites(t *testing.T) {
	id := newFence(t)
	long := time.Unix(1e9, 0)
	require.NoError(t, os.Chtimes(id.Path(), long, long))
	require.NoError(t, os.Chmod(id.Path(), 0o400))
	before := readFile(t, id.Path())

	h := mustHold(t, id)
	require.Equal(t, []string{"fence.sqlite"}, siblings(t, id.Path()))
	_, writable := h.state.session.db.values("UPDATE fence SET state = 'fenced'")
	require.ErrorContains(t, writable, "readonly")
	require.NoError(t, h.Release())

	info, err := os.Stat(id.Path())
	require.NoError(t, err)
	require.True(t, info.ModTime().Equal(long))
	require.Equal(t, before, readFile(t, id.Path()))
}

func TestHoldLastsUntilReleaseOrExit(t *testing.T) {
	id := newFence(t)
	a := startHolder(t, id)
	require.Equal(t, "held", tryFence(id))
	a.must("release", "released")
	a.must("release", "released")
	a.must("hold", "holding")
	require.Equal(t, "held", tryFence(id))
	a.CloseStdin()
	require.Zero(t, a.Wait())
	require.Equal(t, "closed", tryFence(id))
}

func TestDroppedHandleStillHoldsAfterGC(t *testing.T) {
	id := newFence(t)
	h, err := TryAcquire(id)
	require.NoError(t, err)
	handle, session := weak.Make(h), weak.Make(h.state.session)
	testhelpers.Until(t, "the handle is collected", func() bool {
		runtime.GC()
		return handle.Value() == nil
	})
	runtime.GC()

	startActor(t, id).must("try", "held")
	require.NotNil(t, session.Value())
	require.NoError(t, session.Value().release())
}

func TestManyHoldersCoexistAndKillingTheLastFreesTheFence(t *testing.T) {
	id := newFence(t)
	var holders []actor
	for range 8 {
		holders = append(holders, startHolder(t, id))
	}
	for i, a := range holders {
		require.Equal(t, "held", tryFence(id))
		if i%2 == 0 {
			a.must("release", "released")
		} else {
			a.Kill()
		}
	}
	require.Equal(t, "closed", tryFence(id))
}

func TestFrozenHolderStillHolds(t *testing.T) {
	id := newFence(t)
	startHolder(t, id).Freeze()
	require.Equal(t, "held", tryFence(id))
}

func TestSecondUseInOneProcessLeavesTheHoldIntact(t *testing.T) {
	id := newFence(t)
	h, rival := mustHold(t, id), startActor(t, id)
	for range 3 {
		require.Equal(t, "in-use", tryHold(id))
		require.Equal(t, "in-use", tryFence(id))
		_, err := Acquire(t.Context(), id)
		require.ErrorIs(t, err, ErrInUse)
		rival.must("try", "held")
	}
	require.NoError(t, h.Release())
	require.Equal(t, "holding", tryHold(id))
	rival.must("try", "closed")
}

func TestLookAlikeHoldsHoldNothingAndReleaseNothing(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	copied := *h
	embedded := struct{ Hold }{*h}
	for name, fake := range map[string]*Hold{"nil": nil, "zero": {}, "copied": &copied, "embedded": &embedded.Hold} {
		got, genuine := fake.Identity()
		assert.False(t, genuine, name)
		assert.Zero(t, got, name)
		assert.False(t, fake.Active(), name)
		assert.ErrorIs(t, fake.Err(), ErrInvalidInput, name)
		assert.ErrorIs(t, fake.Release(), ErrInvalidInput, name)
		_, err := fake.Share()
		assert.ErrorIs(t, err, ErrInvalidInput, name)
	}
	require.True(t, h.Active())
	startActor(t, id).must("try", "held")
}

func TestHoldCannotBeRelabelled(t *testing.T) {
	first, second := mustHold(t, newFence(t)), mustHold(t, newFence(t))
	original := *first
	*first = *second
	_, genuine := first.Identity()
	*first = original
	require.False(t, genuine)
}

func TestReleasedHoldKeepsItsIdentityAndCannotEndItsSuccessor(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	require.NoError(t, h.Err())
	require.NoError(t, h.Release())

	require.False(t, h.Active())
	require.Equal(t, "released", outcome("", h.Err()))
	_, err := h.Share()
	require.ErrorIs(t, err, ErrReleased)
	got, genuine := h.Identity()
	require.True(t, genuine)
	require.Equal(t, id, got)

	mustHold(t, id)
	require.NoError(t, h.Release())
	startActor(t, id).must("try", "held")
}

func TestCancelledContextNeverEndsAHoldAndHoldsRunNoGoroutine(t *testing.T) {
	id := newFence(t)
	rival := startActor(t, id)
	others := goleak.IgnoreCurrent()
	ctx, cancel := context.WithCancel(t.Context())
	h, err := Acquire(ctx, id)
	require.NoError(t, err)
	// With no goroutine, nothing can react to the context later either.
	goleak.VerifyNone(t, others)
	cancel()

	rival.must("try", "held")
	require.True(t, h.Active())
	require.NoError(t, h.Release())
	rival.must("try", "closed")
}

func TestHoldIsSafeForConcurrentUse(t *testing.T) {
	id := newFence(t)
	h := mustHold(t, id)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			_, _ = h.Share()
			assert.NoError(t, h.Release())
			assert.False(t, h.Active())
		})
	}
	wg.Wait()
	require.Equal(t, "closed", tryFence(id))
}

func TestGoroutinesNeverHoldAFenceThatAnotherHasClosed(t *testing.T) {
	for range 10 {
		id := newFence(t)
		var closed atomic.Bool
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				for range 20 {
					h, err := TryAcquire(id)
					if assert.Contains(t, []string{"holding", "in-use", "busy", "refused"}, outcome("holding", err)) && err == nil {
						runtime.Gosched()
						assert.False(t, closed.Load())
						assert.NoError(t, h.Release())
					}
				}
			})
		}
		_, err := Fence(t.Context(), id)
		closed.Store(true)
		wg.Wait()
		require.NoError(t, err)
	}
}
