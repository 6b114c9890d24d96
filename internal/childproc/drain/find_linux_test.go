package drain

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestADescriptorThatWasCopiedByMistakeIsClosedUnlessThatWouldDropALock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fence")
	staysOpen := func() bool {
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT, 0o600)
		require.NoError(t, err)
		var stat unix.Stat_t
		require.NoError(t, unix.Fstat(fd, &stat))
		closeStray(fd, stat)
		return unix.Close(fd) == nil
	}
	require.False(t, staysOpen())
	own, err := os.Open(path)
	require.NoError(t, err)
	defer func() { _ = own.Close() }()
	require.True(t, staysOpen())
}

func TestAStateFitsInARecordHoweverManyConnectionsThereAre(t *testing.T) {
	var all []Connection
	for i := range 10_000 {
		all = append(all, Connection{Peer: "10.0.0.1:" + strconv.Itoa(i/2), Command: "crawl"})
	}
	short := shortList(all)
	require.Len(t, short, 17)
	require.Equal(t, "4984 more", short[16].Command)
}
