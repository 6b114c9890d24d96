package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/etcdstore"
	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

var jobRequest = lease.Request{Resources: []lease.Resource{lease.Lock("job")}, TTL: time.Hour}

func (b *box) openStore() *lease.Store {
	store, err := lease.Open(b.path("store"))
	require.NoError(b.t, err)
	b.t.Cleanup(func() { _ = store.Close() })
	return store
}

// claimOverMCP returns the server's answer to one claim.
func (b *box) claimOverMCP(kind, target string) string {
	b.t.Helper()
	server := testhelpers.StartCmd(b.t, b.command(testhelpers.Binary(b.t, "cmd/fencepost-server")))
	server.Send(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`)
	server.Line()
	server.Send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	server.Send(fmt.Sprintf(`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"claim","arguments":{"resource":{"kind":%q,"target":%q}}}}`, kind, target))
	answer := server.Line()
	b.finish(server)
	return answer
}

// editThroughHook returns the answer of Claude Code's hook to an edit.
func (b *box) editThroughHook(name string) string {
	b.t.Helper()
	payload, err := json.Marshal(map[string]any{
		"hook_event_name": "PreToolUse", "session_id": "one", "cwd": b.dir, "tool_name": "Write", "tool_input": map[string]string{"file_path": b.path(name)},
	})
	require.NoError(b.t, err)
	hook := b.start("hook claude")
	hook.Send(string(payload))
	return b.finish(hook).exits(0).stdout
}

func TestWhoeverClaimsStopsTheOldCommandFirst(t *testing.T) {
	t.Parallel()
	ctx := context.Background()
	for name, claim := range map[string]func(b *box, granted func()) error{
		"TryAcquire": func(b *box, granted func()) error {
			defer granted()
			_, err := b.openStore().TryAcquire(ctx, jobRequest)
			return err
		},
		"Acquire past its deadline": func(b *box, granted func()) error {
			defer granted()
			late, cancel := context.WithTimeout(ctx, 0)
			defer cancel()
			_, err := b.openStore().Acquire(late, jobRequest)
			return err
		},
		"Do": func(b *box, granted func()) error {
			return b.openStore().Do(ctx, jobRequest, func(context.Context, lease.Lease) error {
				granted()
				return nil
			})
		},
		"the MCP server": func(b *box, granted func()) error {
			defer granted()
			require.Contains(b.t, b.claimOverMCP("lock", "job"), `"token"`)
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			old := b.startWorker("run --lock job --")
			old.orphan(t)
			alive := true
			require.NoError(t, claim(b, func() { alive = testhelpers.Alive(old.pid) }))
			require.False(t, alive)
		})
	}
}

func TestCancellingATakeoverLeavesNoLease(t *testing.T) {
	b := newBox(t)
	old := b.greet(b.start("run --lock job --", sh(`trap 'echo asked' TERM; `+announce+`while :; do sleep 600 & wait; done`)...))
	old.orphan(t)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	store, failure := b.openStore(), make(chan error)
	go func() {
		_, err := store.Acquire(ctx, jobRequest)
		failure <- err
	}()
	old.Expect("asked")
	cancel()
	require.ErrorIs(t, <-failure, context.Canceled)
	require.Empty(t, b.claims())
	b.run("claim --lock job --grace 0").exits(0)
}

// outOfReach leaves an orphaned command, and returns a box whose fencepost runs in a PID
// namespace from which that cannot be seen.
func (b *box) outOfReach(resources string) (token string, inside *box) {
	old := b.startWorker("run " + resources + " --")
	old.orphan(b.t)
	return old.token, b.through("inside.sh", unshare(b.t, "--pid --fork --kill-child --mount-proc")...)
}

func TestACommandThatCannotBeStoppedRefusesTheClaimUntilItsLeaseIsBroken(t *testing.T) {
	b := newBox(t)
	token, inside := b.outOfReach("--lock job")
	inside.run("claim --lock job --wait 1h").refused(3, "may still run", "fencepost break "+token, "--strict=false")
	inside.run("run --lock job -- echo ran").refused(3, "fencepost break "+token)
	require.Empty(t, b.claims())
	inside.run("run --lock other -- true").ok()
	require.Equal(t, "ran", inside.run("run --lock job --strict=false -- echo ran").exits(0, "may still run", "the previous lease").stdout)

	require.Equal(t, "broken", inside.run("break --why gone", token).ok())
	inside.run("break --why gone", token).exits(3)
	require.Equal(t, "ran", inside.run("run --lock job -- echo ran").exits(0, "its lease was broken").stdout)
	inside.run("run --lock job -- true").ok()
	b.in("store/trees").requireEmpty()
}

func TestBreakingAnEndedLeaseSparesNoCommandThatCanBeStopped(t *testing.T) {
	b := newBox(t)
	old := b.startWorker("run --lock job --")
	old.orphan(t)
	b.run("break --why gone", old.token).ok()
	require.Equal(t, "gone", b.run("run --lock job --", isGone(old.pid)...).ok())
}

func TestAHealthyRunThatIsOutOfReachIsLeftToItsKeeperAfterABreak(t *testing.T) {
	b := newBox(t)
	old := b.startWorker("run --lock job --ttl 1h --")
	inside := b.through("inside.sh", unshare(t, "--pid --fork --kill-child --mount-proc")...)
	testhelpers.FreezePid(t, old.keeper)
	b.run("break --why stuck", old.token).ok()
	inside.run("claim --lock job").refused(3, "may still run")
	require.NoError(t, syscall.Kill(old.keeper, syscall.SIGCONT))
	require.Equal(t, 4, old.Wait())
	inside.run("claim --lock job").ok()
}

func TestTheLibraryTheServerAndTheHooksRefuseWhatTheyCannotStop(t *testing.T) {
	b := newBox(t)
	old := b.startWorker("run --lock job --file notes --")
	old.orphan(t)
	b.write("store/trees/"+old.token, "damaged\n")
	way := "fencepost break " + old.token

	require.Regexp(t, `Not claimed.*`+way, b.claimOverMCP("lock", "job"))
	require.Regexp(t, `"deny".*`+way+`|`+way+`.*"deny"`, b.editThroughHook("notes"))
	ctx, store := context.Background(), b.openStore()
	_, err := store.Acquire(ctx, jobRequest)
	require.ErrorContains(t, err, way)
	held, ok := errors.AsType[*lease.HeldError](err)
	require.True(t, ok)
	require.Equal(t, old.token, strconv.FormatInt(int64(held.Holders[0].Token), 10))
	require.NoError(t, store.Break(ctx, held.Holders[0].Token, "test", "gone"))
	_, err = store.TryAcquire(ctx, jobRequest)
	require.NoError(t, err)
}

func TestTheEndOfAContainerWhoseFirstProcessWasTheWrapperIsAProof(t *testing.T) {
	b := newBox(t)
	// This namespace comes first, so that it cannot get the number of the one that ends.
	next := testhelpers.StartCmd(t, b.through("next.sh", append(unshare(t, "--pid --fork --kill-child --mount-proc"),
		"sh", "-c", `echo ready; read _; exec "$@"`, "sh")...).command(b.path("next.sh"), "run", "--lock", "job", "--wait", "1m", "--", "echo", "ran"))
	next.Expect("ready")
	container := b.elsewhere("run --lock job --", sh("echo started; read _")...)
	container.Expect("started")
	container.Kill()
	next.Send("")
	require.Equal(t, "ran", b.finish(next).ok())
}

func TestOnEtcdASuccessorOnTheSameHostStopsTheOldTree(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"the command", "the library", "no usable home"} {
		t.Run(name, func(t *testing.T) {
			b, server := newEtcdBox(t)
			b = b.with("XDG_STATE_HOME="+b.path("state"), "TMPDIR="+testhelpers.TempDir(t))
			if name == "no usable home" {
				b = b.with("XDG_STATE_HOME=", "HOME=/dev/null")
			}
			// The command itself dies with its supervisors. What it has started does not.
			old := b.greet(b.start("run --lock job --ttl 3s --", sh(`sleep 600 & echo $PPID $!; wait`)...))
			old.orphan(t)
			require.True(t, testhelpers.Alive(old.pid))
			b.run("run --lock job --store", server.URL("staging"), "--", "true").ok()
			require.True(t, testhelpers.Alive(old.pid))
			if name == "the library" {
				require.Equal(t, "gone", b.finish(testhelpers.StartCmd(t, b.command(role("etcd-claim")[0], role("etcd-claim", server.URL("prod"), strconv.Itoa(old.pid))[1:]...))).ok())
			} else {
				require.Equal(t, "gone", b.run("run --lock job --wait 1m --", isGone(old.pid)...).ok())
			}
		})
	}
}

func init() {
	// etcd-claim says whether a process is alive once package etcdstore has granted the lock "job".
	roles["etcd-claim"] = func(args []string) error {
		client, prefix, err := etcdstore.Dial(context.Background(), args[0])
		if err != nil {
			return err
		}
		store, err := etcdstore.Leases(client, prefix)
		if err != nil {
			return err
		}
		pid, _ := strconv.Atoi(args[1])
		return store.Do(context.Background(), jobRequest, func(context.Context, lease.Lease) error {
			testhelpers.Say(map[bool]string{true: "alive", false: "gone"}[testhelpers.Alive(pid)])
			return nil
		})
	}
}
