package local

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/resolve"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/staged"
	"github.com/fencepost/fencepost/testhelpers"
)

// A frozenWrite has logged its intent under a lease of an hour, and gone no further.
type frozenWrite struct {
	*staged.File
	token  rules.Token
	target rules.Key
}

func freezeWrite(t *testing.T, store *Store) frozenWrite {
	target, err := resolve.File(filepath.Join(testhelpers.TempDir(t), "f"))
	require.NoError(t, err)
	var ask rules.Claim
	ask.TTL, ask.Keys = time.Hour, []rules.Key{target}
	granted, err := store.TryAcquire(t.Context(), ask)
	require.NoError(t, err)
	f, err := staged.Create(target.Label, false)
	require.NoError(t, err)
	t.Cleanup(f.Close)
	require.NoError(t, f.Finish())
	require.NoError(t, store.logIntent(granted.Token, target, f.Temp))
	return frozenWrite{f, granted.Token, target}
}

func TestTakingTheLogFromAnotherBootCallsOffItsWrites(t *testing.T) {
	s := newSharedStore(t)
	w := freezeWrite(t, s.container("theirs", day))
	s.age("theirs", 2*time.Hour)
	s.granted(s.kernel("ours", day+2*time.Hour))
	require.ErrorIs(t, w.Commit(), staged.ErrRevoked)
}

func TestAWriteThatCannotBeCalledOffKeepsAnotherBootOutUnlessItWasCopiedHere(t *testing.T) {
	s := newSharedStore(t)
	w := freezeWrite(t, s.container("theirs", day))
	require.NoError(t, os.Remove(w.Temp.Path()))
	require.NoError(t, os.MkdirAll(filepath.Join(w.Temp.Path(), "in the way"), 0o700))
	s.age("theirs", 2*time.Hour)
	s.refused(s.kernel("ours", day+2*time.Hour), "could still land")

	// A clock that is behind theirs belongs to another kernel.
	s.editNote("theirs", func(n *bootNote) { n.Machine = "another" })
	s.granted(s.kernel("elsewhere", time.Minute))
}

func TestAWriteWhoseFileWasAwayWhenItsLeaseEndedDoesNotLand(t *testing.T) {
	store := newSharedStore(t).kernel("boot", day)
	w := freezeWrite(t, store)
	require.NoError(t, os.Rename(w.Temp.Path(), w.target.Label+".stash"))
	require.NoError(t, store.Release(t.Context(), w.token))
	require.NoError(t, os.Rename(w.target.Label+".stash", w.Temp.Path()))
	require.ErrorIs(t, store.commit(t.Context(), service.Write{Token: w.token}, w.target, w.File), service.ErrStale)
	require.NoFileExists(t, w.target.Label)
}
