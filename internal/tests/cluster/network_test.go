//go:build cluster && linux

package cluster

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/etcdstore"
	"github.com/fencepost/fencepost/testhelpers"
)

// A partition moves ports from the first bridge to the second. The test stays on the first.
const mainBridge, otherBridge = "main", "other"

// A node is a machine: a network namespace, a host name and a home directory.
type node struct {
	name, address, home string
	// pid is that of a process that only keeps the namespaces alive.
	pid int
}

// A member is a node that runs etcd.
type member struct {
	node
	server *testhelpers.Child
}

// A network is three members and two hosts.
type network struct {
	t                        *testing.T
	etcd, etcdctl, fencepost string
	members                  []*member
	hosts                    [2]node
	client                   *clientv3.Client
}

func newNetwork(t *testing.T, etcd string) *network {
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	for _, found := range interfaces {
		require.Zero(t, found.Flags&net.FlagUp, "this is no new network namespace: %s is up", found.Name)
	}
	testhelpers.Binary(t, "cmd/fencepost-etcd")
	n := &network{
		t: t, etcd: etcd, etcdctl: testhelpers.Need(t, filepath.Join(filepath.Dir(etcd), "etcdctl")),
		fencepost: testhelpers.Binary(t, "cmd/fencepost"),
	}
	for i, bridge := range []string{mainBridge, otherBridge} {
		// Without an address of its own, a bridge changes it as ports come and go.
		n.ip("link add %s address 02:00:00:00:00:0%d up type bridge", bridge, i+1)
		t.Cleanup(func() { n.ip("link delete %s", bridge) })
	}
	n.ip("address add 192.0.2.100/24 dev %s", mainBridge)
	n.hosts = [2]node{n.newNode("host-a", 11), n.newNode("host-b", 12)}
	for i := 1; i <= 3; i++ {
		n.members = append(n.members, &member{node: n.newNode("etcd-"+strconv.Itoa(i), i)})
	}
	n.client, _, err = etcdstore.Dial(t.Context(), n.url("unused"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = n.client.Close() })
	n.heal()
	return n
}

func (n *network) must(cmd *exec.Cmd) {
	n.t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(n.t, err, "%v: %s", cmd.Args, out)
}

func (n *network) ip(format string, args ...any) {
	n.t.Helper()
	n.must(exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...))
}

func (n *network) newNode(name string, number int) node {
	idle := exec.Command("cat")
	idle.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS, Unshareflags: syscall.CLONE_NEWNS}
	o := node{name, "192.0.2." + strconv.Itoa(number), testhelpers.TempDir(n.t), testhelpers.StartCmd(n.t, idle).Pid()}
	n.ip("link add %s up master %s type veth peer name eth0 netns %d", name, mainBridge, o.pid)
	n.t.Cleanup(func() { n.ip("link delete %s", name) })
	n.must(o.command("sh", "-ec", `hostname "$1"; ip address add "$2/24" dev eth0; ip link set eth0 up; ip link set lo up`, "sh", name, o.address))
	// With one boot id the nodes would be one host, on which a successor stops the holder's command.
	n.must(o.command("sh", "-ec", `cat /proc/sys/kernel/random/uuid >"$HOME/boot_id"; mount --bind "$HOME/boot_id" /proc/sys/kernel/random/boot_id`))
	return o
}

// command returns a command that runs on the node. nsenter becomes it, so the pid is its own.
func (o node) command(argv ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--target", strconv.Itoa(o.pid), "--net", "--uts", "--mount", "--", "env", "--chdir", o.home}, argv...)...)
	cmd.Dir = o.home
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + o.home, "TMPDIR=" + os.TempDir(), insideVariable + "=1"}
	return cmd
}

func (n *network) endpoints() string {
	var all []string
	for _, m := range n.members {
		all = append(all, m.address+":2379")
	}
	return strings.Join(all, ",")
}

func (n *network) url(prefix string) string { return "etcd://" + n.endpoints() + "/" + prefix }

func (n *network) start(m *member) {
	var peers []string
	for _, peer := range n.members {
		peers = append(peers, peer.name+"=http://"+peer.address+":2380")
	}
	clients, peer := "http://"+m.address+":2379", "http://"+m.address+":2380"
	cmd := m.command(n.etcd, "--name", m.name, "--data-dir", "data", "--logger", "zap", "--log-level", "error",
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", strings.Join(peers, ","))
	cmd.Env = append(cmd.Env, "ETCD_UNSUPPORTED_ARCH=arm64")
	// Linux may share CPU time by session, and each keeper has one. So must a member, or they starve it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	m.server = testhelpers.StartCmd(n.t, cmd)
}

// cutOff leaves the nodes able to reach each other, and nobody else.
func (n *network) cutOff(nodes ...node) {
	for _, o := range nodes {
		n.ip("link set %s master %s", o.name, otherBridge)
	}
}

// heal ends every partition, starts or thaws every member, and waits until they agree on a leader.
func (n *network) heal() {
	for _, host := range n.hosts {
		n.ip("link set %s master %s", host.name, mainBridge)
	}
	for _, m := range n.members {
		n.ip("link set %s master %s", m.name, mainBridge)
		if m.server == nil || m.server.Exited() {
			n.start(m)
		}
		m.server.Thaw()
	}
	n.leader()
}

// leader waits until all members name the same one.
func (n *network) leader() (leader *member) {
	testhelpers.Until(n.t, "the members agree on a leader", func() bool {
		var named []uint64
		leader = nil
		for _, m := range n.members {
			require.False(n.t, m.server.Exited(), m.server.Stderr())
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			status, err := n.client.Status(ctx, "http://"+m.address+":2379")
			cancel()
			if err != nil {
				return false
			}
			named = append(named, status.Leader)
			if status.Leader == status.Header.MemberId {
				leader = m
			}
		}
		return leader != nil && len(slices.Compact(named)) == 1
	})
	return leader
}

// call repeats a request of the test's own until it succeeds.
func (n *network) call(what string, request func(context.Context) error) {
	testhelpers.Until(n.t, what, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		return request(ctx) == nil
	})
}

// count returns how many keys have a prefix.
func (n *network) count(prefix string) (keys int64) {
	n.call("etcd counts its keys", func(ctx context.Context) error {
		answer, err := n.client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil {
			keys = answer.Count
		}
		return err
	})
	return keys
}

// compact discards every revision but a new one.
func (n *network) compact() {
	n.call("etcd compacts", func(ctx context.Context) error {
		answer, err := n.client.Put(ctx, "compacted", "")
		if err == nil {
			_, err = n.client.Compact(ctx, answer.Header.Revision, clientv3.WithCompactPhysical())
		}
		return err
	})
}

// supervisors returns a process and those beneath it, parents first, down to the shell that does the work.
func supervisors(pid int) []int {
	name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	if err != nil || string(name) == "bash\n" {
		return nil
	}
	found := []int{pid}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			pid, _ := strconv.Atoi(child)
			found = append(found, supervisors(pid)...)
		}
	}
	return found
}

// signal is for processes that may have ended. All that the test can see are its own.
func signal(sig syscall.Signal, pids ...int) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig)
	}
}

// await is testhelpers.Until for a condition that costs too much to ask often.
func await(t *testing.T, what string, cond func() bool) {
	t.Helper()
	testhelpers.Until(t, what, func() bool {
		time.Sleep(100 * time.Millisecond)
		return cond()
	})
}
