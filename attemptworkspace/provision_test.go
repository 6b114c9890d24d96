//go:build unix

package attemptworkspace

import (
	"io/fs"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
)

func TestProvisionMakesOneFreshPrivateDirectory(t *testing.T) {
	a := newAttempt(t)
	ref := a.provision(t)
	require.Equal(t, a.path(), ref.Path())
	require.Equal(t, a.fence.Owner(), ref.Owner())
	require.Equal(t, a.fence.Nonce(), ref.FenceNonce())
	info, err := os.Lstat(ref.Path())
	require.NoError(t, err)
	require.Equal(t, fs.ModeDir|0o700, info.Mode())
	require.NoError(t, Check(ref, a.fence))

	parsed, err := ParseRef([]byte(jsonOf(ref)))
	require.NoError(t, err)
	require.Equal(t, ref, parsed)
	a.refused(t, ErrExists, "exists")
}

func TestProvisionAdoptsNothing(t *testing.T) {
	for _, occupy := range []func(path, target string) error{dir, file, link} {
		a := newAttempt(t)
		require.NoError(t, occupy(a.path(), a.top))
		a.refused(t, ErrExists, "exists")
	}
}

func TestRacingProvisionsHaveOneWinner(t *testing.T) {
	a := newAttempt(t)
	var wg sync.WaitGroup
	var winners atomic.Int32
	for range 6 {
		wg.Go(func() {
			if _, err := Provision(a.root, a.fence, a.hold); err == nil {
				winners.Add(1)
			} else {
				assert.ErrorIs(t, err, ErrExists)
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, 1, winners.Load())
	require.DirExists(t, a.path())
}

func TestProvisionNeedsTheCallersOwnLiveHold(t *testing.T) {
	release := func(t *testing.T, a *attempt) { require.NoError(t, a.hold.Release()) }
	for name, c := range map[string]struct {
		code   Code
		why    string
		change func(*testing.T, *attempt)
	}{
		"nil hold":      {ErrInvalidInput, "nil, zero or a copy", func(_ *testing.T, a *attempt) { a.hold = nil }},
		"zero hold":     {ErrInvalidInput, "nil, zero or a copy", func(_ *testing.T, a *attempt) { a.hold = new(attemptfence.Hold) }},
		"copied hold":   {ErrInvalidInput, "nil, zero or a copy", func(_ *testing.T, a *attempt) { a.hold = new(*a.hold) }},
		"foreign hold":  {ErrInvalidInput, "another fence", func(t *testing.T, a *attempt) { a.hold = newAttempt(t).hold }},
		"zero identity": {ErrInvalidInput, "another fence", func(_ *testing.T, a *attempt) { a.fence = attemptfence.Identity{} }},
		"relabelled identity": {ErrInvalidInput, "another fence", func(t *testing.T, a *attempt) {
			require.NoError(t, a.fence.UnmarshalJSON([]byte(strings.Replace(jsonOf(a.fence), `"epoch":7`, `"epoch":8`, 1))))
		}},
		"released hold": {ErrNotHeld, "has ended", release},
		"released hold beside a live one": {ErrNotHeld, "has ended", func(t *testing.T, a *attempt) {
			release(t, a)
			live, err := attemptfence.TryAcquire(a.fence)
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, live.Release()) })
		}},
		"closed fence": {ErrNotHeld, "has ended", func(t *testing.T, a *attempt) {
			release(t, a)
			_, err := attemptfence.TryFence(a.fence)
			require.NoError(t, err)
		}},
		"deleted fence":  {ErrNotHeld, "no such file", func(t *testing.T, a *attempt) { require.NoError(t, os.Remove(a.fence.Path())) }},
		"replaced fence": {ErrNotHeld, "replaced", func(t *testing.T, a *attempt) { swap("", file)(t, a.fence.Path()) }},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAttempt(t)
			require.NoError(t, CheckHold(a.fence, a.hold))
			c.change(t, &a)
			betweenStepsDo(t, func() { t.Error("the directory was made") })
			requireCode(t, c.code, CheckHold(a.fence, a.hold), c.why)
			a.refused(t, c.code, c.why)
		})
	}
}

func TestFenceClosedDuringProvisionGetsNoWorkspace(t *testing.T) {
	a := newAttempt(t)
	betweenStepsDo(t, func() {
		require.NoError(t, a.hold.Release())
		_, err := attemptfence.TryFence(a.fence)
		require.NoError(t, err)
	})
	a.refused(t, ErrNotHeld, "has ended")
}

func TestProvisionPinsNothingButAPrivateDirectory(t *testing.T) {
	for _, c := range nonDirectories {
		t.Run(c.name, func(t *testing.T) {
			a := newAttempt(t)
			betweenStepsDo(t, func() { c.apply(t, a.path()) })
			_, err := Provision(a.root, a.fence, a.hold)
			requireCode(t, ErrUnavailable, err, c.why)
			require.Contains(t, snapshot(t, a.top), a.path())
		})
	}
}

func TestProvisionRefusesAnUntrustedRoot(t *testing.T) {
	for _, c := range rootChanges {
		t.Run(c.name, func(t *testing.T) {
			a := newAttempt(t)
			c.apply(t, a.path())
			a.refused(t, ErrUnavailable, c.why)
		})
	}
	a := newAttempt(t)
	a.root += "/missing"
	a.refused(t, ErrUnavailable, "no such file")
}

func TestBadRootIsNamedAndNothingIsCreated(t *testing.T) {
	a := newAttempt(t)
	for _, root := range []string{"", ".", a.root + "/", a.root + "/..", a.root + "\x00", a.root + "\xff", strings.Repeat("/a", 500)} {
		a.root = root
		a.refused(t, ErrInvalidInput, "root path")
	}
}
