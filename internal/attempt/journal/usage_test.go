//go:build unix

package journal

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheSampleWithUsageReadsAndWritesAlike(t *testing.T) {
	exit := Exit{Status: new(0), OwnAccord: true, Usage: &Usage{CPUMs: 1200, PeakBytes: 5 << 30}}
	drained := Drained{Usage: &Usage{CPUMs: 1250, PeakBytes: 6 << 30}}
	a, stored := take(t, newRun(t, 1), 2), In("testdata/store-usage").Run("job").Attempt(2)
	require.NoError(t, errors.Join(a.Publish(exit), a.Publish(drained)))
	require.Equal(t, filesIn(t, stored.Dir), filesIn(t, a.Dir))

	gotExit, exitErr := load[Exit](stored)
	gotDrained, drainedErr := load[Drained](stored)
	require.NoError(t, errors.Join(exitErr, drainedErr))
	require.Equal(t, Records{Exit: &exit, Drained: &drained}, Records{Exit: gotExit, Drained: gotDrained})
}

func TestTheSampleOfARunThatCleansUpAfterItselfReadsAndWritesAlike(t *testing.T) {
	const sample, generated = "testdata/store-upkeep", "auto-00112233445566778899"
	attempts, _ := publishingSample(t)
	identity, at := *attempts[0].Identity, time.Date(2026, 3, 2, 2, 30, 0, 0, time.UTC)
	identity.Setup.Publish, identity.Setup.About = nil, &About{Keep: 30, Every: 24 * time.Hour, Chore: ChoreRevert, LastTry: 1}
	exit := Exit{Status: new(143), Cause: "io", OutputFailure: "cannot write the log"}
	proof := Proof{State: "aborted", Basis: "tree", At: at, Nonce: identity.Setup.Fence.Nonce()}
	starts := Starts{First: at, Refused: 2, Success: 1, Last: Refusal{Kind: RefusedHeld, At: at.Add(time.Hour), After: 2, By: 2, Reason: "held"}}
	run := newRun(t, 1)
	a := take(t, run, 2)
	require.NoError(t, errors.Join(a.Publish(identity), a.Publish(exit), a.Publish(proof), run.Journal().Schedule(generated, at)))
	require.NoError(t, run.Memory().ChangeStarts(t.Context(), func(Starts) Starts { return starts }))
	require.Subset(t, filesIn(t, run.Journal().Store()), filesIn(t, sample))

	stored := In(sample).Run("job")
	gotIdentity, identityErr := load[Identity](stored.Attempt(2))
	gotExit, exitErr := load[Exit](stored.Attempt(2))
	gotProof, proofErr := load[Proof](stored.Attempt(2))
	gotStarts, startsErr := stored.Memory().Starts(t.Context())
	require.NoError(t, errors.Join(identityErr, exitErr, proofErr, startsErr))
	require.Equal(t, Records{Identity: &identity, Exit: &exit, Proof: &proof}, Records{Identity: gotIdentity, Exit: gotExit, Proof: gotProof})
	require.Equal(t, starts, gotStarts)
}

func TestAProofOfAnotherFenceIsDamage(t *testing.T) {
	attempts, _ := publishingSample(t)
	a := take(t, newRun(t, 1), 2)
	require.NoError(t, errors.Join(a.Publish(*attempts[0].Identity), a.Publish(Proof{State: "aborted", Basis: "tree", Nonce: NoFence})))
	records, err := a.Read()
	require.ErrorContains(t, err, "an earlier attempt with the same name")
	require.Nil(t, records.Proof)
}

func TestAUseFollowsAJournalThatIsMadeAgain(t *testing.T) {
	run := newRun(t, 1)
	var use, sole Use
	defer use.End()
	require.NoError(t, use.Begin(run))
	require.NoError(t, errors.Join(os.RemoveAll(run.Journal().dir), os.Mkdir(run.Journal().dir, 0o700), use.Begin(run)))
	require.ErrorIs(t, sole.BeginAlone(run), ErrInUse)
}
