//go:build unix

package lease

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const nobody = 65534

func init() {
	roles["unprivileged"] = func(args []string) error {
		if os.Geteuid() == 0 {
			if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
				return err
			}
		}
		return serve(args)
	}
	roles["quota"] = func(args []string) error {
		size, _ := strconv.ParseUint(args[1], 10, 64)
		signal.Ignore(syscall.SIGXFSZ)
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: size}); err != nil {
			return err
		}
		return serve(args)
	}
}

func (w *world) startAs(role string, args ...string) client {
	return client{testhelpers.Start(w.t, role, append([]string{toJSON(w.setup)}, args...)...), w.t}
}

// handOver makes the world's directories belong to the unprivileged role.
func (w *world) handOver() {
	if os.Geteuid() == 0 {
		require.NoError(w.t, errors.Join(os.Chown(filepath.Dir(w.tree), nobody, nobody), os.Chown(w.tree, nobody, nobody)))
	}
}

func TestAHolderThatFreezesPastItsTTLWakesUpPowerless(t *testing.T) {
	t.Parallel()
	for _, isTied := range []bool{false, true} {
		w := newRealWorld(t)
		holder, rival := w.start(), w.start()
		req := Request{Resources: []Resource{w.file("plan")}, TTL: ttl, Tied: isTied}
		old := holder.claim(req)
		holder.do(command{Do: "write", Token: old, Path: w.path("plan"), Content: "first"}, "ok")
		holder.Freeze()
		// The lease is shortened only now, so that a slow machine cannot end it early.
		s := w.open()
		if _, err := s.Renew(ctx, old, 100*time.Millisecond); err != nil {
			require.ErrorIs(t, err, ErrStale)
		}

		token := rival.do(command{Do: "acquire", Request: req}, "ok").Token
		require.Greater(t, token, old)
		rival.do(command{Do: "write", Token: token, Path: w.path("plan"), Content: "second"}, "ok")
		before := contents(t, w.Dir+"/log")

		holder.Thaw()
		for _, call := range []string{"check", "renew", "write", "release"} {
			holder.do(command{Do: call, Token: old, Path: w.path("plan"), Content: "stale"}, "stale")
		}
		require.Equal(t, before, contents(t, w.Dir+"/log"))
		require.Equal(t, map[string]string{"plan": "second"}, w.files())
		rival.do(command{Do: "check", Token: token, Request: req}, "ok")
	}
}

func TestAFrozenWaiterDelaysOthersByASecondAndKeepsItsRank(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("x")))
	a, b, c := w.queue("a", "x"), w.queue("b", "x"), w.queue("c", "x")
	a.Freeze()
	c.Freeze()
	require.NoError(t, s.Release(ctx, token))
	w.pass(time.Second)
	token = b.result().Token
	c.Thaw()
	w.untilWaiting(1)
	a.Thaw()
	w.untilWaiting(2)
	require.NoError(t, s.Release(ctx, token))
	a.result()
}

// The waiters of a crowd have no waker.
func TestAWaitersDeathShowsWithoutItsWaker(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(Lock("x")))
	waiter := w.queue("", "x")
	waiter.Freeze()
	for _, path := range w.lockFiles() {
		if filepath.Ext(path) == ".bell" {
			require.NoError(t, os.Remove(path))
		}
	}
	require.NoError(t, s.Release(ctx, token))
	require.ErrorContains(t, w.refusal(s, request(Lock("x"))), "next in the queue")
	waiter.Kill()
	w.claim(s, request(Lock("x")))
	require.Empty(t, w.lockFiles())
}

func TestWriteKeepsTheModeAndRefusesWhatIsNotAFile(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	token := w.claim(s, request(w.file(".")))
	for _, mode := range []os.FileMode{0o755, 0o600, 0o444, 0o666} {
		w.put(mode.String(), "")
		require.NoError(t, os.Chmod(w.path(mode.String()), mode))
		require.NoError(t, w.write(s, token, mode.String(), "x"))
		info, err := os.Stat(w.path(mode.String()))
		require.NoError(t, err)
		require.Equal(t, mode, info.Mode())
	}
	require.NoError(t, syscall.Mkfifo(w.path("fifo"), 0o600))
	require.ErrorIs(t, w.write(s, token, "fifo", "x"), ErrInvalidInput)
}

func TestAReadOnlyStoreAnswersQuestionsAndRefusesChanges(t *testing.T) {
	w := newWorld(t)
	w.handOver()
	token := w.startAs("unprivileged").claim(request(w.file("a")))
	require.NoError(t, errors.Join(os.Chmod(w.segment(), 0o400), os.Chmod(w.Dir+"/log", 0o500), os.Chmod(w.Dir, 0o500)))
	c := w.startAs("unprivileged")
	c.do(command{Do: "check", Token: token}, "ok")
	c.do(command{Do: "try", Request: request(w.file("a"))}, "held")
	for _, cmd := range []command{
		{Do: "try", Request: request(Lock("b"))}, {Do: "try", Request: tied(Lock("b"))}, {Do: "acquire", Request: request(w.file("a"))},
		{Do: "renew", Token: token}, {Do: "release", Token: token}, {Do: "write", Token: token, Path: w.path("a")},
	} {
		require.Regexp(t, `\.fencepost/.*: permission denied`, c.do(cmd, "error").Message)
	}
	require.Empty(t, w.files())
}

func TestRootDoesNotLockTheOwnerOutOfAStore(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	w := newWorld(t)
	w.handOver()
	w.startAs("unprivileged").claim(request(Lock("a")))
	w.rotate(2)
	root := w.start()
	root.claim(tied(Lock("b")))
	root.Kill()
	w.startAs("unprivileged").claim(tied(Lock("b")))
}

func TestAnAppendThatTheKernelCutsShortIsAnErrorAndGrantsNothing(t *testing.T) {
	w := newWorld(t)
	s := w.open()
	kept := w.claim(s, request(Lock("kept")))
	info, err := os.Stat(w.segment())
	require.NoError(t, err)
	c := w.startAs("quota", strconv.FormatInt(info.Size()+20, 10))
	require.Contains(t, c.do(command{Do: "try", Request: request(Lock("a"))}, "error").Message, "disk may be full")
	w.claim(s, request(Lock("a")))
	require.NoError(t, s.Check(ctx, kept))
}

func TestAStoreThatRootCreatesBelongsToTheTreesOwner(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	w := newWorld(t)
	w.handOver()
	w.claim(w.open(), tied(Lock("a")))
	w.startAs("unprivileged").do(command{Do: "try", Request: tied(Lock("a"))}, "held")
}

// Root leaves such a file if it stops between creating a segment and giving it away.
func TestAnUnreadableSegmentMattersOnlyIfTheLogLeadsToIt(t *testing.T) {
	w := newWorld(t)
	w.handOver()
	token := w.startAs("unprivileged").claim(request(Lock("a")))
	current := w.segment()
	require.NoError(t, os.WriteFile(w.Dir+"/log/2-0123456789abcdef", nil, 0))
	w.startAs("unprivileged").do(command{Do: "check", Token: token}, "ok")

	require.NoError(t, os.Chmod(current, 0))
	require.Contains(t, w.startAs("unprivileged").do(command{Do: "try", Request: request(Lock("a"))}, "error").Message, "permission denied")
	require.NoError(t, os.Remove(w.Dir+"/log/0-root"))
	require.Contains(t, w.startAs("unprivileged").do(command{Do: "try", Request: request(Lock("a"))}, "error").Message, "permission denied")
}
