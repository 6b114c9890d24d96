package lease

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// kill returns once the system has dropped the client's locks, which Windows does a little later.
func (w *world) kill(c client, token Token) {
	c.Kill()
	if runtime.GOOS == "windows" {
		s := w.open()
		testhelpers.Until(w.t, "the lock is dropped", func() bool { return s.Check(ctx, token) != nil })
	}
}

func (w *world) lockFiles() []string {
	paths, err := filepath.Glob(filepath.Join(w.Dir, "live", "*"))
	require.NoError(w.t, err)
	return paths
}

func TestATiedLeaseEndsAtOnceWithItsProcess(t *testing.T) {
	w := newWorld(t)
	s, holder := w.open(), w.start()
	token, untied := holder.claim(tied(w.file("a"))), holder.claim(request(Lock("untied")))
	require.True(t, w.refusal(s, request(w.file("a"))).Holders[0].Tied)
	require.NoError(t, s.Check(ctx, token))

	w.kill(holder, token)
	_, err := s.Renew(ctx, token, 0)
	for _, err := range []error{err, s.Check(ctx, token), w.write(s, token, "a", "x")} {
		require.ErrorIs(t, err, ErrStale)
	}
	require.Len(t, w.status().Leases, 1)
	require.Greater(t, w.claim(s, request(w.file("a"))), token)
	require.NoError(t, s.Check(ctx, untied))
	require.Empty(t, w.lockFiles())
}

func TestAWriteIsRefusedIfTheTiedHolderDiesDuringIt(t *testing.T) {
	w := newWorld(t)
	holder := w.start()
	token := holder.claim(tied(w.file("a")))
	_, err := w.open().Write(ctx, token, w.path("a"), during(func() { w.kill(holder, token) }))
	require.ErrorIs(t, err, ErrStale)
	require.Empty(t, w.files())
}

func TestAWaiterGetsTheLeaseOfAHolderThatDies(t *testing.T) {
	w := newWorld(t)
	holder, waiter := w.start(), w.start()
	holder.claim(tied(Lock("a")))
	waiter.send(command{Do: "acquire", Request: request(Lock("a"))})
	w.untilWaiting(1)
	holder.Kill()
	waiter.result()
}

func TestWithoutItsLockFileATiedLeaseLastsItsTTL(t *testing.T) {
	w := newWorld(t)
	s, holder := w.open(), w.start()
	holder.claim(tied(Lock("a")))
	holder.Kill()
	require.NoError(t, os.Remove(w.lockFiles()[0]))
	w.refused(s, request(Lock("a")))
	w.pass(ttl)
	w.claim(s, request(Lock("a")))
}

func TestAnExpiredTiedLeaseCanBeRenewedUntilSomeoneTakesIt(t *testing.T) {
	w := newWorld(t)
	s, rival := w.open(), w.open()
	token := w.claim(s, tied(Lock("a"), Lock("b")))
	w.pass(2 * ttl)
	w.rotate(2)
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
	require.False(t, w.status().Leases[0].Live)
	_, err := s.Renew(ctx, token, 0)
	require.NoError(t, err)
	w.refused(rival, request(Lock("a")))

	w.pass(ttl)
	require.NoError(t, rival.Release(ctx, w.claim(rival, request(Lock("b")))))
	_, err = s.Renew(ctx, token, 0)
	require.ErrorIs(t, err, ErrStale)
}

func TestCloseEndsOnlyItsOwnTiedLeases(t *testing.T) {
	w := newWorld(t)
	s, other := w.open(), w.open()
	mine, theirs := w.claim(s, tied(Lock("a"))), w.claim(other, tied(Lock("b")))
	require.NoError(t, s.Close())
	require.ErrorIs(t, other.Check(ctx, mine), ErrStale)
	require.NoError(t, w.open().Check(ctx, theirs))
	require.Len(t, w.lockFiles(), 1)
}

func TestTiedLeasesFromBeforeTheirLockFileWasDeletedStillEndWithTheirHolder(t *testing.T) {
	testhelpers.SkipOnWindows(t, "a deleted file may keep its name while it is open")
	w := newWorld(t)
	s, holder := w.open(), w.start()
	w.claim(s, tied(Lock("a")))
	holder.claim(tied(Lock("b")))
	require.NoError(t, os.RemoveAll(filepath.Join(w.Dir, "live")))
	w.claim(s, tied(Lock("c")))
	holder.claim(tied(Lock("d")))
	require.Len(t, w.status().Leases, 4)
	require.NoError(t, s.Close())
	require.Len(t, w.status().Leases, 2)
	holder.Kill()
	require.Empty(t, w.status().Leases)
}

func TestTheNextTiedClaimClearsAwayTheDead(t *testing.T) {
	w := newWorld(t)
	holder := w.start()
	token := holder.claim(tied(Lock("a")))
	w.kill(holder, token)
	s := w.open()
	w.claim(s, tied(Lock("unrelated")))
	require.Len(t, w.lockFiles(), 1)
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
}

func TestACheckThatRacesABurialSaysStale(t *testing.T) {
	w := newWorld(t)
	holder := w.start()
	token := holder.claim(tied(Lock("a")))
	w.kill(holder, token)
	// The burial comes after the check has read the log, and before it looks for the lock file.
	config, armed := w.config(), false
	config.Dir = afterStat{config.Dir, func() {
		if armed {
			armed = false
			w.claim(w.open(), request(Lock("a")))
		}
	}}
	s := w.openWith(config)
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
	armed = true
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
}
