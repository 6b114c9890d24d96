package e2e

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// withReadOnly returns a box whose fencepost sees dir through a read-only bind mount.
func (b *box) withReadOnly(dir string) *box {
	return b.through("read-only.sh", slices.Concat(unshare(b.t, "--mount"), sh(`mount --bind -o ro "$1" "$1" && shift && exec "$@"`, b.path(dir)))...)
}

// inBubblewrap returns a box whose fencepost runs in a PID namespace that ends with bwrap.
func (b *box) inBubblewrap(flags ...string) *box {
	words := append([]string{testhelpers.Need(b.t, "bwrap"), "--dev-bind", "/", "/", "--unshare-pid", "--die-with-parent"}, flags...)
	if out, err := exec.Command(words[0], append(words[1:], "true")...).CombinedOutput(); err != nil {
		testhelpers.Missing(b.t, "namespaces, which this system refuses: "+string(out))
	}
	return b.through("bwrap.sh", words...)
}

func needFirstPIDNamespace(t *testing.T) {
	if name, _ := os.Readlink("/proc/self/ns/pid"); name != "pid:[4026531836]" {
		testhelpers.Missing(t, "to run outside every container")
	}
}

// sayReady is a job that waits to be killed. Its pids would mean nothing outside its namespace.
var sayReady = sh("echo ready; exec sleep 600")

func TestAReadOnlyGitDirectoryIsNamedWithItsRemedy(t *testing.T) {
	host := newBox(t).with("FENCEPOST_STORE=")
	host.write(".git/HEAD", "ref: refs/heads/main\n")
	b := host.withReadOnly(".git")
	requireAdvice := func() {
		for _, line := range []string{"claim --lock job", "run --lock job -- echo ran", "attempt run --run-id job -- echo ran"} {
			b.run(line).refused(1, "read-only file system", "the store is "+b.path(".git/fencepost"), "--add-dir")
		}
	}
	requireAdvice()
	token := host.run("claim --lock other --ttl 1h").ok()
	requireAdvice()
	b.run("check " + token).exits(0)
}

func TestTheHostClearsTheTreeOfAKilledSandbox(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"with its own proc": {"--proc", "/proc"}, "with the host's proc": nil} {
		t.Run(name, func(t *testing.T) {
			host := newBox(t).withoutCgroups()
			needFirstPIDNamespace(t)
			b := host.inBubblewrap(flags...)
			for _, wrap := range []string{"run --lock job --ttl 1h", "attempt run --run-id job"} {
				job := b.start(wrap+" --", sayReady...)
				job.Expect("ready")
				job.Kill()
				require.Equal(t, "ran", host.run(wrap+" --strict --wait 1m -- echo ran").exits(0).stdout)
			}
			settled := host.list("job")[0]
			require.Equal(t, "interrupted", settled.State)
			require.Contains(t, []string{"scan", "cgroup"}, settled.Proof)
			b.run("run --lock job --strict -- true").ok()
		})
	}
}

func TestASandboxThatLivesOnIsNeverTakenForDead(t *testing.T) {
	host := newBox(t).withoutCgroups()
	needFirstPIDNamespace(t)
	// The command drops its hold and kills its keeper and wrapper. The shell keeps the namespace alive.
	const escape = closeDescriptors + `read -r _ _ _ wrapper _ </proc/$PPID/stat
		kill -STOP $wrapper; kill -9 $PPID $wrapper; exec sleep 600`
	b := host.inBubblewrap("--proc", "/proc", "sh", "-c", `"$@"; echo orphaned; read _ || :`, "sh")
	b.start("attempt run --run-id job --", testhelpers.Need(t, "bash"), "-c", escape).Expect("orphaned")

	host.finish(host.elsewhere("attempt recover job --strict --wait 1m")).exits(5, "another PID namespace")
	require.Contains(t, host.recoverJob(3).Reason, "its fence is closed, but pid")
	host.recoverJob(0, "--kill", "--strict").requireSettled(t, "interrupted", "scan")
}

func TestAttemptsWorkOnBindfs(t *testing.T) {
	b := newBox(t).withoutCgroups()
	bindfs, unmount := testhelpers.Need(t, "bindfs"), testhelpers.Need(t, "fusermount3")
	direct, mounted := b.in("direct").dir, b.in("mounted").dir
	if exec.Command(bindfs, "--no-allow-other", direct, mounted).Run() != nil {
		testhelpers.Missing(t, "the right to mount FUSE file systems")
	}
	t.Cleanup(func() { require.NoError(t, exec.Command(unmount, "-uz", mounted).Run()) })
	beneath := b.with("FENCEPOST_STORE=" + direct + "/store")
	b = b.with("FENCEPOST_STORE=" + mounted + "/store")

	b.run("attempt run --run-id job -- true").ok()
	b.latest().requireSettled(t, "finished", "tree")
	w := b.startWorker("attempt run --run-id job --")
	w.orphan(t)
	b.run("attempt run --run-id job -- echo ran").refused(3, "can still write")
	// The two sides do not see each other's locks, but both lead to the one fence.
	beneath.run("attempt run --run-id job -- echo ran").refused(3, "can still write")
	b.recoverJob(0, "--kill", "--strict").requireSettled(t, "interrupted", "scan")
}
