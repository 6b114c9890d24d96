package leaserun

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPortIsBusyWhereOnlyTheSameAddressClashes(t *testing.T) {
	for _, server := range []string{"[::]:8000", "0.0.0.0:8000", "127.0.0.1:8000", "[::1]:8000"} {
		asOnMacOS := func(address netip.AddrPort) error {
			if address.String() == server {
				return syscall.EADDRINUSE
			}
			return nil
		}
		require.ErrorIs(t, canBind(8000, asOnMacOS), syscall.EADDRINUSE, server)
		require.NoError(t, canBind(8001, asOnMacOS))
	}
}

func TestPortIsFreeOnAMachineWithoutIPv6(t *testing.T) {
	require.NoError(t, canBind(8000, func(address netip.AddrPort) error {
		if address.Addr().Is6() {
			return syscall.EADDRNOTAVAIL
		}
		return nil
	}))
}

func TestPortOfARealServerIsBusy(t *testing.T) {
	server, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer func() { _ = server.Close() }()
	require.Error(t, canBind(int(netip.MustParseAddrPort(server.Addr().String()).Port()), bind))
}
