package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.TestsAtOnce = 13
	testhelpers.Main(m, roles)
}

// A box is an empty directory in which a test runs the command.
type box struct {
	t        *testing.T
	dir, bin string
	env      []string
}

func newBox(t *testing.T) *box {
	t.Helper()
	t.Parallel()
	return newSerialBox(t)
}

// newSerialBox is newBox for a subtest that shares a server with others.
func newSerialBox(t *testing.T) *box {
	t.Helper()
	b := &box{t: t, dir: testhelpers.TempDir(t), bin: testhelpers.Binary(t, "cmd/fencepost")}
	// The tests may themselves run under fencepost, or under make.
	b.env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "FENCEPOST_") || strings.HasPrefix(v, "MAKE") || strings.HasPrefix(v, "MFLAGS=")
	})
	b.env = append(b.env, "PATH="+filepath.Dir(b.bin)+string(os.PathListSeparator)+os.Getenv("PATH"), "FENCEPOST_STORE="+b.path("store"))
	return b
}

// with returns a box in the same directory, with more variables.
func (b *box) with(env ...string) *box {
	return &box{b.t, b.dir, b.bin, slices.Concat(b.env, env)}
}

// in returns a box in a subdirectory, which it creates.
func (b *box) in(dir string) *box {
	require.NoError(b.t, os.MkdirAll(b.path(dir), 0o700))
	return &box{b.t, b.path(dir), b.bin, b.env}
}

func (b *box) path(name string) string { return filepath.Join(b.dir, name) }

func (b *box) write(name, content string) {
	b.t.Helper()
	require.NoError(b.t, os.MkdirAll(filepath.Dir(b.path(name)), 0o700))
	require.NoError(b.t, testhelpers.WriteProgram(b.path(name), []byte(content), 0o700))
}

func (b *box) read(name string) string {
	b.t.Helper()
	data, err := os.ReadFile(b.path(name))
	require.NoError(b.t, err)
	return string(data)
}

func (b *box) requireEmpty() {
	b.t.Helper()
	entries, err := os.ReadDir(b.dir)
	require.NoError(b.t, err)
	require.Empty(b.t, entries)
}

func (b *box) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = b.dir, b.env
	return cmd
}

// start starts fencepost with the words of line, and then args as they are.
func (b *box) start(line string, args ...string) *testhelpers.Child {
	b.t.Helper()
	return testhelpers.StartCmd(b.t, b.command(b.bin, append(strings.Fields(line), args...)...))
}

type result struct {
	t              *testing.T
	status         int
	stdout, stderr string
}

func (b *box) finish(c *testhelpers.Child) result {
	b.t.Helper()
	stdout, status := c.Finish()
	return result{b.t, status, stdout, c.Stderr()}
}

// run is start, with an empty stdin, until the end.
func (b *box) run(line string, args ...string) result {
	b.t.Helper()
	return b.finish(b.start(line, args...))
}

// exits requires a status, and that stderr has each of the phrases.
func (r result) exits(status int, phrases ...string) result {
	r.t.Helper()
	require.Equal(r.t, status, r.status, "stdout: %s\nstderr: %s", r.stdout, r.stderr)
	for _, phrase := range phrases {
		require.Contains(r.t, r.stderr, phrase)
	}
	return r
}

// predecessorNote follows most takeovers, and has a test of its own.
var predecessorNote = regexp.MustCompile(`(?m)^fencepost: the previous lease on .*\n?`)

// ok requires a success that is quiet but for that note, and returns stdout.
func (r result) ok() string {
	r.t.Helper()
	require.Empty(r.t, predecessorNote.ReplaceAllString(r.exits(0).stderr, ""))
	return r.stdout
}

// refused is exits for a wrapper that must have started nothing that prints.
func (r result) refused(status int, phrases ...string) {
	r.t.Helper()
	require.Empty(r.t, r.exits(status, phrases...).stdout)
}

func decode[T any](r result) (value T) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.stdout), &value), "stdout: %s\nstderr: %s", r.stdout, r.stderr)
	return value
}

// A worker is a command that has said who it is, and waits for a line on stdin.
type worker struct {
	*testhelpers.Child // the wrapper
	keeper, pid        int
	token              string
}

// startWorker starts a wrapper, whose line ends in "--", around the role "work".
func (b *box) startWorker(line string, args ...string) worker {
	b.t.Helper()
	return b.greet(b.start(line, testhelpers.RoleArgs("work", args...)...))
}

// greet reads the line that the role "work" starts with, as a script may print it too.
func (b *box) greet(c *testhelpers.Child) worker {
	b.t.Helper()
	fields := append(strings.Fields(c.Line()), "")
	w := worker{c, b.adopt(fields[0]), b.adopt(fields[1]), fields[2]}
	testhelpers.AwaitAsleep(b.t, w.pid)
	return w
}

// adopt sees to it that a process which this test caused does not outlive it.
func (b *box) adopt(pid string) int {
	b.t.Helper()
	return testhelpers.Adopt(b.t, pid)
}

var roles = map[string]testhelpers.Role{
	// work announces itself, and exits with the number that it then hears.
	"work": func([]string) error {
		testhelpers.Say(fmt.Sprint(os.Getppid(), " ", os.Getpid(), " ", os.Getenv("FENCEPOST_TOKEN")))
		status, err := strconv.Atoi(testhelpers.Hear())
		if err == nil {
			os.Exit(status)
		}
		return err
	},
	"env": func(names []string) error {
		for _, name := range names {
			testhelpers.Say(os.Getenv(name))
		}
		return nil
	},
	"args": func(args []string) error {
		testhelpers.Say(fmt.Sprintf("%q", args))
		return nil
	},
	// parent runs another role as its child, and with "leave" does not wait for it.
	"parent": func(args []string) error {
		argv := testhelpers.RoleArgs(args[1], args[2:]...)
		child := exec.Command(argv[0], argv[1:]...)
		child.Stdin, child.Stdout = os.Stdin, os.Stdout
		if args[0] == "leave" {
			return child.Start()
		}
		return child.Run()
	},
	// echo announces itself like work, and then repeats what it hears.
	"echo": func([]string) error {
		testhelpers.Say(fmt.Sprint(os.Getppid(), " ", os.Getpid(), " ", os.Getenv("FENCEPOST_TOKEN")))
		for {
			testhelpers.Say(testhelpers.Hear())
		}
	},
}

func role(name string, args ...string) []string { return testhelpers.RoleArgs(name, args...) }
