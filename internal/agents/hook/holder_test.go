//go:build unix

package hook_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestNoClaimOutlivesItsAgent(t *testing.T) {
	p := newProject(t)
	a := p.agent("claude")
	require.Zero(t, a.edit("a.txt"))
	a.must("fencepost claim --file b.txt --ttl 1h")
	require.Len(t, p.held(), 2, "the shells in between have exited")
	a.process.Kill()
	require.Empty(t, p.held())

	b := p.agent("gemini")
	require.Empty(t, b.edit("a.txt").deny)
	b.tell(end)
	left, err := os.ReadDir(p.path(".git/fencepost/agents/holders"))
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestATurnsEndKeepsWhatWasClaimedOnPurposeAndAConversationsEndDoesNot(t *testing.T) {
	p := newProject(t)
	a := p.agent("gemini")
	a.tell(start)
	a.must("fencepost claim --file src --ttl 1h")
	require.Zero(t, a.edit("src/c.txt"))
	a.tell(stop)
	require.Equal(t, []string{"src"}, p.held())
	a.tell(end)
	require.Empty(t, p.held())
}

func TestAnyHookRenewsTheHooksClaimsAndNoOthers(t *testing.T) {
	p := newProject(t)
	a := p.agent("claude")
	require.Zero(t, a.edit("a.txt"))
	a.must("fencepost claim --file b.txt --ttl 1h")
	require.Equal(t, 10*time.Minute, p.leases()[0].TTL)
	for _, l := range p.leases() {
		_, err := p.store().Renew(context.Background(), l.Token, 5*time.Minute)
		require.NoError(t, err)
	}
	a.readState("src/c.txt")
	require.Greater(t, p.leases()[0].Remaining, 5*time.Minute)
	require.LessOrEqual(t, p.leases()[1].Remaining, 5*time.Minute)
}

func TestSubagentsShareTheHolderAndKeepItsClaimsUntilAllHaveStopped(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"codex", "copilot", "opencode"} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t)
			a := p.agent(name)
			first, second := a.subagent("first"), a.subagent("second")
			require.Zero(t, a.edit("a.txt"))
			require.Zero(t, first.edit("a.txt"))
			first.tell(stop)
			require.Len(t, p.held(), 1, "the parent is at work")
			require.Zero(t, second.edit("a.txt"))
			if name == "copilot" {
				inner := a.conversation("second").subagent("inner")
				require.Zero(t, inner.edit("a.txt"))
				inner.tell(stop)
			}
			a.tell(stop)
			require.Len(t, p.held(), 1, "a subagent is at work")
			second.tell(stop)
			require.Empty(t, p.held())
		})
	}
}

func TestBackgroundWorkKeepsTheClaimsAndAnInterruptDoesNot(t *testing.T) {
	p := newProject(t)
	a, b := p.agent("claude"), p.agent("codex")
	require.Zero(t, a.edit("a.txt"))
	require.Zero(t, b.subagent("s").edit("b.txt"))
	a.tell(stop, object{"background_tasks": []object{{"status": "running"}}})
	b.tell(interrupt)
	require.Equal(t, []string{"a.txt"}, p.held())
}

func TestAnAgentsShellIsItsHolderAndNoOtherShellIs(t *testing.T) {
	forEachAgent(t, func(p *project, a agent) {
		const format = `fencepost run --file a.txt -- sh -c 'echo formatted >> a.txt'`
		require.Zero(p, a.edit("a.txt"))
		require.Equal(p, 3, p.sh("CLAUDE_CODE_SESSION_ID=one CODEX_SESSION_ID=one "+format).Status)
		require.Zero(p, a.command(format))
		require.Zero(p, a.replace("a.txt"), "its own formatter's change is no news")
	})
}

func TestScriptsBehaveAsBeforeBesideAndUnderAnAgent(t *testing.T) {
	p := newProject(t)
	a := p.agent("claude")
	a.tell(start)
	require.NotContains(t, p.must("fencepost claim --lock x --json"), `"holder"`)
	require.Equal(t, 3, a.sh("fencepost run --lock db -- fencepost run --lock db -- true").Status, "one agent's scripts still exclude each other")
	require.Contains(t, a.must("FENCEPOST_HOLDER=mine fencepost claim --lock y --json"), `"holder":"mine"`)

	b := p.agent("gemini", "FENCEPOST_HOLDER=inherited")
	b.tell(start)
	require.Contains(t, b.must("fencepost claim --lock z --json"), b.holder())
}

func TestTwoProcessesThatResumeOneConversationExcludeEachOther(t *testing.T) {
	p := newProject(t)
	require.Zero(t, p.agent("claude").edit("a.txt"))
	require.NotEmpty(t, p.agent("claude").edit("a.txt").deny)
}

