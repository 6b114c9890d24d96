package local

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestAnExpiredTiedLeaseCoversOnlyWhatItClaimed(t *testing.T) {
	store := Open(filepath.Join(testhelpers.TempDir(t), "store"))
	defer func() { _ = store.Close() }()
	ctx := t.Context()
	l, err := store.TryAcquire(ctx, service.Request{Resources: []service.Resource{service.Lock("a")}, TTL: 200 * time.Millisecond, Tied: true}, service.DefaultTakeover)
	require.NoError(t, err)
	testhelpers.Until(t, "the lease expires", func() bool { return store.Check(ctx, l.Token) != nil })
	require.NoError(t, store.Covers(ctx, l.Token, service.Lock("a")))
	require.ErrorIs(t, store.Covers(ctx, l.Token, service.Lock("b")), service.ErrNotCovered)

	found, err := store.Find(ctx, l.Token)
	require.NoError(t, err)
	require.Equal(t, "a", found.Keys[0].Name)
	require.NoError(t, store.Release(ctx, l.Token))
	_, err = store.Find(ctx, l.Token)
	require.ErrorIs(t, err, service.ErrStale)
}
