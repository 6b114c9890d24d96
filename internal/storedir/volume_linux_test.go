package storedir

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestNetworkVolumesAreRecognised(t *testing.T) {
	require.Equal(t, "NFS", networkName(0x6969))
	require.Equal(t, "SMB", networkName(0xfe534d42))
	require.Equal(t, "SMB", networkName(0xff534d42))
	require.Equal(t, "Lustre", networkName(0x0BD00BD0))
	require.Equal(t, "GPFS", networkName(binary.BigEndian.Uint32([]byte("GPFS"))))
	require.Equal(t, "a VirtualBox shared folder", networkName(binary.LittleEndian.Uint32([]byte("VBox"))))
	require.Empty(t, networkName(unix.EXT4_SUPER_MAGIC))
}
