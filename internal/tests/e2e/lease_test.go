package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

type claimRow struct {
	Key, Label, Owner, Why string
	Token                  int64
	Live                   bool
	TTLMs                  int64
	Waiters                []string
}

func (b *box) claims() []claimRow {
	b.t.Helper()
	return decode[[]claimRow](b.run("status --json").exits(0))
}

func (b *box) awaitWaiters(owners ...string) {
	b.t.Helper()
	testhelpers.Until(b.t, fmt.Sprint("the queue is ", owners), func() bool {
		rows := b.claims()
		return len(rows) > 0 && fmt.Sprint(rows[0].Waiters) == fmt.Sprint(owners)
	})
}

func (b *box) writeAs(token, path, content string) result {
	b.t.Helper()
	c := b.start("write --file", path, token)
	c.Send(content)
	return b.finish(c)
}

func requireRising(t *testing.T, older, newer string) {
	t.Helper()
	a, errA := strconv.ParseInt(older, 10, 64)
	z, errZ := strconv.ParseInt(newer, 10, 64)
	require.NoError(t, errA)
	require.NoError(t, errZ)
	require.Less(t, a, z)
}

func TestStaleHolderIsRefusedEverywhere(t *testing.T) {
	b := newBox(t)
	old := b.run("claim --file notes --ttl 10").ok()
	rival := b.run("claim --file notes --wait 60000 --ttl 1h").ok()
	requireRising(t, old, rival)
	require.Empty(t, b.writeAs(rival, "notes", "rival").ok())

	require.Equal(t, "stale", b.run("check --file notes", old).exits(3).stdout)
	b.run("renew", old).refused(3, "stale")
	b.run("release --file notes", old).refused(3, "stale")
	b.run("break --why x", old).refused(3, "stale")
	b.run("write --file notes", old).refused(3, "stale")
	require.Equal(t, "rival\n", b.read("notes"))
	require.Equal(t, "current", b.run("check", rival, "--file", "notes").ok())
}

func TestWriteInFlightCannotLandAfterATakeover(t *testing.T) {
	b := newBox(t)
	b.write("notes", "before")
	old := b.run("claim --file notes --ttl 1h").ok()
	slow := b.start("write --file notes", old)
	slow.Send("stale")
	require.Equal(t, "broken", b.run("break --why stuck --owner ada", old).ok())
	b.run("claim --file notes").ok()
	b.finish(slow).refused(3, "stale")
	require.Equal(t, "before", b.read("notes"))
	b.run("check", old).exits(3, "ada", "stuck")
}

func TestTokenIsRefusedForWhatItDoesNotCover(t *testing.T) {
	b := newBox(t)
	token := b.run("claim --lock a --file src --ttl 1h").ok()
	for _, verb := range []string{"check --lock b", "renew --lock b", "release --lock b", "write --file other", "write --file a"} {
		b.run(verb, token).exits(3, "not covered")
	}
	b.writeAs(token, "src/new/file", "x").ok()
	require.Equal(t, token, b.run("renew --lock A --ttl 2h", token).ok())
	require.Equal(t, int64(2*3600*1000), b.claims()[0].TTLMs)
	require.Equal(t, "released", b.run("release --lock a", token).ok())
	require.Equal(t, "no claims", b.run("status").ok())
}

func TestRefusalSaysWhoHoldsWhatAndWhy(t *testing.T) {
	b := newBox(t)
	b.with("FENCEPOST_OWNER=ada").run("claim --file src --ttl 1h --why", "renaming the client").ok()
	for _, path := range []string{"src/", "src/a.go", "./x/../src"} {
		b.run("claim --lock free --file", path).refused(3, "ada", "renaming the client", "src", "for another ")
	}
	b.run("run --file src --conflict-exit-code 75 --", role("args")...).refused(75, "ada")
	refusal := decode[struct {
		OK     *bool
		HeldBy string
	}](b.run("claim --file src --wait 20 --json").exits(3))
	require.False(t, *refusal.OK)
	require.Equal(t, "ada", refusal.HeldBy)
	b.run("claim --lock free --file src2").ok()
	b.run("claim --file", "src3/*.go").refused(1, "directory")
}

func TestUsersTextStaysText(t *testing.T) {
	b := newBox(t)
	const odd = "a\x1b[2J\nb\u009b\u202e'\"\t;,c"
	token := b.run("claim --ttl 1h --lock", odd, "--owner", odd, "--why", odd).ok()
	row := b.claims()[0]
	require.Equal(t, []string{odd, odd, odd}, []string{row.Label, row.Owner, row.Why})
	table := b.run("status").ok()
	require.Equal(t, 1, strings.Count(table, "\n"))
	shown := table + b.run("status --json").ok() + b.run("claim --lock", odd).exits(3).stderr + b.run("check --lock other", token).exits(3).stderr + b.run("check", odd).exits(1).stderr
	require.False(t, strings.ContainsAny(shown, "\x1b\u009b\u202e\t"), "%q", shown)
}

func TestQueueSkipsAKilledWaiter(t *testing.T) {
	b := newBox(t)
	holder := b.run("claim --lock x --ttl 1h").ok()
	var waiters []*testhelpers.Child
	owners := []string{"A", "B", "C"}
	for i, owner := range owners {
		waiters = append(waiters, b.start("claim --lock x --ttl 1h --wait 1h --owner "+owner))
		b.awaitWaiters(owners[:i+1]...)
	}
	waiters[1].Kill()
	b.run("release", holder).ok()
	b.run("release", b.finish(waiters[0]).ok()).ok()
	b.finish(waiters[2]).ok()
}

