package mcpserver

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.Main(m, map[string]testhelpers.Role{
		// Unlike the built command, this runs under the race detector.
		"server": func(args []string) error {
			os.Exit(Main(append([]string{commandName}, args...)))
			return nil
		},
	})
}

// An obj is a JSON object, as a client may send it.
type obj = map[string]any

func file(path string) obj { return obj{"kind": "file", "target": path} }
func lock(name string) obj { return obj{"kind": "lock", "target": name} }

// longWait outlasts any test.
const longWait = 600_000

// newProject returns a directory whose .git keeps the search for a store inside it.
func newProject(t *testing.T) string {
	root := filepath.Join(testhelpers.TempDir(t), "project")
	require.NoError(t, os.MkdirAll(filepath.Join(root, ".git"), 0o755))
	return root
}

func put(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// snapshot describes everything under dir.
func snapshot(t *testing.T, dir string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		tree[path] = entry.Type().String()
		// A live server's lock file is empty, and Windows lets nobody else read it.
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			tree[path] += contentOf(t, path)
		}
		return nil
	}))
	return tree
}

// command keeps the settings of whoever runs the tests from the process.
func command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "FENCEPOST_") })
	return cmd
}

func serverCommand(args ...string) *exec.Cmd {
	return command(testhelpers.RoleArgs("server", args...)...)
}

func builtServer(t *testing.T, args ...string) *exec.Cmd {
	return command(append([]string{testhelpers.Binary(t, "cmd/fencepost-server")}, args...)...)
}

// cli runs the command line in dir.
func cli(t *testing.T, dir string, args ...string) (stdout string, status int) {
	t.Helper()
	cmd := command(append([]string{testhelpers.Binary(t, "cmd/fencepost")}, args...)...)
	cmd.Dir = dir
	out, err := cmd.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		require.NoError(t, err)
	}
	return strings.TrimSpace(string(out)), cmd.ProcessState.ExitCode()
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

func encode(t *testing.T, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	require.NoError(t, err)
	return string(data)
}

// A message is anything that a server may send.
type message struct {
	JSONRPC string
	ID      json.RawMessage
	Method  string
	Params  struct {
		ProgressToken   json.RawMessage
		Progress, Total float64
		Message         string
	}
	Result json.RawMessage
	Error  *struct {
		Code    int
		Message string
	}
}

// noID stands for the id of an error that has none.
const noID = "no id"

// An answer is a tool's result.
type answer struct {
	text    string
	isError bool
}

// An agent is a client that speaks the protocol line by line to a server process.
// It fails the test on any line of stdout that is not protocol, and on any of stderr.
type agent struct {
	*testhelpers.Child
	t        *testing.T
	lastID   int
	answers  map[string]message
	progress []message
	greeting json.RawMessage
}

func startAgent(t *testing.T, root, owner string, flags ...string) *agent {
	t.Helper()
	return connect(t, serverCommand(append([]string{"--root", root, "--owner", owner}, flags...)...))
}

func spawn(t *testing.T, cmd *exec.Cmd) *agent {
	t.Helper()
	a := &agent{Child: testhelpers.StartCmd(t, cmd), t: t, answers: map[string]message{}}
	t.Cleanup(func() { assert.Empty(t, a.Stderr()) })
	return a
}

func greeting(version string) obj {
	return obj{"protocolVersion": version, "capabilities": obj{}, "clientInfo": obj{"name": "tester", "version": "1"}}
}

func connect(t *testing.T, cmd *exec.Cmd) *agent {
	t.Helper()
	a := spawn(t, cmd)
	a.greeting = a.await(a.request("initialize", greeting("2025-11-25"))).Result
	a.notify("notifications/initialized", obj{})
	return a
}

// startBuilt connects to the built command in the given version of MCP.
func startBuilt(t *testing.T, root, version string) *agent {
	t.Helper()
	a := spawn(t, builtServer(t, "--root", root))
	require.Contains(t, string(a.await(a.request("initialize", greeting(version))).Result), version)
	return a
}

func (a *agent) notify(method string, params obj) {
	a.Send(encode(a.t, obj{"jsonrpc": "2.0", "method": method, "params": params}))
}

