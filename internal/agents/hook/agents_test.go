//go:build unix

package hook_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// This file says what each agent sends and understands, apart from package dialect.

var agentNames = []string{"claude", "codex", "gemini", "copilot", "opencode", "cursor"}

type object = map[string]any

type step int

const (
	start step = iota
	before
	after
	stop
	end
	interrupt
)

type vocabulary struct {
	events                         []string
	edit, write, read, shell, path string
}

func (a agent) vocabulary() vocabulary {
	claude := []string{"SessionStart", "PreToolUse", "PostToolUse", "Stop", "SessionEnd", "Interrupt"}
	return map[string]vocabulary{
		"claude":   {claude, "Edit", "Write", "Read", "Bash", "file_path"},
		"codex":    {events: claude, shell: "Bash"},
		"gemini":   {[]string{"SessionStart", "BeforeTool", "AfterTool", "AfterAgent", "SessionEnd"}, "replace", "write_file", "read_file", "run_shell_command", "file_path"},
		"copilot":  {[]string{"sessionStart", "preToolUse", "postToolUse", "agentStop", "sessionEnd"}, "edit", "create", "view", "bash", "path"},
		"opencode": {[]string{"session.created", "tool.execute.before", "tool.execute.after", "session.idle", "session.deleted"}, "edit", "write", "read", "bash", "filePath"},
		"cursor":   {[]string{"sessionStart", "preToolUse", "postToolUse", "stop", "sessionEnd"}, "Write", "Delete", "Read", "Shell", "file_path"},
	}[a.name]
}

func patch(lines string) object {
	return object{"command": "*** Begin Patch\n" + lines + "\n*** End Patch\n"}
}

func (a agent) editCall(name string, whole bool) (tool string, args object) {
	words := a.vocabulary()
	switch {
	case a.name == "codex" && whole:
		return "apply_patch", patch("*** Add File: " + name + "\n+new")
	case a.name == "codex":
		return "apply_patch", patch("*** Update File: " + name + "\n@@\n+new")
	case a.name != "gemini":
		name = filepath.Join(a.cwd, name)
	}
	if whole {
		return words.write, object{words.path: name}
	}
	return words.edit, object{words.path: name}
}

func (a agent) readCall(name string) (tool string, args object) {
	if a.name == "codex" {
		return "Bash", object{"command": "sed -n 1,200p " + name}
	}
	return a.vocabulary().read, object{a.vocabulary().path: filepath.Join(a.cwd, name)}
}

// payload puts args at the top if there is no tool.
func (a agent) payload(step step, tool string, args object) (event string, p object) {
	event = a.vocabulary().events[step]
	switch a.name {
	case "copilot":
		p = object{"sessionId": cmp.Or(a.sub, a.id), "timestamp": 1, "toolName": tool, "toolArgs": args}
		if a.sub != "" {
			p["agentId"], p["parentAgentId"] = a.sub, a.id
		}
	case "opencode":
		p = object{"sessionID": cmp.Or(a.sub, a.id), "tool": tool, "args": args}
		if a.sub != "" {
			p["parentID"] = a.id
		}
	case "cursor":
		p = object{"hook_event_name": event, "conversation_id": a.id, "workspace_roots": []string{a.dir}, "tool_name": tool, "tool_input": args}
	default:
		if a.sub != "" && step == stop {
			event = "SubagentStop"
		}
		p = object{"hook_event_name": event, "session_id": a.id, "agent_id": a.sub, "tool_name": tool, "tool_input": args}
	}
	p["cwd"] = a.cwd
	if tool == "" {
		maps.Copy(p, args)
	}
	return event, p
}

// An answer is what the agent would make of a hook's output.
type answer struct{ deny, note, warning, arguments, goOn string }

func (a agent) answerOf(result outcome) answer {
	a.Helper()
	if a.name == "cursor" && result.Status == 1 {
		return answer{warning: result.Stderr}
	}
	require.Zero(a, result.Status, result.Stderr)
	require.NotContains(a, result.Stdout, `"allow"`, "that would skip the user's own prompt")
	if result.Stdout == "" && a.name != "cursor" {
		return answer{}
	}
	type decision struct{ PermissionDecision, PermissionDecisionReason, AdditionalContext string }
	var out struct {
		decision
		HookSpecificOutput struct {
			decision
			HookEventName string
			UpdatedInput  json.RawMessage
		}
		SystemMessage, Decision, Reason, Deny, Note, Warning, Permission string

		AgentMessage string `json:"agent_message"`
		UserMessage  string `json:"user_message"`
		Followup     string `json:"followup_message"`
		Context      string `json:"additional_context"`
	}
	require.NoError(a, json.Unmarshal([]byte(result.Stdout), &out), result.Stdout)
	given := func(wanted, verdict, reason string) string { return map[string]string{wanted: reason}[verdict] }
	told := answer{goOn: given("block", out.Decision, out.Reason) + out.Followup}
	switch inner := out.HookSpecificOutput; a.name {
	case "gemini":
		told.deny, told.note, told.warning = given("deny", out.Decision, out.Reason), inner.AdditionalContext, out.SystemMessage
	case "copilot":
		told.deny, told.note, told.warning = given("deny", out.PermissionDecision, out.PermissionDecisionReason), out.AdditionalContext, result.Stderr
	case "opencode":
		told.deny, told.note, told.warning = out.Deny, out.Note, out.Warning
	case "cursor":
		told.deny, told.note, told.warning = given("deny", out.Permission, out.AgentMessage), out.Context, out.UserMessage
	default:
		require.Equal(a, inner.decision != decision{} || inner.UpdatedInput != nil, inner.HookEventName != "")
		told.deny, told.note = given("deny", inner.PermissionDecision, inner.PermissionDecisionReason), inner.AdditionalContext
		told.warning, told.arguments = out.SystemMessage, string(inner.UpdatedInput)
	}
	return told
}
