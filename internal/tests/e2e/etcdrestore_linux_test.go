package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestTwoClustersWithTheSameFlagsShareNothingOnAHost(t *testing.T) {
	b, peer := newBox(t), "http://"+testhelpers.FreeAddress(t)
	cluster := func() *box {
		server := testhelpers.StartEtcd(t, newestEtcd(t), "http", "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
		return b.with("FENCEPOST_STORE="+server.URL("app"), "XDG_STATE_HOME="+b.path("state"))
	}
	production, staging := cluster(), cluster()
	w := production.startWorker(runJobOnEtcd + " --")
	require.Equal(t, "1", staging.run(runJobOnEtcd+" --kill -- printenv FENCEPOST_EPOCH").ok())
	w.Send("0")
	production.finish(w.Child).ok()
}

// snapshot saves the server's data, and returns a function that starts another cluster from that
// and gives its store's variable.
func (b *box) snapshot(server testhelpers.Etcd) (restore func() string) {
	t := b.t
	tool := func(program string, args ...string) {
		out, err := b.with("ETCDCTL_API=3").command(program, args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	restorer := testhelpers.Need(t, "etcdctl")
	tool(restorer, "--endpoints", server.Address, "snapshot", "save", "snapshot.db")
	if newer, err := exec.LookPath("etcdutl"); err == nil {
		restorer = newer
	}
	return func() string {
		server.Kill()
		data, peer := filepath.Join(testhelpers.TempDir(t), "data"), "http://"+testhelpers.FreeAddress(t)
		tool(restorer, "snapshot", "restore", "snapshot.db", "--data-dir", data, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
		return "FENCEPOST_STORE=" + testhelpers.StartEtcd(t, testhelpers.Need(t, "etcd"), "http", "--data-dir", data).URL("app")
	}
}

// restorable is twoHosts on a server whose version is that of the tools on PATH.
func restorable(t *testing.T) (ann, bob *box, server testhelpers.Etcd) {
	b := newBox(t)
	testhelpers.Binary(t, "cmd/fencepost-etcd")
	server = testhelpers.StartEtcd(t, testhelpers.Need(t, "etcd"), "http")
	b = b.with("FENCEPOST_STORE=" + server.URL("app"))
	return b.with("XDG_STATE_HOME=" + b.path("ann")), b.with("XDG_STATE_HOME=" + b.path("bob")), server
}

func TestAfterARestoreAHostThatKnowsMoreThanEtcdStartsNothing(t *testing.T) {
	ann, bob, server := restorable(t)
	ann.once("a").ranTheJob()
	restore := ann.snapshot(server)
	ann.once("b").ranTheJob()
	w := ann.startWorker(runJobOnEtcd + " --")
	w.orphan(t)
	restored := restore()
	ann, bob = ann.with(restored), bob.with(restored)

	ann.once("b").refused(3, "epoch 3", "restored")
	ann.run("attempt abandon job --why restored").exits(3)
	ann.recoverJob(5, "--kill")
	awaitEnd(t, w.pid)
	ann.once("b").refused(5, "restored", "attempt abandon job")

	ann.run("attempt gc --older-than 0s").ok()
	ann.run("attempt abandon job --why restored").exits(0)
	bob.once("a").refused(0, "epoch 1 has already finished")
	bob.once("b").refused(0, "epoch 2 has already finished")
	require.Equal(t, "4", bob.run(runJobOnEtcd+" -- printenv FENCEPOST_EPOCH").ok())
	require.Equal(t, "5", ann.run(runJobOnEtcd+" -- printenv FENCEPOST_EPOCH").ok())
}

func TestAfterARestoreAHostNoticesThatItsEpochWasGivenAgain(t *testing.T) {
	ann, bob, server := restorable(t)
	ann.once("a").ranTheJob()
	restore := ann.snapshot(server)
	ann.once("b").ranTheJob()
	ann.once("c").ranTheJob()
	restored := restore()
	ann, bob = ann.with(restored), bob.with(restored)

	bob.once("d").ranTheJob()
	bob.once("e").ranTheJob()
	ann.once("c").refused(5, "epoch 3", "restored")
	ann.run("attempt abandon job --why restored").exits(0)
	for _, key := range []string{"a", "b", "c", "d", "e"} {
		bob.once(key).refused(0, "already finished")
	}
}
