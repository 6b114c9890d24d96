package presence

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func newDir(t *testing.T) Dir { return Dir(filepath.Join(testhelpers.TempDir(t), "store", "live")) }

func TestOnlyAnUnlockedLockFileProvesDeath(t *testing.T) {
	d := newDir(t)
	id := NewID()
	b := d.LockFile(id)
	require.NoError(t, b.Lock())
	probe := func() Life { life, _ := d.Probe(id, nil); return life }
	d.Sweep(func(uint64) error { return nil })
	require.Equal(t, Alive, probe())

	b.Close(false)
	failure := errors.New("the burial failed")
	_, err := d.Probe(id, func() error {
		require.Equal(t, Dead, probe(), "one prober does not look like the holder to another")
		return failure
	})
	require.Equal(t, failure, err)
	require.Equal(t, Dead, probe(), "the proof is kept until the burial is logged")
	d.Sweep(func(uint64) error { return nil })
	require.Equal(t, Unknown, probe())
}

func TestASweepRemovesWhatNobodyCanBeUsing(t *testing.T) {
	testhelpers.SkipOnWindows(t, "a waker is not a file, and a lock file names no device")
	d := newDir(t)
	live, err := d.NewWaker()
	require.NoError(t, err)
	defer live.Close()
	dead, err := d.NewWaker()
	require.NoError(t, err)
	require.NoError(t, os.Link(d.path(dead.ID)+wakerSuffix, d.path(1)+wakerSuffix))
	dead.Close()
	require.NoError(t, os.WriteFile(d.path(3), []byte("another device\n"), 0o600))
	sweep := func() int {
		d.Sweep(func(uint64) error { return errors.New("nothing shows a death") })
		entries, _ := os.ReadDir(string(d))
		return len(entries)
	}
	age := func(by time.Duration) {
		for _, path := range []string{d.path(live.ID) + wakerSuffix, d.path(1) + wakerSuffix, d.path(3)} {
			_ = os.Chtimes(path, time.Time{}, time.Now().Add(-by))
		}
	}
	age(-time.Hour)
	require.Equal(t, 3, sweep())
	age(time.Hour)
	require.Equal(t, 2, sweep())
	age(8 * 24 * time.Hour)
	require.Equal(t, 1, sweep())
	require.NoError(t, d.Wake(live.ID))
}

func TestAWakerRemembersOneRingAndNeverBlocksTheRinger(t *testing.T) {
	d := newDir(t)
	b, err := d.NewWaker()
	require.NoError(t, err)
	require.False(t, b.Wait(time.Millisecond))
	require.NoError(t, errors.Join(d.Wake(b.ID), d.Wake(b.ID)))
	require.True(t, b.Wait(testhelpers.Patience))
	require.False(t, b.Wait(0))
	b.Close()
	require.Error(t, d.Wake(b.ID))
	entries, _ := os.ReadDir(string(d))
	require.Empty(t, entries)
}
