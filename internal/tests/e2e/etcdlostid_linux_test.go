package e2e

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func (b *box) etcdctl(server testhelpers.Etcd, args ...string) string {
	b.t.Helper()
	out, err := b.with("ETCDCTL_API=3").command(testhelpers.Need(b.t, "etcdctl"), append([]string{"--endpoints", server.Address}, args...)...).Output()
	require.NoError(b.t, err)
	return string(out)
}

func TestAHostKnowsItsAttemptsAfterEtcdHasLostTheStoresID(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*box, testhelpers.Etcd) (lose func() *box){
		"by its endpoints": func(ann *box, server testhelpers.Etcd) func() *box {
			return func() *box {
				ann.etcdctl(server, "del", "--prefix", "/app/")
				return ann
			}
		},
		"by the head": func(ann *box, server testhelpers.Etcd) func() *box {
			id := ann.etcdctl(server, "get", "--print-value-only", "/app/:id")
			ann.etcdctl(server, "del", "/app/:id")
			restore := ann.snapshot(server)
			ann.etcdctl(server, "put", "/app/:id", id[:len(id)-1])
			return func() *box { return ann.with(restore()) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			ann, _, server := restorable(t)
			ann.once("a").ranTheJob()
			lose := prepare(ann, server)
			ann.once("b").ranTheJob()
			w := ann.startWorker(runJobOnEtcd + " --")
			w.orphan(t)
			ann = lose()

			ann.run(runJobOnEtcd+" -- echo ran").refused(3, "epoch 3", "restored")
			ann.run(runJobOnEtcd+" --kill -- echo ran").refused(3, "not stopped")
			ann.run("attempt abandon job --why restored").exits(3)
			ann.run("attempt run --run-id other -- true").ok()
			kill(t, w.pid)
			awaitEnd(t, w.pid)
			ann.once("b").refused(5, "restored", "attempt abandon job")
			ann.run("attempt abandon job --why restored").exits(0)
			ann.with("XDG_STATE_HOME="+ann.path("bob")).once("b").refused(0, "epoch 2 has already finished")
			require.Equal(t, "4", ann.run(runJobOnEtcd+" -- printenv FENCEPOST_EPOCH").ok())
		})
	}
}

func TestAHostKnowsItsAttemptsUnderALostIDThatOthersHavePassed(t *testing.T) {
	ann, bob, server := restorable(t)
	ann.once("a").ranTheJob()
	w := ann.startWorker(runJobOnEtcd + " --")
	w.orphan(t)
	ann.etcdctl(server, "del", "--prefix", "/app/")
	for _, key := range []string{"x", "y", "z"} {
		bob.once(key).ranTheJob()
	}
	ann.run(runJobOnEtcd+" --kill -- echo ran").refused(3, "not stopped")
	kill(t, w.pid)
	awaitEnd(t, w.pid)
	ann.once("a").refused(5, "has succeeded on this host")
	ann.once("b").ranTheJob()
}

func TestACopyOfAClusterDoesNotStopTheAttemptOfItsOrigin(t *testing.T) {
	ann, _, server := restorable(t)
	w := ann.startWorker(runJobOnEtcd + " --")
	other := testhelpers.StartEtcd(t, testhelpers.Need(t, "etcd"), "http")
	ann.etcdctl(other, "put", "/app/:heads/job", ann.etcdctl(server, "get", "--print-value-only", "/app/:heads/job"))
	ann.with("FENCEPOST_STORE="+other.URL("app")).run(runJobOnEtcd+" --kill -- echo ran").refused(3, "not stopped")
	w.Send("0")
	ann.finish(w.Child).ok()
}

func TestAfterARestoreAKeyDoesNotRunAgainWhereItSucceeded(t *testing.T) {
	ann, bob, server := restorable(t)
	ann.once("k0").ranTheJob()
	restore := ann.snapshot(server)
	ann.once("k1").ranTheJob()
	ann.once("k2").ranTheJob()
	restored := restore()
	ann, bob = ann.with(restored), bob.with(restored)
	for _, key := range []string{"x", "y", "z"} {
		bob.once(key).ranTheJob()
	}

	ann.once("k2").refused(0, "already finished")
	bob.once("k2").refused(0, "already finished")
	ann.run("attempt gc --older-than 0s").ok()
	ann.once("k1").refused(0, "already finished")
}