func TestTwoTerminalsOfOneDaemonExcludeEachOther(t *testing.T) {
	p := newProject(t)
	first := p.agent("codex", "CODEX_SESSION_ID=one")
	second := first.conversation("two")
	require.Zero(t, first.edit("a.txt"))
	const format = " fencepost run --file a.txt -- true"
	require.Equal(t, 3, first.sh("CODEX_SESSION_ID=unregistered"+format).Status)
	second.tell(start, object{"source": "clear"})
	require.NotEmpty(t, second.edit("a.txt").deny)
	require.Equal(t, 3, second.sh("CODEX_SESSION_ID=two"+format).Status)
	require.Equal(t, 3, second.sh("CODEX_SESSION_ID="+format).Status)
	first.must(format)
}

func TestAnAgentStartedFromAnothersShellIsAnotherHolder(t *testing.T) {
	p := newProject(t)
	outer := p.agent("claude", "CLAUDE_CODE_SESSION_ID=one")
	require.Zero(t, outer.edit("a.txt"))
	inner := outer
	inner.name = "gemini"
	tool, args := inner.editCall("a.txt", false)
	outer.process.Send(encode(order{
		Script: "fencepost run --lock x -- '" + strings.Join(testhelpers.RoleArgs("agent"), "' '") + "'",
		Stdin:  encode(inner.order(before, tool, args)) + "\n" + encode(order{Script: "fencepost run --file a.txt -- true"}) + "\n",
	}))
	edit, format, _ := strings.Cut(outer.await().Stdout, "\n")
	require.Contains(t, edit, "is held by")
	require.Contains(t, format, `"Status":3`)
}

func TestAnAgentIsNotBlockedByTheRunThatStartedIt(t *testing.T) {
	p := newProject(t)
	token := "FENCEPOST_TOKEN=" + p.must("fencepost claim --file src --ttl 1h")
	require.NotEmpty(t, p.agent("codex", token).edit("src/c.txt").deny, "its daemon may have the token of another terminal")
	a := p.agent("claude", token)
	require.Zero(t, a.edit("src/c.txt"))
	require.Contains(t, p.agent("gemini", token).edit("src/c.txt").deny, a.owner())
}

func TestANewConversationIsNotBlockedByTheOneThatItReplaces(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"claude", "gemini", "codex", "copilot", "opencode"} {
		t.Run(name, func(t *testing.T) {
			p := newRepository(t)
			old := p.agent(name, "CLAUDE_CODE_SESSION_ID=one")
			require.Zero(t, old.edit("a.txt"))
			if name != "claude" && name != "gemini" { // These two do not report an interrupted turn.
				old.tell(stop)
			}
			fresh := old.conversation("two")
			fresh.tell(start, object{"source": "clear"})
			require.Zero(t, fresh.asks("git commit -am both"))
			require.Zero(t, fresh.replace("a.txt"))
			fresh.must("git commit -qam both")
		})
	}
}

func TestAConversationThatWasInterruptedIsReplacedToo(t *testing.T) {
	p := newRepository(t)
	old := p.agent("codex")
	require.Zero(t, old.edit("a.txt"))
	old.tell(interrupt)
	fresh := old.conversation("two")
	fresh.tell(start, object{"source": "clear"})
	require.Zero(t, fresh.asks("git commit -am both"))
}

func TestOneCallThatFiresTwoConfigurationsHasOneHolder(t *testing.T) {
	p := newProject(t)
	a := p.agent("copilot")
	viaClaude := func(event, id string) answer {
		a.process.Send(encode(order{Script: "fencepost hook claude --wait 0s", Stdin: encode(object{
			"hook_event_name": event, "session_id": id, "timestamp": "2030-01-01T00:00:00Z", "cwd": p.dir,
			"tool_name": "Edit", "tool_input": patch("*** Update File: a.txt")["command"],
		})}))
		return a.answerOf(a.await())
	}
	require.Zero(t, a.edit("a.txt"))
	require.Zero(t, viaClaude("PreToolUse", "one"))
	require.Zero(t, viaClaude("PreToolUse", "a subagent"))
	require.Zero(t, viaClaude("Stop", "a subagent"))
	require.Len(t, p.leases(), 1)
	require.Zero(t, viaClaude("Stop", "one"))
	p.must("fencepost claim --file a.txt --ttl 1h")
	require.Contains(t, viaClaude("PreToolUse", "one").deny, "is held by")
}