func TestVerbsThatOnlyReadCreateNothing(t *testing.T) {
	b := newBox(t)
	require.Equal(t, "no claims", b.run("status").ok())
	require.Equal(t, "[]", b.run("status --json").ok())
	require.Equal(t, "stale", b.run("check --lock db:migrations 17").exits(3).stdout)
	b.run("release 17").exits(3)
	b.requireEmpty()
}

func TestStoreIsFoundFromEverySubdirectory(t *testing.T) {
	b := newBox(t).with("FENCEPOST_STORE=")
	token := b.run("claim --file sub/a --ttl 1h").exits(0).stdout
	require.DirExists(t, b.path(".fencepost"))
	b.in("sub").run("claim --file a").refused(3)

	outside := &box{t, testhelpers.TempDir(t), b.bin, b.env}
	outside.run("check --file a --cwd", b.path("sub"), token).ok()
	outside.with("FENCEPOST_STORE="+b.path(".fencepost")).run("check", token).ok()
	b.with("FENCEPOST_STORE=.fencepost").run("check --store other", token).exits(3)
}

func TestRunRenewsExportsAndReleases(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 2s --")
	first := b.run("status --json").ok()
	expiry := func(status string) string {
		return strings.Split(strings.Split(status, `"expiresAtMs":`)[1], ",")[0][:10]
	}
	testhelpers.Until(t, "the lease is renewed", func() bool { return expiry(b.run("status --json").ok()) > expiry(first) })
	require.Equal(t, job.token, strconv.FormatInt(b.claims()[0].Token, 10))
	job.Send("7")
	b.finish(job.Child).exits(7)
	require.Empty(t, b.claims())

	require.Equal(t, b.path("other"), b.run("run --lock job --store other --", role("env", "FENCEPOST_STORE")...).ok())
	require.Equal(t, filepath.Join(b.in("sub").dir, ".fencepost"), b.with("FENCEPOST_STORE=").run("run --lock job --cwd sub --", role("env", "FENCEPOST_STORE")...).exits(0).stdout)
	b.run("run --lock job -- no-such-command").refused(127)
	require.Empty(t, b.claims())
}

func TestRunKeepsItsLeaseWhenTheFrontProcessIsKilled(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 1h --")
	job.Kill()
	b.run("claim --lock job").refused(3)
	job.Send("0")
	b.run("claim --lock job --wait 1m").ok()
}

func TestLostLeaseStopsTheWholeTree(t *testing.T) {
	b := newBox(t)
	job := b.greet(b.start("run --lock job --", role("parent", "wait", "work")...))
	b.run("break --why stuck", job.token).ok()
	require.Equal(t, 4, job.Wait())
	require.Contains(t, job.Stderr(), "stuck")
	_, open := job.Next()
	require.False(t, open, "the grandchild has let go of stdout")
}

func TestLossJustBeforeTheExitIsReported(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --")
	b.run("release", job.token).ok()
	b.finish(job.Child).exits(4, "lease was lost")
}

func TestKilledKeeperFreesTheLeaseAndStopsTheCommand(t *testing.T) {
	b := newBox(t)
	job := b.startWorker("run --lock job --ttl 1h --")
	keeper, err := os.FindProcess(job.keeper)
	require.NoError(t, err)
	require.NoError(t, keeper.Kill())
	require.Equal(t, 4, job.Wait())
	_, open := job.Next()
	require.False(t, open, "the command has let go of stdout")
	b.run("claim --lock job --wait 1m").ok()
}

func TestWhatAFinishedRunLeavesIsLeftAloneWithNoTimeToLinger(t *testing.T) {
	b := newBox(t)
	job := b.start("run --lock job --ttl 1h --linger 0 --", role("parent", "leave", "echo")...)
	b.adopt(strings.Fields(job.Line())[1])
	require.Equal(t, 0, job.Wait())
	b.run("claim --lock job").ok()
	job.Send("still here")
	job.Expect("still here")
}

func TestPortIsTheFirstUnclaimedOneThatBinds(t *testing.T) {
	b := newBox(t)
	// Three neighbouring ports that the test has shown to be its own.
	var bound []net.Listener
	for port := 20000 + os.Getpid()%900*10; len(bound) < 3; port++ {
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			bound = nil
			continue
		}
		t.Cleanup(func() { _ = l.Close() })
		bound = append(bound, l)
	}
	first := bound[0].Addr().(*net.TCPAddr).Port
	run := fmt.Sprintf("run --port %d-%d", first, first+2)
	b.run(run+" --", role("env", "PORT")...).refused(3, "cannot claim any port")
	require.Empty(t, b.claims())

	require.NoError(t, bound[1].Close())
	second := b.startWorker(run + " --")
	require.Equal(t, fmt.Sprint("port:", first+1), b.claims()[0].Label)
	waiter := b.start(run+" --wait 1m --", role("env", "PORT")...)
	require.NoError(t, bound[2].Close())
	require.Equal(t, strconv.Itoa(first+2), b.finish(waiter).ok())
	b.finish(second.Child).ok()

	holder := b.run("claim --lock db --ttl 1h").ok()
	require.NotContains(t, b.run(run+" --lock db --", role("args")...).exits(3, `"db"`).stderr, "widen")
	waiter = b.start(run+" --lock db --wait 1m --owner w --", role("env", "PORT")...)
	b.awaitWaiters("w")
	b.run("release", holder).ok()
	require.Equal(t, strconv.Itoa(first+1), b.finish(waiter).ok())
}
