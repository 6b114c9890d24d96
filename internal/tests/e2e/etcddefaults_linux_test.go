package e2e

import (
	"bytes"
	"debug/buildinfo"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/etcdstore"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestCertificatesWithAnEtcdURLThatHasNoTLSAreRefused(t *testing.T) {
	b, _ := newEtcdBox(t)
	cert, key := b.certify("ours")
	for _, variable := range []string{"ETCDCTL_CACERT=" + cert, "ETCDCTL_CERT=" + cert, "ETCDCTL_KEY=" + key} {
		b.with(variable).run("claim --lock db").refused(1, "etcds://")
	}
}

func TestAnEtcdProgramOfAnotherVersionIsRefused(t *testing.T) {
	b, _ := newEtcdBox(t)
	program := testhelpers.Binary(t, "cmd/fencepost-etcd")
	b.script("mkdir bin; cp " + b.bin + " bin/").ok()
	b.bin = b.path("bin/fencepost")

	// A build in which only the version differs, with no need to link one.
	built, err := os.ReadFile(program)
	require.NoError(t, err)
	info, err := buildinfo.ReadFile(program)
	require.NoError(t, err)
	ours, other := info.Main.Version, "v99.9.9"
	require.NoError(t, os.WriteFile(b.path("other"), bytes.ReplaceAll(built, []byte(ours), []byte(other+ours[len(other):])), 0o600))
	b.script("cp other bin/fencepost-etcd; chmod +x bin/fencepost-etcd").ok()
	b.run("claim --lock db").refused(1, "is version v99.9.9", "one release")
	b.run("run --lock db -- touch ran").refused(1, "is version v99.9.9", "one release")
	require.NoFileExists(t, b.path("ran"))

	b.script("cp " + program + " bin/").ok()
	b.run("run --lock db -- true").ok()
	require.NotEmpty(t, b.run("claim --lock db").ok())
}

func TestDoctorReportsAnEtcdThatNeverCompacts(t *testing.T) {
	b, server := newEtcdBox(t)
	b = b.with("XDG_STATE_HOME=" + b.path("state"))
	b.run("claim --lock db --ttl 1h").ok()
	report := b.run("doctor").ok()
	require.Contains(t, report, "store: "+server.URL("prod")+" (leases: 1, open attempts: 0)")
	require.Contains(t, report, "--auto-compaction-retention")

	client, _, err := etcdstore.Dial(t.Context(), server.URL("unused"))
	require.NoError(t, err)
	defer func() { _ = client.Close() }()
	_, err = client.Compact(t.Context(), 2)
	require.NoError(t, err)
	require.NotContains(t, b.run("doctor").ok(), "--auto-compaction-retention")
}

func TestStatusOnEtcdShowsThatALeaseWasBroken(t *testing.T) {
	b, _ := newEtcdBox(t)
	b = b.with("XDG_STATE_HOME=" + b.path("state"))
	w := b.greet(b.start("run --lock db --ttl 1h --grace 1h --", sh(ignoresTerm)...))
	b.run("break --why stuck", w.token).ok()
	require.Regexp(t, `expired .*broken by .*stuck`, b.run("status").ok())
	require.Contains(t, b.run("status --json").ok(), `"live":false`)
}

func TestAJobOnEtcdThatHasSucceededDoesNotExpireUnderAFrozenController(t *testing.T) {
	b, server := newEtcdBox(t)
	ann, bob := b.twoHosts(server)
	w := ann.startWorker(runJobOnEtcd + " --once-key today --expire 3s --")
	w.Freeze()
	w.Send("0")
	awaitEnd(t, w.pid)
	bob.once("today --wait 4s").refused(3)
	w.Thaw()
	ann.finish(w.Child).ok()
	bob.once("today").refused(0, "already finished")
}
