package e2e

import (
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestALeaseOnEtcdOutlastsItsCertificates(t *testing.T) {
	b := newBox(t)
	data := testhelpers.TempDir(t) + "/data"
	// The second server has the first one's data, and trusts only the new certificate.
	serve := func(name string) testhelpers.Etcd {
		cert, key := b.certify(name)
		b.script("cp " + cert + " client.crt; cp " + key + " client.key").ok()
		return testhelpers.StartEtcd(t, newestEtcd(t), "https", "--data-dir", data, "--cert-file", cert, "--key-file", key, "--client-cert-auth", "--trusted-ca-file", cert)
	}
	first := serve("old")
	var target atomic.Pointer[string]
	target.Store(&first.Address)
	b = b.with("FENCEPOST_STORE=etcds://"+relayTo(t, &target)+"/prod", "XDG_STATE_HOME="+b.path("state"),
		"ETCDCTL_CACERT=client.crt", "ETCDCTL_CERT=client.crt", "ETCDCTL_KEY=client.key")
	w := b.startWorker("run --lock db --ttl 1h --")

	target.Store(new(""))
	first.Kill()
	target.Store(new(serve("new").Address))
	w.Send("0")
	b.finish(w.Child).ok()
	require.Equal(t, "no claims", b.run("status").ok())
}

// relayTo returns an address that stays the same while the server behind it is replaced.
func relayTo(t *testing.T, target *atomic.Pointer[string]) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", *target.Load()); err != nil {
				_ = client.Close()
			} else {
				go pass(server, client)
				go pass(client, server)
			}
		}
	}()
	return listener.Addr().String()
}
