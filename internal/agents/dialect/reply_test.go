package dialect

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// eventOf reads a payload that suits every agent and event, with some more keys.
func eventOf(t *testing.T, d Dialect, name, more string) Event {
	e, err := d.Read(name, []byte(`{"session_id":"s","sessionID":"s","sessionId":"s","tool_name":"x","toolName":"x","tool":"x"`+more+`}`))
	require.NoError(t, err)
	return e
}

func TestAReplyHasWhatItsEventCanCarryAndNoMore(t *testing.T) {
	hearing := map[string]string{
		"claude":   "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure",
		"codex":    "SessionStart UserPromptSubmit PreToolUse PostToolUse",
		"gemini":   "SessionStart BeforeAgent AfterTool",
		"copilot":  "sessionStart userPromptSubmitted preToolUse postToolUse postToolUseFailure",
		"opencode": "chat.message tool.execute.after",
		"cursor":   "sessionStart postToolUse",
	}
	continuing := map[string]string{"claude": "Stop", "codex": "Stop", "gemini": "AfterAgent", "copilot": "agentStop", "cursor": "stop"}
	for _, d := range All() {
		for _, s := range d.Subscriptions {
			e, where := eventOf(t, d, s.Event, ""), d.Name+" "+s.Event
			hears, continues := slices.Contains(strings.Fields(hearing[d.Name]), s.Event), continuing[d.Name] == s.Event
			require.Equal(t, hears, e.HearsNotes(), where)
			require.Equal(t, continues, e.CanContinue(), where)

			a := Answer{Notes: []string{"NOTE"}, Warnings: []string{"WARNING"}}
			out := string(e.Reply(a))
			require.Equal(t, hears, strings.Contains(out, "NOTE"), where)
			require.Equal(t, !e.Abstains(a), strings.Contains(out, "WARNING"), where)

			a.Deny, a.Continue = "DENY", "CONTINUE"
			out = string(e.Reply(a))
			require.Equal(t, e.Phase == BeforeTool, strings.Contains(out, `DENY\nNOTE`), where)
			require.Equal(t, continues, strings.Contains(out, `CONTINUE\nNOTE`), where)
		}
	}
}

func TestATurnIsContinuedInEachAgentsWords(t *testing.T) {
	const block = `{"decision":"block","reason":"go on"}`
	for _, c := range []struct{ agent, event, again, want string }{
		{"claude", "Stop", `,"stop_hook_active":true`, block},
		{"claude", "Stop", `,"stop_hook_active":true,"timestamp":"from Copilot"`, block},
		{"codex", "Stop", `,"stop_hook_active":true`, block},
		{"gemini", "AfterAgent", `,"stop_hook_active":true`, block},
		{"copilot", "agentStop", `,"stop_hook_active":true`, block},
		{"cursor", "stop", `,"loop_count":1`, `{"followup_message":"go on"}`},
	} {
		d, _ := Named(c.agent)
		require.False(t, eventOf(t, d, c.event, "").Continued, c.agent)
		e := eventOf(t, d, c.event, c.again)
		require.True(t, e.Continued, c.agent)
		require.JSONEq(t, c.want, string(e.Reply(Answer{Continue: "go on"})), c.agent)
	}
}

func TestASubagentHasNoTurnOfItsOwn(t *testing.T) {
	const sub = `,"agentId":"sub","parentAgentId":"s"`
	require.False(t, eventOf(t, copilot(), "agentStop", sub).CanContinue())
	require.Equal(t, Active, eventOf(t, copilot(), "userPromptSubmitted", sub).Phase)
	require.Equal(t, Prompt, eventOf(t, copilot(), "userPromptSubmitted", "").Phase)
}

func TestNewsOfABackgroundTaskIsNoPrompt(t *testing.T) {
	require.Equal(t, Active, eventOf(t, claude(), "UserPromptSubmit", `,"prompt":"<task-notification>\n<task-id>1"`).Phase)
	require.Equal(t, Prompt, eventOf(t, claude(), "UserPromptSubmit", `,"prompt":"Go on."`).Phase)
}
