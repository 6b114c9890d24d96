package lease

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func endingWith(pid int, req Request) Request { req.HolderPID = pid; return req }

func tokensOf(leases []Lease) (tokens []Token) {
	for _, l := range leases {
		tokens = append(tokens, l.Token)
	}
	return tokens
}

func TestAHolderAloneChangesNoConflict(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.open()
	for _, req := range []Request{request(w.file("a")), oneOf(1, request(Lock("a")))} {
		w.claim(s, heldBy("ann", req))
		require.ErrorContains(t, w.refusal(s, heldBy("ann", req)), `is your own, as holder "ann"`)
		require.NotContains(t, w.refusal(s, heldBy("bob", req)).Error(), "your own")
		require.NotContains(t, w.refusal(s, req).Error(), "your own")
	}
}

func TestAReentrantClaimNeitherBlocksNorIsBlockedByItsOwnHolder(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, file := w.open(), request(w.file("dir/a"))
	outer := w.claim(s, reentrant("ann", request(w.file("dir"))))
	plain := w.claim(s, heldBy("ann", file))
	inner := w.claim(s, reentrant("ann", file))
	require.IsIncreasing(t, []Token{outer, plain, inner})
	require.Equal(t, []Token{plain}, tokensOf(w.refusal(s, heldBy("ann", file)).Holders))
	require.ErrorIs(t, w.write(s, inner, "dir/b", "x"), ErrNotCovered, "each token has its own resources")

	for _, token := range []Token{inner, outer, plain} {
		w.refused(s, reentrant("bob", file))
		w.refused(s, reentrant("Ann", file))
		w.refused(s, file)
		require.NoError(t, w.write(s, token, "dir/a", "x"))
		require.NoError(t, s.Release(ctx, token))
	}
	w.claim(s, file)
}

func TestAReentrantClaimIsStillBlockedByOthersReaders(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, lock := w.open(), request(Lock("a"))
	w.claim(s, heldBy("ann", shared(lock)))
	other := w.claim(s, heldBy("bob", shared(lock)))
	require.Equal(t, []Token{other}, tokensOf(w.refusal(s, reentrant("ann", lock)).Holders))
}

func TestAReentrantClaimSharesItsHoldersSlot(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, req := w.open(), oneOf(2, request(Lock("a")))
	first := w.slot(s, 0, req)
	own := w.slot(s, 1, heldBy("ann", req))
	require.NoError(t, s.Release(ctx, first))
	w.slot(s, 1, reentrant("ann", req))
	require.NoError(t, s.Release(ctx, own))
	w.slot(s, 0, req)
	w.refused(s, req)
}

func TestAReentrantClaimGetsASlotBelowItsOwnLimit(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, lock := w.open(), request(Lock("a"))
	first := w.slot(s, 0, oneOf(2, lock))
	w.slot(s, 1, heldBy("ann", oneOf(2, lock)))
	require.NoError(t, s.Release(ctx, first))
	w.slot(s, 0, reentrant("ann", oneOf(1, lock)))
}

func TestAReentrantClaimPassesThoseWhoWaitForItsHolder(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, lock := w.open(), request(Lock("a"))
	w.claim(s, heldBy("ann", shared(lock)))
	w.queueFor(lock)
	w.refused(s, heldBy("ann", shared(lock)))
	w.refused(s, reentrant("bob", shared(lock)))
	w.claim(s, reentrant("ann", shared(lock)))
	w.claim(s, reentrant("ann", lock))
}

func TestOneHoldersLeasesCallOffOnlyTheWritesOfThoseThatHaveEnded(t *testing.T) {
	t.Parallel()
	for pause, want := range map[time.Duration]string{0: "ok", ttl: "stale"} {
		w := newWorld(t)
		s, req := w.open(), reentrant("ann", tied(w.file("target")))
		require.Equal(t, want, outcomeOf(w.frozenWrite(w.claim(s, req), "target", true, func() {
			w.pass(pause)
			require.NoError(t, s.Release(ctx, w.claim(s, req)))
		})))
		require.Equal(t, want == "ok", w.get("target") != "")
	}
}

