//go:build unix

package attemptfence

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestFencedIsPermanentAndLateWorkersAreRefused(t *testing.T) {
	id := newFence(t)
	require.Equal(t, "closed", tryFence(id))
	closed := readFile(t, id.Path())
	late := startActor(t, id)
	for range 3 {
		late.must("hold", "refused")
		late.must("acquire", "refused")
		late.must("fence", "already")
		require.Equal(t, "refused", tryHold(id))
		require.Equal(t, "already", tryFence(id))
	}
	require.Equal(t, closed, readFile(t, id.Path()))
	require.Equal(t, []string{"fence.sqlite"}, siblings(t, id.Path()))
}

func TestFailedFenceLeavesNoPendingWriter(t *testing.T) {
	id := newFence(t)
	startHolder(t, id)
	fencer, joiner := startActor(t, id), startActor(t, id)
	for range 25 {
		fencer.must("try", "held")
		joiner.must("touch", "holding")
	}
}

// race sends every actor one command at once, and counts the answers.
func race(actors []actor, command string) map[string]int {
	for _, a := range actors {
		a.Send(command)
	}
	answers := map[string]int{}
	for _, a := range actors {
		answers[a.Line()]++
	}
	return answers
}

func startActors(t *testing.T, n int) (actors []actor) {
	id := newFence(t)
	for range n {
		actors = append(actors, startActor(t, id))
	}
	return actors
}

func TestSixFencersConvergeAndExactlyOneCloses(t *testing.T) {
	fencers := startActors(t, 6)
	for range testhelpers.Size(10, 200) {
		race(fencers, "use "+jsonOf(newFence(t)))
		require.Equal(t, map[string]int{"closed": 1, "already": 5}, race(fencers, "fence"))
	}
}

func TestRacingFencersNeverBothFail(t *testing.T) {
	needGuard(t)
	fencers := startActors(t, 2)
	for range testhelpers.Size(40, 600) {
		race(fencers, "use "+jsonOf(newFence(t)))
		answers := race(fencers, "try")
		require.Equal(t, 1, answers["closed"], answers)
		require.Equal(t, 1, answers["held"]+answers["already"], answers)
	}
}

func TestRacingHolderAndFencerNeverBothWin(t *testing.T) {
	actors := startActors(t, 2)
	for round := range testhelpers.Size(40, 1000) {
		race(actors, "use "+jsonOf(newFence(t)))
		holder, fencer := actors[round%2], actors[1-round%2]
		commands := map[actor]string{holder: "acquire", fencer: "try"}
		for _, a := range actors {
			a.Send(commands[a])
		}
		got := holder.Line() + " " + fencer.Line()
		require.Contains(t, []string{"holding held", "refused closed"}, got)
		if got == "holding held" {
			holder.must("release", "released")
		}
	}
}

func TestHolderDelayedBeforeItsFirstReadIsRefused(t *testing.T) {
	id := newFence(t)
	late := startActor(t, id)
	late.pauseIn("hold", pathChecked)
	require.Equal(t, "closed", tryFence(id))
	late.must("go", "refused")
}

func TestHolderThatHasReadItsRowIsAlreadyHolding(t *testing.T) {
	id := newFence(t)
	slow := startActor(t, id)
	slow.pauseIn("hold", rowRead)
	require.Equal(t, "held", tryFence(id))
	slow.must("go", "holding")
}

func TestFencerAtWorkMakesHoldersBusyAndRivalsHeld(t *testing.T) {
	for _, p := range []point{rowRead, updated} {
		id := newFence(t)
		fencer := startActor(t, id)
		fencer.pauseIn("try", p)
		require.Equal(t, "busy", tryHold(id))
		require.Equal(t, "held", tryFence(id))
		fencer.must("go", "closed")
	}
}

func TestFencerInThisProcessMakesHoldersBusy(t *testing.T) {
	id := newFence(t)
	var during string
	at(t, updated, func() { during = tryHold(id) })
	require.Equal(t, "closed", tryFence(id))
	require.Equal(t, "busy", during)
}

// onTry runs f before the nth try that this process makes from now on.
func onTry(t *testing.T, n int, f func()) {
	at(t, pathChecked, func() {
		if n--; n == 0 {
			f()
		}
	})
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testhelpers.Patience)
	t.Cleanup(cancel)
	return ctx
}

func TestAcquireWaitsOutAFencer(t *testing.T) {
	for want, end := range map[string]func(actor){
		"refused": func(a actor) { a.must("go", "closed") },
		"holding": func(a actor) { a.Kill() },
	} {
		t.Run(want, func(t *testing.T) {
			id := newFence(t)
			fencer := startActor(t, id)
			fencer.pauseIn("try", rowRead)
			onTry(t, 3, func() { end(fencer) })
			h, err := Acquire(patient(t), id)
			require.Equal(t, want, outcome("holding", err))
			if err == nil {
				require.NoError(t, h.Release())
			}
		})
	}
}

func TestFenceWaitsOutHoldersLetsNewOnesInAndLeavesNothingRunning(t *testing.T) {
	id := newFence(t)
	own, other := mustHold(t, id), startActor(t, id)
	others := goleak.IgnoreCurrent()
	onTry(t, 3, func() {
		other.must("hold", "holding")
		require.NoError(t, own.Release())
	})
	onTry(t, pollsBeforeWatch+2, other.Kill)
	require.Equal(t, "closed", fenceOutcome(Fence(patient(t), id)))
	require.True(t, other.Exited())
	goleak.VerifyNone(t, others)
}

func TestEndedWaitMatchesBothTheOutcomeAndTheContext(t *testing.T) {
	held, own, closing := newFence(t), newFence(t), newFence(t)
	startHolder(t, held)
	mustHold(t, own)
	startActor(t, closing).pauseIn("try", rowRead)

	for want, wait := range map[string]func(context.Context) error{
		"held":   func(ctx context.Context) error { _, err := Fence(ctx, held); return err },
		"in-use": func(ctx context.Context) error { _, err := Fence(ctx, own); return err },
		"busy":   func(ctx context.Context) error { _, err := Acquire(ctx, closing); return err },
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		err := wait(ctx)
		cancel()
		require.Equal(t, want, outcome("", err))
		require.ErrorIs(t, err, context.DeadlineExceeded)
	}
}

func TestContextBoundsOnlyTheWait(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.Equal(t, "closed", fenceOutcome(Fence(ctx, newFence(t))))
}

func TestWaitEndsWhenTheFenceBecomesUnavailable(t *testing.T) {
	id := newFence(t)
	startHolder(t, id)
	onTry(t, 3, func() { rename(t, id.Path(), id.Path()+".gone") })
	_, err := Fence(patient(t), id)
	require.Equal(t, "unavailable", outcome("", err))
	require.False(t, errors.Is(err, context.DeadlineExceeded))
}
