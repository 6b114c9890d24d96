package lease

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/testhelpers"
)

// testdata/v1-stamped has one live lease, and the fingerprint of the file that it was written to.
// It is never regenerated.
func TestAFingerprintedLogOpensAsTheCopyThatItIs(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Boot = "sample boot"
	if !bootclock.OnOwnDisk(w.tree) {
		testhelpers.Missing(t, "a file system whose inode numbers last")
	}
	for name, data := range contents(t, filepath.Join("testdata", "v1-stamped", "log")) {
		w.put(".fencepost/log/"+name, data)
	}
	require.Len(t, w.rawLog().read().Grants, 1)
	require.Empty(t, w.status().Leases)
	before := time.Now().UnixMicro()
	require.GreaterOrEqual(t, w.claim(w.open(), request(Lock("db"))), Token(before))
	require.Len(t, w.status().Leases, 1)
}

// Nothing tells whether a log without a fingerprint is a copy, so its leases stand and its tokens do not.
func TestTokensJumpAfterALogThatHasNoFingerprint(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Boot = "sample boot"
	if !bootclock.OnOwnDisk(w.tree) {
		testhelpers.Missing(t, "a file system whose inode numbers last")
	}
	for name, data := range contents(t, filepath.Join("testdata", "v1", "log")) {
		w.put(".fencepost/log/"+name, data)
	}
	before := time.Now().UnixMicro()
	require.GreaterOrEqual(t, w.claim(w.open(), request(Lock("new"))), Token(before))
	require.Len(t, w.status().Leases, 3)
}
