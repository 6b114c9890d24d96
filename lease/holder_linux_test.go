package lease

import (
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestAFrozenProcessKeepsItsLeaseAndAZombieDoesNot(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	agent := exec.Command(testhelpers.Need(t, "sleep"), "3600")
	require.NoError(t, agent.Start())
	t.Cleanup(func() { _, _ = agent.Process.Kill(), agent.Wait() })
	s, req := w.open(), endingWith(agent.Process.Pid, request(Lock("a")))
	token := w.claim(s, req)
	testhelpers.FreezePid(t, req.HolderPID)
	require.NoError(t, s.Check(ctx, token))

	require.NoError(t, agent.Process.Kill())
	testhelpers.Until(t, "it has ended, and is left unreaped", func() bool {
		return unix.Waitid(unix.P_PID, req.HolderPID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == nil
	})
	require.ErrorIs(t, s.Check(ctx, token), ErrStale)
	_, err := s.TryAcquire(ctx, req)
	require.ErrorContains(t, err, "there is no such process")
}

func TestALaterProcessWithTheSamePIDKeepsNoLease(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, req := w.open(), endingWith(os.Getpid(), request(Lock("a")))
	kept := w.claim(s, endingWith(os.Getpid(), request(Lock("kept"))))
	earlier, err := req.internal().Process()
	require.NoError(t, err)
	earlier.Started--
	a, err := req.internal().Resolve(earlier)
	require.NoError(t, err)
	v, err := w.rawLog().append(rules.Op{Kind: rules.OpClaim, Claim: a})
	require.NoError(t, err)
	require.Equal(t, rules.Accepted, v.Outcome)
	w.claim(s, req)
	require.NoError(t, s.Check(ctx, kept))
}

func TestAPIDFromAnotherNamespaceEndsNoLease(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s, c := w.open(), w.contained(w.setup, w.tree, w.tree)
	w.claim(s, endingWith(os.Getpid(), request(Lock("outside"))))
	c.do(command{Do: "try", Request: request(Lock("outside"))}, "held")
	c.claim(endingWith(1, request(Lock("inside"))))
	w.refused(s, request(Lock("inside")))
	w.pass(ttl)
	w.claim(s, request(Lock("inside")))
}

// A time namespace shifts the start times that /proc shows, and the kernel gives the
// number of one that has ended to the next.
func TestAShiftedClockDoesNotMakeALivingProcessLookDead(t *testing.T) {
	w := newWorld(t)
	flags := []string{"--time", "--fork", "--kill-child"}
	if os.Geteuid() != 0 {
		flags = append(flags, "--map-root-user")
	}
	shifted := func(seconds string, args ...string) *exec.Cmd {
		return exec.Command(testhelpers.Need(t, "unshare"), slices.Concat(flags, []string{"--boottime", seconds}, args)...)
	}
	if shifted("1", "true").Run() != nil {
		testhelpers.Missing(t, "time namespaces")
	}
	req := endingWith(os.Getpid(), request(Lock("a")))
	for i, seconds := range []string{"100", "200", "300", "400"} {
		c := client{testhelpers.StartCmd(t, shifted(seconds, testhelpers.RoleArgs("client", toJSON(w.setup))...)), t}
		if i == 0 {
			c.claim(req)
		}
		c.do(command{Do: "try", Request: req}, "held")
		c.CloseStdin()
		c.Wait()
	}
	w.refused(w.open(), req)
}
