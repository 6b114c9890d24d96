//go:build unix

package attemptfence

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestSwapBetweenAnyTwoStepsIsUnavailable(t *testing.T) {
	for _, c := range slices.Concat(wrongFiles, untrustedDirs) {
		for _, p := range []point{pathChecked, guardLocked, rowRead} {
			if c.name == "FIFO" && p == guardLocked {
				continue // SQLite's own open is by name, and would wait for a writer.
			}
			for call, try := range map[string]func(Identity) string{"hold": tryHold, "fence": tryFence} {
				t.Run(fmt.Sprint(c.name, "/", call, "/", p), func(t *testing.T) {
					if c.why == "belongs to user" {
						testhelpers.NeedRoot(t, "to act as another user")
					}
					id := createAt(t, nestedPath(t))
					before := readFile(t, id.Path())
					original, err := os.Open(id.Path())
					require.NoError(t, err)
					defer func() { require.NoError(t, original.Close()) }()
					at(t, p, func() { c.damage(t, id) })

					require.Equal(t, "unavailable", try(id))
					after, err := readImage(int(original.Fd()))
					require.NoError(t, err)
					require.Equal(t, image(before), after)
				})
			}
		}
	}
}

func TestSwapAfterTheCommitIsNoProof(t *testing.T) {
	id := newFence(t)
	open := readFile(t, id.Path())
	at(t, committed, func() {
		rename(t, id.Path(), id.Path()+".moved")
		writeFile(t, id.Path(), open)
	})
	require.Equal(t, "unavailable", tryFence(id))
}

// swapInAndOut shows SQLite another file, while every check of the path sees the right one.
func swapInAndOut(t *testing.T, id Identity, data []byte) {
	decoy, aside := id.Path()+".decoy", id.Path()+".aside"
	writeFile(t, decoy, data)
	at(t, guardLocked, func() { rename(t, id.Path(), aside); rename(t, decoy, id.Path()) })
	at(t, rowRead, func() { rename(t, id.Path(), decoy); rename(t, aside, id.Path()) })
}

func TestCopySwappedInAndOutDecidesNothing(t *testing.T) {
	id := newFence(t)
	open := readFile(t, id.Path())
	require.Equal(t, "closed", tryFence(id))
	fenced := readFile(t, id.Path())

	for name, c := range map[string]struct {
		real, decoy []byte
		try         func(Identity) string
	}{
		"an open copy grants no hold":  {fenced, open, tryHold},
		"a fenced copy gives no proof": {open, fenced, tryFence},
		"closing a copy is no proof":   {open, open, tryFence},
	} {
		t.Run(name, func(t *testing.T) {
			writeFile(t, id.Path(), c.real)
			swapInAndOut(t, id, c.decoy)
			require.Equal(t, "unavailable", c.try(id))
			require.Equal(t, c.real, readFile(t, id.Path()))
		})
	}
}

func TestHoldTakenThroughACopyStillHoldsTheRealFence(t *testing.T) {
	needGuard(t)
	id := newFence(t)
	swapInAndOut(t, id, readFile(t, id.Path()))
	mustHold(t, id)
	startActor(t, id).must("try", "held")
}

func TestChangeJustBeforeSQLiteLocksIsAudited(t *testing.T) {
	id := newFence(t)
	at(t, guardLocked, func() { runSQL(t, id.Path(), "DROP TRIGGER fence_one_way") })
	_, err := TryFence(id)
	require.ErrorContains(t, err, "its schema is not a fence's")
}

func TestWALModeJustBeforeSQLiteLocksIsRefused(t *testing.T) {
	id := newFence(t)
	at(t, guardLocked, func() { runSQL(t, id.Path(), "PRAGMA journal_mode=WAL") })
	_, err := TryFence(id)
	require.ErrorIs(t, err, ErrUnavailable)
	require.ErrorContains(t, err, "journal mode is not delete")
}

func TestAnotherFenceWrittenIntoTheInodeGrantsNoHold(t *testing.T) {
	id, other := newFence(t), newFence(t)
	at(t, rowRead, func() { writeFile(t, id.Path(), readFile(t, other.Path())) })
	require.Equal(t, "unavailable", tryHold(id))
}

func TestFenceDeletedJustBeforeSQLiteOpensIsNotRecreated(t *testing.T) {
	for _, try := range []func(Identity) string{tryHold, tryFence} {
		t.Run("", func(t *testing.T) {
			id := newFence(t)
			at(t, guardLocked, func() { require.NoError(t, os.Remove(id.Path())) })
			require.Equal(t, "unavailable", try(id))
			require.Empty(t, siblings(t, id.Path()))
		})
	}
}
