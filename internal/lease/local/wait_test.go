package local

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/testhelpers"
)

var ctx = context.Background()

func askFor(lock string) rules.Claim {
	return rules.Claim{Scope: rules.Scope{Keys: []rules.Key{{Kind: rules.KindLock, Name: lock, Label: lock}}}, TTL: time.Hour}
}

func claim(t *testing.T, s *Store, lock string) rules.Token {
	l, err := s.TryAcquire(ctx, askFor(lock))
	require.NoError(t, err)
	return l.Token
}

// stillStore returns a function that opens handles on one store, whose clock stands still.
func stillStore(t *testing.T) func() *Store {
	dir := filepath.Join(testhelpers.TempDir(t), "store")
	return func() *Store {
		config := leaselog.System(filepath.Join(dir, "log"))
		config.Clock.Now = func() time.Duration { return time.Second }
		s := New(dir, config)
		t.Cleanup(func() { _ = s.Close() })
		return s
	}
}

func TestAReleaseRingsTheWaiterWhoseTurnItIs(t *testing.T) {
	open := stillStore(t)
	s, waiter := open(), open()
	token, a := claim(t, s, "a"), askFor("a")
	var first, second wait
	for _, stay := range []*wait{&first, &second} {
		_, _, err := waiter.takeTurn(ctx, &a, stay)
		require.NoError(t, err)
		defer waiter.endWait(stay)
	}
	require.False(t, first.waker.Wait(0))
	require.NoError(t, s.Release(ctx, token))
	require.True(t, first.waker.Wait(0))
	require.False(t, second.waker.Wait(0))
}

func TestAWaiterWithoutAWakerIsWokenByItsOwnStore(t *testing.T) {
	s := stillStore(t)()
	token, a := claim(t, s, "a"), askFor("a")
	s.wakers = maxWakers
	var stay wait
	_, _, err := s.takeTurn(ctx, &a, &stay)
	require.NoError(t, err)
	require.Empty(t, stay.wakeUp)
	require.NoError(t, s.Release(ctx, token))
	claim(t, s, "a second nudge must not block")
	require.Len(t, stay.wakeUp, 1)
	s.endWait(&stay)
	require.Empty(t, s.waits)
}
