package testhelpers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Traced marks the part of a role whose system calls TraceSteps returns, and says
// its result. Only the main thread is traced, so the test binary must call
// runtime.LockOSThread in an init function.
func Traced(f func() string) error {
	_ = os.Getppid()
	result := f()
	_ = os.Getppid()
	Say(result)
	return nil
}

// A Step is one file system call of a role.
type Step struct {
	Call string // its name
	Nth  int    // how many such calls the process has made, this one included
	Line string // what strace printed, with the path of each descriptor
}

// Inject returns the fault that hits this step alone, given an action such as
// "error=EIO" or "signal=KILL".
func (s Step) Inject(action string) string {
	return fmt.Sprintf("%s:%s:when=%d", s.Call, action, s.Nth)
}

// The runtime itself calls read and write at times that vary, so those are left out.
const stepCalls = "getppid,%file,%fstat,close,fcntl,pread64,pwrite64,fsync,fdatasync,ftruncate,fchmod,getdents64"

// TraceSteps runs a role under strace, with a fault unless that is empty. It
// returns what the role said, and the steps that it took inside Traced.
func TraceSteps(t testing.TB, fault, role string, args ...string) (said string, steps []Step) {
	t.Helper()
	log := filepath.Join(TempDir(t), "trace")
	flags := []string{"-y", "-o", log, "-e", "signal=none", "-e", "trace=" + stepCalls}
	if fault != "" {
		flags = append(flags, "-e", "inject="+fault)
	}
	child := StartCmd(t, exec.Command(Need(t, "strace"), append(flags, RoleArgs(role, args...)...)...))
	said, _ = child.Next()
	child.Wait()
	trace, _ := os.ReadFile(log)
	if len(trace) == 0 {
		Missing(t, "permission to trace a child: "+child.Stderr())
	}

	counts := map[string]int{}
	for line := range strings.Lines(string(trace)) {
		call, _, isCall := strings.Cut(line, "(")
		counts[call]++
		if isCall && call != "getppid" && counts["getppid"] == 1 {
			steps = append(steps, Step{call, counts[call], strings.TrimSpace(line)})
		}
	}
	require.NotEmpty(t, steps, "stderr: %s", child.Stderr())
	return said, steps
}

// RequireSteps fails the test unless steps match the patterns in this order. A
// pattern is the start of a call's name, a space, and a part of its line.
func RequireSteps(t testing.TB, steps []Step, patterns ...string) {
	t.Helper()
	for _, step := range steps {
		if len(patterns) > 0 && step.Matches(patterns[0]) {
			patterns = patterns[1:]
		}
	}
	require.Empty(t, patterns, "not found, in this order, among %v", steps)
}

// Matches reports whether the step fits any of the patterns of RequireSteps.
func (s Step) Matches(patterns ...string) bool {
	for _, pattern := range patterns {
		if call, part, _ := strings.Cut(pattern, " "); strings.HasPrefix(s.Call, call) && strings.Contains(s.Line, part) {
			return true
		}
	}
	return false
}
