package journal

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestStoredNotesAreStillRead(t *testing.T) {
	j, started := In("testdata/store-memory"), time.Date(2026, 3, 2, 2, 30, 0, 0, time.UTC)
	memory, want := j.Run("job").Memory(), &Success{
		Epoch: 7, OnceKey: "2026-03-02", Published: "/backups/db.sql", Proof: "tree", Host: "web-1",
		StartedAt: started, EndedAt: started.Add(11 * time.Minute), Stopped: []Leftover{{4120, "ssh-agent"}},
	}
	for published, want := range map[string]*Success{"": want, "/backups/db.sql": want, "/elsewhere": nil} {
		found, err := memory.Key(t.Context(), "2026-03-02", published)
		require.NoError(t, err)
		require.Equal(t, want, found)
	}
	last, err := memory.Last(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, last)
	through, err := memory.Through(t.Context())
	require.NoError(t, err)
	require.Equal(t, 8, through)
	bound, err := j.Binding()
	require.NoError(t, err)
	require.Equal(t, &Binding{"5f0c2d9e8b7a41c6a3d41e0f9b2c7788", started}, bound)
}

func newMemory(t *testing.T) memory {
	testhelpers.SkipOnWindows(t, "there are no attempts on Windows")
	run := In(testhelpers.TempDir(t)).Run("job")
	require.NoError(t, run.Create())
	return run.Memory().(memory)
}

func TestPruningKeepsTheNewestKeysWithAllTheirPaths(t *testing.T) {
	t.Parallel()
	m, ctx := newMemory(t), t.Context()
	require.NoError(t, m.KeepKeys(ctx, []Success{{Epoch: 1, OnceKey: "1", Published: "/a"}, {Epoch: 2, OnceKey: "2", Published: "/a"}}, 0))
	for epoch := 3; epoch <= KeptKeys+1; epoch++ { // These are not synced, which would take too long.
		body, err := json.Marshal(Success{Epoch: epoch, OnceKey: strconv.Itoa(epoch)})
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(m.keys, keyName(strconv.Itoa(epoch), "")), []byte(noteHeader(body)+"\n"+string(body)), 0o600))
	}
	require.NoError(t, m.Prune(ctx))
	for key, kept := range map[string]bool{"1": false, "2": true} {
		for _, published := range []string{"", "/a"} {
			found, err := m.Key(ctx, key, published)
			require.NoError(t, err)
			require.Equal(t, kept, found != nil, "%s %s", key, published)
		}
	}
}

func TestALateWriterTakesNothingBack(t *testing.T) {
	m, ctx := newMemory(t), t.Context()
	for _, epoch := range []int{9, 10, 2} {
		require.NoError(t, m.KeepLast(ctx, Success{Epoch: epoch}))
	}
	last, err := m.Last(ctx)
	require.NoError(t, err)
	require.Equal(t, 10, last.Epoch)
}

func TestANoteUnderAnotherKeysNameIsDamage(t *testing.T) {
	m, ctx := newMemory(t), t.Context()
	require.NoError(t, m.KeepKeys(ctx, []Success{{Epoch: 1, OnceKey: "a"}}, 0))
	require.NoError(t, os.Rename(filepath.Join(m.keys, keyName("a", "")), filepath.Join(m.keys, keyName("b", ""))))
	_, err := m.Key(ctx, "b", "")
	require.ErrorIs(t, err, errDamaged)
}
