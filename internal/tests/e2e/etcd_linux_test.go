package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// newestEtcd is the server for tests of the command. Package etcdstore tries each version.
func newestEtcd(t *testing.T) string {
	programs := testhelpers.EtcdPrograms(t)
	testhelpers.Binary(t, "cmd/fencepost-etcd")
	return programs[slices.Max(slices.Collect(maps.Keys(programs)))]
}

func newEtcdBox(t *testing.T) (*box, testhelpers.Etcd) {
	b := newBox(t)
	server := testhelpers.StartEtcd(t, newestEtcd(t), "http")
	return b.with("FENCEPOST_STORE=" + server.URL("prod")), server
}

func TestLeaseVerbsWorkOnEtcdAndTheRestSayWhyNot(t *testing.T) {
	b, server := newEtcdBox(t)
	host, err := os.Hostname()
	require.NoError(t, err)

	token := b.run("claim --lock db --ttl 1h --owner ann").ok()
	b.run("claim --lock DB").refused(3, `"ann" on the host "`+host+`"`)
	b.run("run --lock db -- echo ran").refused(3)
	require.Regexp(t, `HOST\nlock +db +`+token+` +ann .* `+host+`$`, b.run("status").ok())
	require.Contains(t, b.run("status --json").ok(), `"host":"`+host+`"`)
	require.Equal(t, "current", b.run("check --lock db", token).ok())
	require.Equal(t, token, b.run("renew", token).ok())
	require.Equal(t, "no claims", b.run("status --store", server.URL("staging")).ok())
	b.run("break --why stuck", token).ok()
	b.run("release", token).refused(3, "stuck")

	require.Equal(t, "current\n0", b.run("run --lock db --slots 2 --", sh(`fencepost check $FENCEPOST_TOKEN; echo $FENCEPOST_SLOT`)...).ok())
	b.run("run --lock db --", sh("exit 7")...).exits(7)
	require.Equal(t, "no claims", b.run("status").ok())
	require.Equal(t, server.URL("prod"), b.run("store").ok())

	for line, cause := range map[string]string{
		"claim --file a": "named lock", "run --port 3000-3001 -- echo ran": "--port", "claim --lock a --holder-pid 1": "other hosts",
		"write --file a 1": "need a directory", "history": "need a directory", "run --lock a --ttl 2s -- echo ran": "at least 3s",
	} {
		b.run(line).refused(1, cause)
	}
	b.requireEmpty()
}

func TestWithoutItsSecondProgramFencepostUsesNoOtherStore(t *testing.T) {
	b := newBox(t)
	alone := b.with("PATH=/nonexistent")
	alone.bin = filepath.Join(testhelpers.TempDir(t), "fencepost")
	b.script("cp " + b.bin + " " + alone.bin).ok()

	claim := "claim --lock db --store etcd://" + testhelpers.FreeAddress(t) + "/prod"
	alone.run(claim).refused(1, "needs the program fencepost-etcd")
	require.NoError(t, os.Symlink(alone.bin, alone.bin+"-etcd"))
	alone.run(claim).refused(1, "under another name")
	b.requireEmpty()
}

// ignoresTerm says who it is and that it got TERM, and never ends by itself.
const ignoresTerm = `trap 'echo term' TERM; ` + announce + `while :; do sleep 0.05; done 2>/dev/null`

func TestRunOnEtcdEndsItsCommandWhoeverElseIsLost(t *testing.T) {
	t.Parallel()
	const run = "run --lock db --ttl 3s --grace 1h"
	t.Run("the cluster and the wrapper", func(t *testing.T) {
		b, server := newEtcdBox(t)
		w := b.greet(b.start(run+" --", sh(ignoresTerm)...))
		w.Freeze()
		server.Freeze()
		awaitEnd(t, w.pid)
		w.Thaw()
		b.finish(w.Child).exits(4, "check what it wrote")
	})
	t.Run("the keeper", func(t *testing.T) {
		b, _ := newEtcdBox(t)
		w := b.greet(b.start(run+" --", sh(ignoresTerm)...))
		testhelpers.FreezePid(t, w.keeper)
		awaitEnd(t, w.pid)
		b.finish(w.Child).exits(4)
	})
	t.Run("the keeper and the wrapper, under --isolate", func(t *testing.T) {
		b, _ := newEtcdBox(t)
		if r := b.run(run + " --isolate -- true"); r.status != 0 {
			testhelpers.Missing(t, "--isolate: "+r.stderr)
		}
		holder := b.start(run+" --isolate --", testhelpers.Need(t, "flock"), "busy", "sh", "-c", "echo ready; sleep 600")
		holder.Expect("ready")
		holder.Freeze()
		testhelpers.FreezePid(t, b.adopt(strings.TrimSpace(b.script("cat /proc/"+strconv.Itoa(holder.Pid())+"/task/*/children").ok())))
		b.run("run --lock db --wait 1m -- flock -n busy true").exits(0, "previous lease")
		holder.Thaw()
		b.finish(holder).exits(4)
	})
}

func TestBrokenRunOnEtcdKeepsItsLockUntilItsCommandIsGone(t *testing.T) {
	b, _ := newEtcdBox(t)
	w := b.greet(b.start("run --lock db --ttl 1h --grace 1h --", sh(ignoresTerm)...))
	b.run("break --why stuck", w.token).ok()
	w.Expect("term")
	b.run("claim --lock db").refused(3)
	kill(t, w.pid)
	b.finish(w.Child).exits(4, "stuck")
	b.run("claim --lock db").ok()
}

func TestKilledKeeperOnEtcdFreesTheLockOnceItsCommandIsGone(t *testing.T) {
	b, _ := newEtcdBox(t)
	w := b.greet(b.start("run --lock db --ttl 1h --grace 1h --", sh(ignoresTerm)...))
	w.awaitTether(t)
	kill(t, w.keeper)
	w.Expect("term")
	b.run("claim --lock db").refused(3)
	kill(t, w.pid)
	b.finish(w.Child).exits(4)
	b.run("claim --lock db").ok()
}
