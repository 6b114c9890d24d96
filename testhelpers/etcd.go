package testhelpers

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// EtcdPrograms returns the etcd servers to test with, by version: those that
// FENCEPOST_TEST_ETCD lists, as PATH would, or else the one on PATH. With none it calls Missing.
func EtcdPrograms(t testing.TB) map[string]string {
	t.Helper()
	SkipOnWindows(t, "the tests start no etcd on Windows")
	if os.Getenv("FENCEPOST_TEST_ETCD") == "" {
		Slow(t, "starting etcd")
		Need(t, "etcd")
	}
	byVersion, err := etcdVersions()
	require.NoError(t, err)
	return byVersion
}

var etcdVersions = sync.OnceValues(func() (map[string]string, error) {
	byVersion := map[string]string{}
	for _, program := range filepath.SplitList(cmp.Or(os.Getenv("FENCEPOST_TEST_ETCD"), "etcd")) {
		program, err := exec.LookPath(program)
		if err != nil {
			return nil, err
		}
		out, err := exec.Command(program, "--version").Output()
		if err != nil {
			return nil, fmt.Errorf("%s --version: %w", program, err)
		}
		first, _, _ := strings.Cut(string(out), "\n")
		byVersion[strings.TrimPrefix(first, "etcd Version: ")] = program
	}
	return byVersion, nil
})

// An Etcd is a server with one member, on loopback.
type Etcd struct {
	*Child
	// Address is HOST:PORT.
	Address string
}

// StartEtcd starts a server that lasts until the test ends, and returns once it listens.
// scheme is http, or https if flags name a certificate.
func StartEtcd(t testing.TB, program, scheme string, flags ...string) Etcd {
	t.Helper()
	if os.Getenv("FENCEPOST_TEST_ETCD") == "" {
		Slow(t, "starting etcd")
	}
	for range 5 { // another process may take a port before the server does
		dir, address, peer := TempDir(t), FreeAddress(t), "http://"+FreeAddress(t)
		cmd := exec.Command(program, append([]string{
			"--data-dir", filepath.Join(dir, "data"), "--logger", "zap", "--log-level", "info",
			"--listen-client-urls", scheme + "://" + address, "--advertise-client-urls", scheme + "://" + address,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
			"--heartbeat-interval", "20", "--election-timeout", "100",
		}, flags...)...)
		cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=arm64"}
		server := StartCmd(t, cmd)
		Until(t, "etcd serves or exits", func() bool { return server.Exited() || strings.Contains(server.Stderr(), "serving client traffic") })
		if !server.Exited() {
			return Etcd{server, address}
		}
		require.Contains(t, server.Stderr(), "address already in use")
	}
	t.Fatal("etcd found no free port")
	return Etcd{}
}

// URL returns the address of a store on the server, as --store takes it.
func (e Etcd) URL(prefix string) string { return fmt.Sprintf("etcd://%s/%s", e.Address, prefix) }

// FreeAddress returns a loopback HOST:PORT on which nothing listened a moment ago.
func FreeAddress(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}