func TestARefusalSaysThatTheOtherHolderWaitsForTheCaller(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, a, b := w.open(), request(Lock("a")), request(Lock("b"))
	w.claim(s, heldBy("ann", a))
	w.claim(s, heldBy("bob", b))
	require.Empty(t, w.refusal(s, heldBy("ann", b)).WaitingForCaller)
	bob := w.queueFor(heldBy("bob", a))
	require.ErrorContains(t, w.refusal(s, heldBy("ann", b)), `"bob" is waiting for lock "a", which you hold`)
	require.Empty(t, w.refusal(s, heldBy("cy", b)).WaitingForCaller)
	bob.Kill()
	w.untilWaiting(0)
	require.Empty(t, w.refusal(s, heldBy("ann", b)).WaitingForCaller)
}

func TestReleaseAndRenewalByHolderTouchNoOtherLease(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.open()
	wide, lock := w.claim(s, heldBy("ann", request(w.file("dir/a"), Lock("x")))), w.claim(s, heldBy("ann", request(Lock("y"))))
	others := []Token{w.claim(s, heldBy("anna", request(w.file("dir/b")))), w.claim(s, request(w.file("dir/c")))}

	renewed, err := w.open().RenewHolder(ctx, "ann", 2*ttl)
	require.NoError(t, err)
	require.Equal(t, []Token{wide, lock}, tokensOf(renewed))
	for _, l := range w.status().Leases {
		require.Equal(t, l.Holder == "ann", l.Remaining == 2*ttl)
	}
	release := func(resources ...Resource) []Token {
		released, err := w.open().ReleaseHolder(ctx, "ann", resources...)
		require.NoError(t, err)
		return tokensOf(released)
	}
	require.Equal(t, []Token{wide}, release(w.file("dir")))
	require.Equal(t, []Token{lock}, release())
	require.Empty(t, release())
	_, err = s.ReleaseHolder(ctx, "")
	require.ErrorIs(t, err, ErrInvalidInput)
	require.Equal(t, others, tokensOf(w.status().Leases))
}

func TestALeaseEndsWithItsHoldersProcess(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, agent, bystander := w.open(), w.start(), w.start()
	token := w.claim(s, endingWith(agent.Pid(), request(w.file("target"))))
	kept := w.claim(s, endingWith(bystander.Pid(), request(Lock("kept"))))
	require.Equal(t, agent.Pid(), w.refusal(s, request(w.file("target"))).Holders[0].HolderPID)

	require.ErrorIs(t, w.frozenWrite(token, "target", true, func() {
		agent.Kill()
		require.ErrorContains(t, s.Check(ctx, token), "has ended")
		require.ErrorIs(t, w.renew(s, token), ErrStale)
		w.claim(s, request(w.file("target")))
	}), ErrStale)
	require.Empty(t, w.files())
	require.NoError(t, s.Check(ctx, kept))
}

func TestTheLeaseOfAnEndedProcessIsRefusedAndUnlistedBeforeAnyoneClearsItAway(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, agent := w.open(), w.start()
	kept := w.claim(s, heldBy("ann", request(Lock("kept"))))
	token := w.claim(s, endingWith(agent.Pid(), request(Lock("a"))))
	agent.Kill()
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
	require.Equal(t, []Token{kept}, tokensOf(w.status().Leases))
	w.claim(s, request(Lock("a")))
}

func TestAWaitEndsWithItsHoldersProcess(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	agent := w.start()
	w.claim(w.open(), request(Lock("a")))
	waiter := w.queueFor(endingWith(agent.Pid(), request(Lock("a"))))
	agent.Kill()
	require.Contains(t, waiter.expect("error").Message, "has ended")
	require.Empty(t, w.status().Waiters)
}

// hideLockFiles leaves nothing to show whether the holders of tied leases live.
func (w *world) hideLockFiles() {
	testhelpers.SkipOnWindows(w.t, "a lock file that is in use keeps its name")
	for _, path := range w.lockFiles() {
		require.NoError(w.t, os.Remove(path))
	}
}

func TestAnIdleStoreThatClosesEndsNoLeaseThatWasRenewedMeanwhile(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, idle := w.open(), w.open()
	token := w.claim(s, shared(tied(Lock("a"))))
	w.hideLockFiles()
	require.NoError(t, idle.Check(ctx, token))
	w.rotate(1)
	w.pass(ttl / 2)
	require.NoError(t, w.renew(s, token))
	w.pass(ttl / 2)
	require.NoError(t, idle.Close())
	require.NoError(t, s.Check(ctx, token))
}
