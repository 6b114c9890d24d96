package e2e

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// strandWorker kills the wrapper and the keeper of a run, and returns the pid of a process that
// its command has started, and its token.
func (b *box) strandWorker() (pid int, token string) {
	holder := b.start("run --lock k --ttl 3s --", sh(`sleep 600 >/dev/null 2>&1 & echo $! >worker; `+announce+`wait`)...)
	w := b.greet(holder)
	pid = b.adopt(strings.TrimSpace(b.read("worker")))
	w.orphan(b.t)
	return pid, w.token
}

func TestOnEtcdASuccessorWithAnotherStateDirectoryStopsWhatIsLeft(t *testing.T) {
	ann, bob, server := restorable(t)
	pid, _ := ann.strandWorker()
	// The claim goes first, as when another host displaces it.
	ann.etcdctl(server, "del", "--prefix", "/app/:locks/")
	bob.run("run --lock other -- true").ok()
	require.NoError(t, syscall.Kill(pid, 0))

	bob.run("run --lock k --wait 1m --", sh(`! grep -qs '^State:.[RS]' /proc/`+strconv.Itoa(pid)+`/status`)...).exits(0)
	awaitEnd(t, pid)
	require.Empty(t, bob.etcdctl(server, "get", "--prefix", "/app/:trees/"))
}

func TestOnEtcdASuccessorWithAnotherDirectoryAtTheSamePathStopsWhatIsLeft(t *testing.T) {
	b, server := newEtcdBox(t)
	b = b.with("XDG_STATE_HOME=" + b.path("state"))
	pid, _ := b.strandWorker()
	b.etcdctl(server, "del", "--prefix", "/prod/:locks/")
	require.NoError(t, os.Rename(b.path("state"), b.path("out of sight")))
	b.run("run --lock k -- true").exits(0)
	require.False(t, testhelpers.Alive(pid))
}

func TestOnEtcdAUserWhoCannotStopWhatIsLeftIsRefused(t *testing.T) {
	testhelpers.NeedRoot(t, "to be several users")
	root, _, _ := restorable(t)
	root.script("chmod 755 . && mkdir -m 777 other").ok()
	other := root.with("XDG_STATE_HOME=" + root.path("other"))
	pid, token := root.strandWorker()
	for range 2 { // The second finds no claim to displace.
		other.scriptAsOther("fencepost run --lock k --grace 0s --wait 1m -- echo ran").exits(3, "may still run")
	}
	other.scriptAsOther("fencepost break --why known " + token).exits(0)
	for range 2 {
		other.scriptAsOther("fencepost run --lock k --grace 0s -- true").exits(0)
	}
	require.NoError(t, syscall.Kill(pid, 0))
}

func TestOnEtcdTheDaemonOfARunThatEndedWellIsLeftAlone(t *testing.T) {
	ann, bob, _ := restorable(t)
	ann.run("run --lock k --", sh(`setsid sh -c 'echo $$ >pid; mv pid daemon; exec sleep 600' </dev/null >/dev/null 2>&1 & until [ -e daemon ]; do sleep 0.01; done`)...).exits(0)
	pid := ann.adopt(strings.TrimSpace(ann.read("daemon")))
	bob.run("run --lock k --", sh(`grep -qs '^State:.[RS]' /proc/`+strconv.Itoa(pid)+`/status`)...).exits(0)
}

func TestADamagedNoticeOfATreeIsNotTakenForNone(t *testing.T) {
	ann, _, server := restorable(t)
	key := "/app/:trees/" + strings.TrimSpace(ann.script("cat /proc/sys/kernel/random/boot_id").ok()) + "/7"
	ann.etcdctl(server, "put", key, "{}")
	ann.run("run --lock k -- echo ran").refused(1, key)
}
