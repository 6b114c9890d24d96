package testhelpers

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds every wait. It only turns a hang into a failure, and is long
// enough that a loaded machine never reaches it.
const Patience = 60 * time.Second

// Until waits for a condition that no pipe can announce.
func Until(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 200 * time.Microsecond; !cond(); pause = min(2*pause, 10*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(pause)
	}
}

// A Child is a running process whose stdin and stdout are pipes to the test.
// It is killed when the test ends.
type Child struct {
	t      testing.TB
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	lines  chan string
	stderr string
	exited chan struct{}
}

// Start runs this test binary in a role.
func Start(t testing.TB, role string, args ...string) *Child {
	t.Helper()
	argv := RoleArgs(role, args...)
	return StartCmd(t, exec.Command(argv[0], argv[1:]...))
}

// StartCmd runs any command as a Child. It replaces cmd's standard streams with
// files, so that waiting for cmd does not wait for what cmd leaves behind.
func StartCmd(t testing.TB, cmd *exec.Cmd) *Child {
	t.Helper()
	inR, inW, err := os.Pipe()
	require.NoError(t, err)
	outR, outW, err := os.Pipe()
	require.NoError(t, err)
	stderr, err := os.CreateTemp("", "fpstderr")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.Remove(stderr.Name()) })

	cmd.Stdin, cmd.Stdout, cmd.Stderr = inR, outW, stderr
	err = cmd.Start()
	for _, f := range []*os.File{inR, outW, stderr} {
		_ = f.Close()
	}
	require.NoError(t, err)

	c := &Child{t: t, cmd: cmd, stdin: inW, lines: make(chan string, 1<<12), stderr: stderr.Name(), exited: make(chan struct{})}
	go c.readLines(outR)
	go func() {
		_ = cmd.Wait()
		close(c.exited)
	}()
	t.Cleanup(func() {
		c.Kill()
		_ = inW.Close()
		_ = outR.Close()
	})
	return c
}

func (c *Child) readLines(r io.Reader) {
	defer close(c.lines)
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, 64<<20)
	for lines.Scan() {
		c.lines <- lines.Text()
	}
}

// Pid returns the child's process id.
func (c *Child) Pid() int { return c.cmd.Process.Pid }

// Send writes one line to the child's stdin. The child may have ended without waiting
// for it, as a command does that refuses its arguments.
func (c *Child) Send(line string) {
	c.t.Helper()
	_, err := io.WriteString(c.stdin, line+"\n")
	require.NotErrorIs(c.t, err, os.ErrClosed)
}

// CloseStdin gives the child an end of file.
func (c *Child) CloseStdin() { _ = c.stdin.Close() }

// Next returns the child's next line, or false once its stdout is closed.
func (c *Child) Next() (string, bool) {
	c.t.Helper()
	select {
	case line, ok := <-c.lines:
		return line, ok
	case <-time.After(Patience):
		require.FailNow(c.t, "the child says nothing", "%v\nstderr: %s", c.cmd.Args, c.Stderr())
		return "", false
	}
}

// Line returns the child's next line, and fails the test if there is none.
func (c *Child) Line() string {
	c.t.Helper()
	line, ok := c.Next()
	if !ok {
		require.FailNow(c.t, "the child closed its stdout", "%v\nstderr: %s", c.cmd.Args, c.Stderr())
	}
	return line
}

// Expect fails the test unless the child's next line is want.
func (c *Child) Expect(want string) {
	c.t.Helper()
	if got := c.Line(); got != want {
		require.Equal(c.t, want, got, "stderr: %s", c.Stderr())
	}
}

// Finish closes the child's stdin, and returns the rest of its stdout and its exit status.
func (c *Child) Finish() (stdout string, status int) {
	c.t.Helper()
	c.CloseStdin()
	var lines []string
	for line, ok := c.Next(); ok; line, ok = c.Next() {
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n"), c.Wait()
}

// Stderr returns what the child has written to stderr so far.
func (c *Child) Stderr() string {
	data, _ := os.ReadFile(c.stderr)
	return strings.TrimSpace(string(data))
}

// Signal sends the child a signal.
func (c *Child) Signal(sig os.Signal) {
	c.t.Helper()
	require.NoError(c.t, c.cmd.Process.Signal(sig))
}

// Kill ends the child with no chance to clean up, and waits until it is gone.
func (c *Child) Kill() {
	c.t.Helper()
	_ = c.cmd.Process.Kill()
	c.Wait()
}

// Exited reports whether the child has ended.
func (c *Child) Exited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// Wait returns the child's exit status as a shell would: 128+n after signal n.
func (c *Child) Wait() int {
	c.t.Helper()
	select {
	case <-c.exited:
	case <-time.After(Patience):
		require.FailNow(c.t, "the child does not exit", "%v\nstderr: %s", c.cmd.Args, c.Stderr())
	}
	if status, ok := c.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return c.cmd.ProcessState.ExitCode()
}

// Adopt takes the pid that a descendant of the test has printed, and kills that process when the
// test ends.
func Adopt(t testing.TB, printed string) int {
	t.Helper()
	pid, err := strconv.Atoi(printed)
	require.NoError(t, err)
	// The handle stays with this process, even if its pid is used again.
	if p, err := os.FindProcess(pid); err == nil {
		t.Cleanup(func() {
			_ = p.Kill()
			_ = p.Release()
		})
	}
	return pid
}
