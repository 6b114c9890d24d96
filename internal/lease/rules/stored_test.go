package rules

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/wire"
	"github.com/fencepost/fencepost/testhelpers"
)

// A rewriter requires that it would have written all that it reads, byte for byte.
type rewriter struct {
	State
	t      *testing.T
	claims int
}

func (r *rewriter) Restore(snapshot string, now time.Duration) error {
	err := r.State.Restore(snapshot, now)
	if snapshot != "" {
		require.Equal(r.t, snapshot, r.Snapshot())
	}
	return err
}

func (r *rewriter) Apply(payload []byte, now time.Duration, tokens *leaselog.Counter) (Result, error) {
	var o Op
	var again wire.Writer
	require.NoError(r.t, o.decode(string(payload)))
	o.Encode(&again)
	require.Equal(r.t, payload, []byte(again))
	if o.Kind == OpClaim {
		r.claims++
	}
	return r.State.Apply(payload, now, tokens)
}

// Version 165fe8a wrote the sample.
func TestAPlainClaimIsStoredAsInTheOldestSample(t *testing.T) {
	testhelpers.SkipOnWindows(t, "the sample was written on a system that has a boot id")
	t.Parallel()
	r := &rewriter{t: t}
	log := leaselog.New(leaselog.System(filepath.Join("..", "..", "..", "lease", "testdata", "v1", "log")), r)
	defer log.Close()
	require.NoError(t, log.Refresh())
	require.NotZero(t, r.claims)
}

func TestAModeThatThisVersionWouldNotWriteFailsClosed(t *testing.T) {
	t.Parallel()
	encoded := func(keys int, m Mode) wire.Writer {
		var w wire.Writer
		(&Op{Kind: OpClaim, Claim: Claim{Scope: Scope{Keys: someKeys[:keys], Mode: m}}}).Encode(&w)
		return w
	}
	withFlags := func(flags byte) wire.Writer {
		w := encoded(1, Mode{Shared: true})
		w[len(encoded(1, Mode{}))] = flags
		return w
	}
	require.NoError(t, new(Op).decode(string(withFlags(modeShared))))
	for i, w := range []wire.Writer{
		withFlags(modeShared | modeUnknown), withFlags(0), encoded(1, Mode{Shared: true, Slots: 2}), encoded(2, Mode{Slots: 2}),
	} {
		require.Error(t, new(Op).decode(string(w)), i)
	}
}
