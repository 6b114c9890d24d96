//go:build unix

package hook_test

import (
	"io"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/agents/dialect"
	"github.com/fencepost/fencepost/internal/agents/hook"
	"github.com/fencepost/fencepost/testhelpers"
)

func (a agent) requireLetThrough(told answer, cause string) {
	a.Helper()
	require.Empty(a, told.deny)
	require.Contains(a, told.warning, cause)
}

func TestCursorIsNeitherBlockedNorToldToSkipItsPrompt(t *testing.T) {
	p := newProject(t)
	a := p.agent("cursor")
	tool, args := a.editCall("a.txt", false)
	_, payload := a.payload(before, tool, args)
	payload["cursor_version"] = "3"
	for _, o := range []order{
		{Script: "fencepost hook cursor preToolUse", Stdin: encode(payload)},
		{Script: "fencepost hook claude PreToolUse", Stdin: encode(payload)},
		{Script: "fencepost hook cursor", Stdin: "{"},
	} {
		a.process.Send(encode(o))
		result := a.await()
		require.Equal(t, 1, result.Status, o.Script)
		require.Empty(t, result.Stdout, o.Script)
	}
}

func TestABadPayloadOrABrokenStoreLetsTheEditThroughWithAWarning(t *testing.T) {
	forEachAgent(t, func(p *project, a agent) {
		tool, args := a.editCall("a.txt", false)
		good := a.order(before, tool, args)
		for _, payload := range []string{good.Stdin[:20], `{"new": "shape"}`} {
			a.process.Send(encode(order{Script: good.Script, Stdin: payload}))
			a.requireLetThrough(a.answerOf(a.await()), "cannot read the payload")
		}
		p.write(".git/fencepost/log", "not a directory")
		a.requireLetThrough(a.hook(before, tool, args), "claims were not checked")
	})
}

func TestABrokenRegisterStillRefusesAHeldFile(t *testing.T) {
	p := newProject(t)
	p.must("fencepost claim --file a.txt --ttl 1h")
	p.write(".git/fencepost/agents", "not a directory")
	told := p.agent("claude").edit("a.txt")
	require.NotEmpty(t, told.deny)
	require.Contains(t, told.warning, "cannot register")
}

func TestAHugePayloadIsReadToItsEndAndLetThrough(t *testing.T) {
	p := newProject(t)
	a := p.agent("gemini")
	result := a.sh("{ head -c 100000000 /dev/zero || echo the agent could not write >&2; } | fencepost hook gemini")
	a.requireLetThrough(a.answerOf(result), "claims were not checked")
	require.NotContains(t, result.Stderr, "could not write")
}

func (a agent) runHere(stdin io.Reader, patience time.Duration) answer {
	d, _ := dialect.Named(a.name)
	reply := hook.Run(d, "", stdin, hook.Options{Patience: patience})
	return a.answerOf(outcome{Stdout: string(reply.Output)})
}

func TestAHangingStoreOrInputLetsTheEditThrough(t *testing.T) {
	p := newProject(t)
	a := agent{project: p, name: "claude", id: "one", cwd: p.dir}
	silent, _ := io.Pipe()
	defer func() { _ = silent.Close() }()
	a.requireLetThrough(a.runHere(silent, 50*time.Millisecond), "no answer")

	// To open a FIFO that nobody writes to takes for ever, as a dead file server would.
	p.write(".git/fencepost/agents/holders/stuck/other", "")
	require.NoError(t, syscall.Mkfifo(filepath.Join(p.dir, ".git/fencepost/agents/holders/stuck/holder"), 0o600))
	a.requireLetThrough(a.runHere(strings.NewReader(a.order(start, "", nil).Stdin), 50*time.Millisecond), "no answer")
}

type panicking struct{}

func (panicking) Read([]byte) (int, error) { panic("a bug") }

func TestAPanicLetsTheEditThrough(t *testing.T) {
	t.Parallel()
	a := agent{project: &project{T: t}, name: "gemini"}
	a.requireLetThrough(a.runHere(panicking{}, testhelpers.Patience), "a bug")
}

func TestWaitingForAHolderDoesNotUseUpTheHooksPatience(t *testing.T) {
	p := newProject(t)
	require.Less(t, hook.DefaultWait+hook.DefaultPatience, dialect.Timeout)
	if !testhelpers.Full() {
		t.Skip("the wait takes 5 s; set FENCEPOST_TEST_FULL=1")
	}
	p.must("fencepost claim --file a.txt --ttl 1h")
	a := p.agent("claude")
	a.flags = ""
	require.Contains(t, a.edit("a.txt").deny, "is held by")
}
