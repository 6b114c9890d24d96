//go:build unix

package attemptworkspace

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/testhelpers"
)

func requireDisposal(t *testing.T, want Disposal, ref Ref) {
	t.Helper()
	got, err := Dispose(ref)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func requireQuarantined(t *testing.T, ref Ref, why string) {
	t.Helper()
	got, err := Dispose(ref)
	require.NoError(t, err)
	require.Contains(t, got.Reason, why)
	require.Equal(t, Disposal{State: Quarantined, Path: ref.Path(), Reason: got.Reason}, got)
}

func TestKilledWorkersWorkspaceIsRemovedOnceAndThenAbsent(t *testing.T) {
	a := newAttempt(t)
	require.NoError(t, a.hold.Release())
	worker := testhelpers.Start(t, "worker", a.root, jsonOf(a.fence))
	ref, err := ParseRef([]byte(worker.Line()))
	require.NoError(t, err)
	require.NoError(t, Check(ref, a.fence))
	// Another process's hold is not this one's.
	requireCode(t, ErrNotHeld, CheckHold(a.fence, a.hold), "has ended")
	_, err = attemptfence.TryFence(a.fence)
	require.ErrorIs(t, err, attemptfence.ErrHeld)

	worker.Kill()
	_, err = attemptfence.TryFence(a.fence)
	require.NoError(t, err)
	requireDisposal(t, Disposal{State: Removed, Durable: true}, ref)
	require.NoDirExists(t, ref.Path())
	requireDisposal(t, Disposal{State: Absent}, ref)
	requireCode(t, ErrUnavailable, Check(ref, a.fence), "no such file")
	require.NoError(t, os.Remove(a.root))
	requireDisposal(t, Disposal{State: Absent}, ref)
}

func TestWorkspaceWithAnyEntryIsQuarantinedWhole(t *testing.T) {
	for _, put := range []func(path, target string) error{file, dir, link} {
		a := newAttempt(t)
		ref := a.provision(t)
		empty, err := IsEmpty(ref)
		require.NoError(t, err)
		require.True(t, empty)

		require.NoError(t, put(filepath.Join(ref.Path(), ".hidden"), a.top))
		before := snapshot(t, a.top)
		empty, err = IsEmpty(ref)
		require.NoError(t, err)
		require.False(t, empty)
		requireQuarantined(t, ref, "not empty")
		require.Equal(t, before, snapshot(t, a.top))
	}
}

func TestAnythingButThePinnedDirectoryIsRefusedAndLeftInPlace(t *testing.T) {
	for _, c := range slices.Concat(rootChanges, nonDirectories, wrongDirectories) {
		t.Run(c.name, func(t *testing.T) {
			a := newAttempt(t)
			ref := a.provision(t)
			c.apply(t, ref.Path())
			before := snapshot(t, a.top)

			requireCode(t, ErrUnavailable, Check(ref, a.fence), c.why)
			empty, err := IsEmpty(ref)
			requireCode(t, ErrUnavailable, err, c.why)
			require.False(t, empty)
			requireQuarantined(t, ref, c.why)
			require.Equal(t, before, snapshot(t, a.top))
		})
	}
}

func TestCheckRefusesTheWorkspaceOfAnotherFence(t *testing.T) {
	a := newAttempt(t)
	ref := a.provision(t)
	requireCode(t, ErrInvalidInput, Check(ref, newAttempt(t).fence), "another fence")
	requireCode(t, ErrInvalidInput, Check(ref, attemptfence.Identity{}), "another fence")
	for old, relabelled := range map[string]string{`"build"`: `"other"`, `"epoch":7`: `"epoch":8`, `"w"`: `"x"`} {
		id, err := attemptfence.ParseIdentity([]byte(strings.Replace(jsonOf(a.fence), old, relabelled, 1)))
		require.NoError(t, err)
		requireCode(t, ErrInvalidInput, Check(ref, id), "another fence")
	}
}

func TestIsEmptyReadsNothingThatIsSwappedInAfterItsCheck(t *testing.T) {
	for _, c := range slices.Concat(nonDirectories, wrongDirectories) {
		t.Run(c.name, func(t *testing.T) {
			ref := newAttempt(t).provision(t)
			betweenStepsDo(t, func() { c.apply(t, ref.Path()) })
			empty, err := IsEmpty(ref)
			require.ErrorIs(t, err, ErrUnavailable)
			require.False(t, empty)
		})
	}
}

func TestDisposeUnlinksNoFileOrLinkThatIsSwappedInAfterItsCheck(t *testing.T) {
	for _, c := range nonDirectories {
		t.Run(c.name, func(t *testing.T) {
			a := newAttempt(t)
			ref := a.provision(t)
			var swapped map[string]string
			betweenStepsDo(t, func() {
				c.apply(t, ref.Path())
				swapped = snapshot(t, a.top)
			})
			requireQuarantined(t, ref, "not a directory")
			require.Equal(t, swapped, snapshot(t, a.top))
		})
	}
}

func TestDisposeCannotBeLedIntoAnotherRoot(t *testing.T) {
	a := newAttempt(t)
	ref := a.provision(t)
	betweenStepsDo(t, func() {
		swap("", dir)(t, a.root)
		require.NoError(t, dir(ref.Path(), ""))
	})
	requireDisposal(t, Disposal{State: Removed, Durable: true}, ref)
	require.DirExists(t, ref.Path())
}

func TestZeroRefIsInvalidInput(t *testing.T) {
	requireCode(t, ErrInvalidInput, Check(Ref{}, attemptfence.Identity{}), "zero")
	_, err := IsEmpty(Ref{})
	requireCode(t, ErrInvalidInput, err, "zero")
	_, err = Dispose(Ref{})
	requireCode(t, ErrInvalidInput, err, "zero")
}

func BenchmarkProvisionAndDispose(b *testing.B) {
	a := newAttempt(b)
	for b.Loop() {
		_, err := Dispose(a.provision(b))
		require.NoError(b, err)
	}
}