func TestASandboxedShellIsKnownByItsAgentsVariable(t *testing.T) {
	p := newProject(t)
	const sandbox = "unshare --user --map-current-user --pid --fork --mount-proc "
	if p.sh(sandbox+"true").Status != 0 {
		testhelpers.Missing(t, "PID namespaces")
	}
	a := p.agent("codex")
	require.Zero(t, a.edit("a.txt"))
	a.must("CODEX_SESSION_ID=one " + sandbox + "fencepost claim --file a.txt")
	require.Equal(t, 3, a.sh("CODEX_SESSION_ID=two "+sandbox+"fencepost claim --file a.txt").Status)
}

// server starts the MCP server as the agent's child, and returns a function that calls a tool.
func (a agent) server() func(conversation, tool string, args object) string {
	dir := testhelpers.TempDir(a)
	in, out := filepath.Join(dir, "in"), filepath.Join(dir, "out")
	require.NoError(a, exec.Command("mkfifo", in, out).Run())
	a.process.Send(encode(order{Script: fmt.Sprintf("'%s' < '%s' > '%s'", testhelpers.Binary(a, "cmd/fencepost-server"), in, out), Background: true}))
	requests, err := os.OpenFile(in, os.O_WRONLY, 0)
	require.NoError(a, err)
	responses, err := os.Open(out)
	require.NoError(a, err)
	a.Cleanup(func() { _, _ = requests.Close(), responses.Close() })
	lines, id := bufio.NewReader(responses), 0
	call := func(method string, params object) string {
		id++
		_, _ = fmt.Fprintln(requests, encode(object{"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
		line, err := lines.ReadString('\n')
		require.NoError(a, err)
		return line
	}
	call("initialize", object{"protocolVersion": "2025-06-18", "capabilities": object{}, "clientInfo": object{"name": a.name, "version": "1"}})
	_, _ = fmt.Fprintln(requests, `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return func(conversation, tool string, args object) string {
		return call("tools/call", object{"name": tool, "arguments": args, "_meta": object{"sessionId": conversation}})
	}
}

func file(name string) object { return object{"resource": object{"kind": "file", "target": name}} }

func TestAnAgentsMCPClaimsAreItsOwnEvenAfterClear(t *testing.T) {
	p := newProject(t)
	a := p.agent("claude", "CLAUDE_CODE_SESSION_ID=one")
	call := a.server()
	require.Zero(t, a.edit("a.txt"))
	require.Contains(t, call("", "claim", file("a.txt")), a.holder())
	named := file("b.txt")
	named["holder"] = "reviewer"
	require.Contains(t, call("", "claim", named), a.holder()+"/reviewer")
	require.Zero(t, a.edit("b.txt"))

	a = a.conversation("two")
	a.tell(start, object{"source": "clear"})
	require.Empty(t, p.held())
	require.Contains(t, call("", "claim", file("a.txt")), a.holder())
	require.Zero(t, a.edit("a.txt"))
}

func TestOneServerForTwoConversationsTellsThemApart(t *testing.T) {
	p := newProject(t)
	first := p.agent("codex")
	second, call := first.conversation("two"), first.server()
	require.Zero(t, first.edit("a.txt"))
	second.tell(start)
	require.Contains(t, call("two", "claim", file("a.txt")), `"isError":true`)
	require.Contains(t, call("", "claim", file("a.txt")), `"isError":true`)
	require.NotContains(t, call("one", "claim", file("a.txt")), `"isError":true`)

	// With no id in the call, the hook before it says whose it is.
	require.Zero(t, second.hook(before, "mcp__fencepost__claim", file("b.txt")))
	require.Contains(t, call("", "claim", file("b.txt")), second.holder())
}

func TestTheNpmLauncherIsNotTheAgentAndTakesItsProgramAlong(t *testing.T) {
	p := newProject(t)
	a := p.agent("claude")
	tool, args := a.editCall("a.txt", false)
	o := a.order(before, tool, args)
	// find is no shell, and stays in between as Node does.
	o.Script = `find . -prune -exec sh -c 'FENCEPOST_LAUNCHER_PID=$PPID exec ` + o.Script + `' \;`
	a.process.Send(encode(o))
	require.Zero(t, a.answerOf(a.await()))
	require.Equal(t, a.holder(), p.leases()[0].Holder)

	waits := func() bool { return strings.Contains(p.must("fencepost status"), "waiter") }
	p.agent("codex").process.Send(encode(order{Background: true, Script: `echo $$ > pid; FENCEPOST_LAUNCHER_PID=$$ fencepost claim --file a.txt --owner waiter --wait 1m`}))
	testhelpers.Until(t, "the claim waits", waits)
	p.must("kill -KILL $(cat pid)")
	testhelpers.Until(t, "the claim has gone", func() bool { return !waits() })
}