func (a *agent) request(method string, params obj) (id int) {
	a.lastID++
	a.Send(encode(a.t, obj{"jsonrpc": "2.0", "id": a.lastID, "method": method, "params": params}))
	return a.lastID
}

func (a *agent) file(line string) {
	a.t.Helper()
	msg := decode[message](a.t, line)
	require.Equal(a.t, "2.0", msg.JSONRPC, line)
	if msg.Method == "" {
		require.True(a.t, (msg.Result == nil) != (msg.Error == nil), line)
		if msg.ID == nil && msg.Error != nil {
			msg.ID = []byte(noID)
		} else {
			require.Regexp(a.t, `^(".*"|-?\d+)$`, string(msg.ID), "MCP's schema wants a string or an integer: %s", line)
		}
		a.answers[string(msg.ID)] = msg
		return
	}
	require.Equal(a.t, "notifications/progress", msg.Method)
	a.progress = append(a.progress, msg)
}

// await returns the answer to a request, whose id may also be given as JSON text.
func (a *agent) await(id any) message {
	a.t.Helper()
	key := fmt.Sprint(id)
	for a.answers[key].ID == nil {
		a.file(a.Line())
	}
	defer delete(a.answers, key)
	return a.answers[key]
}

// finish reads the rest of stdout, and returns the exit status.
func (a *agent) finish() int {
	a.t.Helper()
	for line, ok := a.Next(); ok; line, ok = a.Next() {
		a.file(line)
	}
	return a.Wait()
}

func (a *agent) begin(tool string, args any) (id int) {
	return a.request("tools/call", obj{"name": tool, "arguments": args})
}

// answer also checks that a result comes both structured and as the same text.
func (a *agent) answer(id int) answer {
	a.t.Helper()
	msg := a.await(id)
	require.Nil(a.t, msg.Error)
	result := decode[struct {
		Content           []struct{ Type, Text string }
		StructuredContent json.RawMessage
		IsError           bool
	}](a.t, string(msg.Result))
	require.Len(a.t, result.Content, 1)
	require.Equal(a.t, "text", result.Content[0].Type)
	if result.IsError {
		require.Nil(a.t, result.StructuredContent, "clients would check it against the output schema")
	} else {
		require.JSONEq(a.t, result.Content[0].Text, string(result.StructuredContent))
	}
	return answer{result.Content[0].Text, result.IsError}
}

func (a *agent) call(tool string, args any) answer {
	a.t.Helper()
	return a.answer(a.begin(tool, args))
}

// must returns the result of a call that has to work.
func (a *agent) must(tool string, args any) string {
	a.t.Helper()
	got := a.call(tool, args)
	require.False(a.t, got.isError, got.text)
	return got.text
}

// refused returns the text of a call that has to be a tool error.
func (a *agent) refused(tool string, args any) string {
	a.t.Helper()
	got := a.call(tool, args)
	require.True(a.t, got.isError, got.text)
	return got.text
}

func (a *agent) claimWith(args obj) service.Token {
	a.t.Helper()
	return decode[claimResult](a.t, a.must("claim", args)).Token
}

func (a *agent) claim(resource obj) service.Token {
	a.t.Helper()
	return a.claimWith(obj{"resource": resource})
}

func (a *agent) authorized(token service.Token) bool {
	a.t.Helper()
	return decode[assertResult](a.t, a.must("assert", obj{"token": token})).Authorized
}

func (a *agent) status() []service.Row {
	a.t.Helper()
	return decode[statusResult](a.t, a.must("status", obj{})).Claims
}

// expired returns a claim that has run out, and that nobody has taken over.
func (a *agent) expired(resource obj) service.Token {
	a.t.Helper()
	token := a.claim(resource)
	a.must("renew", obj{"token": token, "ttlMs": 50})
	testhelpers.Until(a.t, "the claim expires", func() bool { return !a.authorized(token) })
	return token
}

// untilWaiters waits until the oldest claim has exactly these waiters.
func (a *agent) untilWaiters(owners ...string) {
	a.t.Helper()
	testhelpers.Until(a.t, fmt.Sprint("the waiters are ", owners), func() bool { return slices.Equal(a.status()[0].Waiters, owners) })
}
