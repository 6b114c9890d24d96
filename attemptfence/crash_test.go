//go:build unix

package attemptfence

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFencerKilledBeforeItsCommitLeavesTheFenceOpen(t *testing.T) {
	for _, p := range []point{guardLocked, rowRead, updated} {
		id := newFence(t)
		fencer := startActor(t, id)
		fencer.pauseIn("try", p)
		fencer.Kill()
		require.Equal(t, "holding", tryHold(id))
		require.Equal(t, "closed", tryFence(id))
		require.Equal(t, []string{"fence.sqlite"}, siblings(t, id.Path()))
	}
}

func TestFencerKilledAfterItsCommitLeavesTheFenceClosed(t *testing.T) {
	id := newFence(t)
	fencer := startActor(t, id)
	fencer.pauseIn("try", committed)
	fencer.Kill()
	require.Equal(t, "refused", tryHold(id))
	require.Equal(t, "already", tryFence(id))
}

// leaveHotJournal leaves what a fencer does that dies just before it removes its journal.
func leaveHotJournal(t *testing.T, id Identity) {
	db, err := openDatabase(id.Path())
	require.NoError(t, err)
	// Without syncs a journal is valid as soon as it is written. The pragma adds page 1 to it.
	require.NoError(t, db.exec("PRAGMA synchronous=OFF; BEGIN; UPDATE fence SET state = 'fenced'; PRAGMA user_version=1"))
	journal := readFile(t, id.Path()+journalSuffix)
	require.NoError(t, errors.Join(db.exec("COMMIT"), db.close()))
	writeFile(t, id.Path()+journalSuffix, journal)
}

func TestHotJournalRefusesHoldersUntilFencingCompletesIt(t *testing.T) {
	id := newFence(t)
	leaveHotJournal(t, id)
	_, err := TryAcquire(id)
	require.Equal(t, "unavailable", outcome("", err))
	require.ErrorContains(t, err, "fencing again completes it")

	require.Equal(t, "closed", tryFence(id))
	require.Equal(t, "refused", tryHold(id))
	require.Equal(t, []string{"fence.sqlite"}, siblings(t, id.Path()))
}

func TestHotJournalThatSQLiteOverlooksGivesNoProof(t *testing.T) {
	id := newFence(t)
	leaveHotJournal(t, id)
	journal := id.Path() + journalSuffix
	at(t, guardLocked, func() { rename(t, journal, journal+".hidden") })
	at(t, rowRead, func() { rename(t, journal+".hidden", journal) })
	requireUnavailable(t, id, "fencing again completes it")
}

func TestSpentJournalIsHarmless(t *testing.T) {
	for _, mode := range []string{"PERSIST", "TRUNCATE"} {
		id := newFence(t)
		runSQL(t, id.Path(), "PRAGMA journal_mode="+mode+"; UPDATE fence SET state = 'fenced'")
		require.FileExists(t, id.Path()+journalSuffix)
		require.Equal(t, "refused", tryHold(id))
		require.Equal(t, "already", tryFence(id))
	}
}
