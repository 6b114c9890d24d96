//go:build unix

package testhelpers

import (
	"fmt"
	"os"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Freeze stops the child with SIGSTOP.
func (c *Child) Freeze() {
	c.t.Helper()
	FreezePid(c.t, c.Pid())
}

// Thaw lets a frozen child go on.
func (c *Child) Thaw() {
	c.t.Helper()
	c.Signal(syscall.SIGCONT)
}

// FreezePid stops a process that the test started, directly or not. It returns
// only when none of its threads can run.
func FreezePid(t testing.TB, pid int) {
	t.Helper()
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	Until(t, "the process stops", func() bool { return allThreadsIn(pid, "TtZX") })
}

// Stopped reports whether every thread of a live process is stopped.
func Stopped(pid int) bool { return Alive(pid) && allThreadsIn(pid, "Tt") }

// Alive reports whether a process can still run; a zombie cannot.
func Alive(pid int) bool { return !allThreadsIn(pid, "ZX") || hasSeveralThreads(pid) }

var severalThreads = regexp.MustCompile(`\nThreads:\t([2-9]|\d\d)`)

// hasSeveralThreads goes by Linux's own count. A listing of threads can miss some while they end.
func hasSeveralThreads(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return severalThreads.Match(status)
}

// AwaitAsleep waits until a process is blocked or gone, if it is a shell and /proc shows it.
// A shell that gets a signal just before it blocks in `read` runs no trap until that returns.
func AwaitAsleep(t testing.TB, pid int) {
	t.Helper()
	Until(t, "the shell is blocked", func() bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		return string(name) != "sh\n" || allThreadsIn(pid, "STtZX")
	})
}
