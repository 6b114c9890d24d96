package e2e

import (
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const mountOverlay = `mount -t overlay -o index=off,lowerdir=lower,upperdir=upper,workdir=$(mktemp -d work.XXXXXX) overlay merged || exit; `

// An oldMount is the first mount of an overlay. It stays, so that no later one gets its device number.
type oldMount struct {
	*box
	shell *testhelpers.Child // runs each line that it is sent, on that mount
}

// newOldMount starts an attempt in a container whose store is on an overlay.
func newOldMount(t *testing.T) oldMount {
	b := newBox(t)
	for _, dir := range []string{"lower", "upper", "merged"} {
		b.in(dir)
	}
	b = b.with("FENCEPOST_STORE=" + b.path("merged/store"))
	testhelpers.NeedRoot(t, "to see into the namespaces of other tests")
	words := slices.Concat(noCgroups(t), unshare(t, "--mount"), sh(mountOverlay+`echo mounted; while read -r line; do eval "$line"; done; kill -9 $container $worker`))
	shell := testhelpers.StartCmd(t, b.command(words[0], words[1:]...))
	if line, _ := shell.Next(); line != "mounted" {
		testhelpers.Missing(t, "an overlay, which this system refuses: "+shell.Stderr())
	}
	shell.Send(`setpriv --pdeathsig KILL unshare --pid --fork --kill-child --mount-proc ` +
		`fencepost attempt run --run-id job -- sh -c 'echo "$FENCEPOST_FENCE" >fence.json; echo ready; exec sleep 600' & container=$!`)
	shell.Expect("ready")
	return oldMount{b, shell}
}

// stopContainer kills its init. unshare exits once the whole namespace has ended.
func (m oldMount) stopContainer() {
	m.shell.Send(`kill -9 $(cat /proc/$container/task/*/children); wait $container; container=; echo stopped`)
	m.shell.Expect("stopped")
}

// again returns a box whose fencepost sees a new mount of the overlay, after a script has run there.
func (m oldMount) again(namespaces, script string) *box {
	return m.through("again.sh", slices.Concat(unshare(m.t, namespaces), sh(mountOverlay+script+`exec "$@"`))...)
}

const newContainer = "--mount --pid --fork --kill-child --mount-proc"

func TestAnOverlayMountedAgainIsProvenOnlyOnceItsContainerHasEnded(t *testing.T) {
	old := newOldMount(t)
	needFirstPIDNamespace(t)
	sibling := old.again(newContainer, "").recoverJob(5)
	require.Contains(t, sibling.Reason, "mounted again")
	require.Contains(t, sibling.Reason, "another PID namespace")
	host := old.again("--mount", "")
	require.Contains(t, host.recoverJob(5).Reason, "its PID namespace lives on")

	old.shell.Send(`setpriv --pdeathsig KILL fencepost fence hold fence.json -- sh -c 'echo holding; until [ -e done ]; do sleep 0.05; done' & worker=$!`)
	old.shell.Expect("holding")
	old.stopContainer()
	host.recoverJob(3)
	old.write("done", "")
	old.shell.Send(`wait $worker; worker=; echo released`)
	old.shell.Expect("released")

	r := host.recoverJob(0, "--strict")
	r.requireSettled(t, "interrupted", "scan")
	require.Equal(t, "quarantined", r.Workspace.State)
	old.shell.Send(`fencepost fence hold fence.json -- echo ran; echo status $?`)
	old.shell.Expect("status 3")
}

func TestARestartedContainerThatGetsTheOldNamespacesNameRecoversItsAttempt(t *testing.T) {
	old := newOldMount(t)
	old.stopContainer()
	// Start times count hundredths of a second, and the new init must be the younger.
	time.Sleep(20 * time.Millisecond)
	restarted := old.again(newContainer, "readlink /proc/self/ns/pid; read _; ").start("attempt run --run-id job --strict --", printEpoch...)

	// The kernel gives out the lowest free name, so other tests decide who gets it. This
	// makes the record say what it would if the new container had.
	const record = "upper/store/attempts/job/1/identity"
	_, body, _ := strings.Cut(old.read(record), "\n")
	body = regexp.MustCompile(`pid:\[\d+\]`).ReplaceAllString(body, restarted.Line())
	old.write(record, fmt.Sprintf("attempt-journal/1 %08x\n%s", crc32.ChecksumIEEE([]byte("job/1/identity\n"+body)), body))
	restarted.Send("")
	require.Equal(t, "2", old.finish(restarted).exits(0).stdout)
}
