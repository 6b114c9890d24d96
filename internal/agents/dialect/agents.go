package dialect

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
)

var claudeTools = tools{
	write: []string{"Write"}, edit: []string{"Edit", "MultiEdit", "NotebookEdit"},
	read: []string{"Read"}, shell: []string{"Bash", "PowerShell"}, mayRun: []string{"Monitor"}, leave: []string{"ExitWorktree"},
	mcp: "mcp__fencepost__", locate: asGiven,
}

var claudePhases = phases{
	Active: {"SubagentStart", "SubagentStop", "PostToolBatch", "PermissionRequest", "Notification", "PreCompact"},
	Start:  {"SessionStart"}, Prompt: {"UserPromptSubmit"},
	BeforeTool: {"PreToolUse"}, AfterTool: {"PostToolUse"}, ToolFailed: {"PostToolUseFailure"},
	TurnEnd: {"Stop", "StopFailure"}, End: {"SessionEnd"},
}

func claude() Dialect {
	return Dialect{
		Name: "claude", Title: "Claude Code", Variable: "CLAUDE_CODE_SESSION_ID", read: readClaude, write: writeClaude,
		hears: []Phase{Start, Prompt, BeforeTool, AfterTool, ToolFailed},
		Subscriptions: subscribe(claudeTools.matcher(),
			"SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "Stop", "StopFailure", "SessionEnd"),
	}
}

type backgroundTask struct {
	Type   string `json:"type"`
	Status string `json:"status"`
}

// canEdit reports whether a task may still call tools. A command or a monitor, such as a dev
// server, never does.
func (t backgroundTask) canEdit() bool {
	return slices.Contains([]string{"subagent", "workflow", "teammate", ""}, t.Type) &&
		!slices.Contains([]string{"completed", "failed", "killed", "stopped"}, t.Status)
}

func readClaude(name string, payload []byte) (Event, error) {
	var p struct {
		common
		Prompt      string           `json:"prompt"`
		Interrupted bool             `json:"is_interrupt"`
		Background  []backgroundTask `json:"background_tasks"`
		// Cursor and Copilot load Claude Code's configuration too, and each adds a key.
		CursorVersion string          `json:"cursor_version"`
		Timestamp     json.RawMessage `json:"timestamp"`
		Mode          string          `json:"permission_mode"`
	}
	if err := json.Unmarshal(payload, &p); err != nil {
		return Event{Name: name}, err
	}
	switch {
	case p.CursorVersion != "":
		e, err := readCursor(name, payload)
		e.Agent = cursor()
		return e, err
	case p.Timestamp != nil && p.Mode == "":
		return copilotAsGuest(p.common, name)
	}
	e := p.event(name)
	e.Project = os.Getenv("CLAUDE_PROJECT_DIR")
	e.Busy = slices.ContainsFunc(p.Background, backgroundTask.canEdit)
	e, err := e.finish(claudePhases, claudeTools, p.Tool, p.Input)
	if e.Phase == ToolFailed && p.Interrupted {
		e.Phase = Interrupt
	}
	if e.Phase == Prompt && strings.HasPrefix(p.Prompt, "<task-notification>") {
		e.Phase = Active // News of a background task, which may come in the middle of a turn.
	}
	return e, err
}

func writeClaude(e Event, a Answer) reply {
	r := reply{SystemMessage: a.warning(), Decision: a.block(), Reason: a.Continue}
	if a.Deny != "" || len(a.Notes) > 0 || a.Arguments != nil {
		r.Specific = specific{e.Name, decision{a.verdict(), a.Deny, a.note()}, a.Arguments}
	}
	return r
}

var codexTools = tools{edit: []string{"apply_patch"}, shell: []string{"Bash"}, mcp: "mcp__fencepost__", locate: cleaned}

var codexPhases = phases{
	Active: {"SubagentStart", "PermissionRequest", "PreCompact", "PostCompact"},
	Start:  {"SessionStart"}, Prompt: {"UserPromptSubmit"},
	BeforeTool: {"PreToolUse"}, AfterTool: {"PostToolUse"},
	TurnEnd: {"Stop", "SubagentStop"}, Interrupt: {"Interrupt"}, End: {"SessionEnd"},
}

// Codex runs one daemon for all of its terminals, so its hooks get the first terminal's
// environment.
func codex() Dialect {
	return Dialect{
		Name: "codex", Title: "Codex", Variable: "CODEX_SESSION_ID", ExactID: true, Concurrent: true, SharesEnvironment: true,
		read: readCodex, write: writeCodex,
		hears: []Phase{Start, Prompt, BeforeTool, AfterTool},
		Subscriptions: subscribe(codexTools.matcher(),
			"SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "SubagentStart", "SubagentStop", "Stop", "Interrupt", "SessionEnd"),
	}
}

func readCodex(name string, payload []byte) (Event, error) {
	var p struct {
		common
		Subagent  string `json:"agent_id"`
		Workspace string `json:"workspace_cwd"`
		Remote    bool   `json:"tool_target_is_remote"`
	}
	if err := json.Unmarshal(payload, &p); err != nil {
		return Event{Name: name}, err
	}
	e := p.event(name)
	// A resumed conversation does not replace this terminal's, since it may have been resumed in
	// another.
	e.Subagent, e.Project, e.Replaces = p.Subagent, p.Workspace, p.Source == "clear"
	e, err := e.finish(codexPhases, codexTools, p.Tool, p.Input)
	if p.Remote {
		e.Tool = Tool{}
	}
	return e, err
}

func writeCodex(e Event, a Answer) reply {
	a.Arguments = nil // Codex takes them only together with "allow".
	return writeClaude(e, a)
}

var geminiTools = tools{
	write: []string{"write_file"}, edit: []string{"replace"},
	read: []string{"read_file"}, shell: []string{"run_shell_command"}, mcp: "mcp_fencepost_",
	locate: geminiFile, locateOld: geminiEdited,
}

var geminiPhases = phases{
	Active: {"Notification", "PreCompress"},
	Start:  {"SessionStart"}, Prompt: {"BeforeAgent"},
	BeforeTool: {"BeforeTool"}, AfterTool: {"AfterTool"},
	TurnEnd: {"AfterAgent"}, End: {"SessionEnd"},
}

func gemini() Dialect {
	return Dialect{
		Name: "gemini", Title: "Gemini CLI", read: readGemini, write: writeGemini,
		hears:         []Phase{Start, Prompt, AfterTool}, // Of a failed call, the model sees only the error.
		Subscriptions: subscribe(geminiTools.matcher(), "SessionStart", "BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent", "SessionEnd"),
	}
}

func readGemini(name string, payload []byte) (Event, error) {
	var p struct {
		common
		Response struct {
			Error *json.RawMessage `json:"error"`
		} `json:"tool_response"`
	}
	if err := json.Unmarshal(payload, &p); err != nil {
		return Event{Name: name}, err
	}
	e, err := p.event(name).finish(geminiPhases, geminiTools, p.Tool, p.Input)
	if e.Phase == AfterTool && p.Response.Error != nil {
		e.Phase = ToolFailed
	}
	return e, err
}

func writeGemini(e Event, a Answer) reply {
	r := reply{SystemMessage: a.warning(), Decision: cmp.Or(a.verdict(), a.block()), Reason: a.Deny + a.Continue}
	if len(a.Notes) > 0 {
		r.Specific = specific{Event: e.Name, decision: decision{AdditionalContext: a.note()}}
	}
	return r
}

// The capitalized names are those that Copilot uses with Claude Code's configuration.
var copilotTools = tools{
	write: []string{"create", "Write"}, edit: []string{"edit", "str_replace", "apply_patch"}, editor: []string{"str_replace_editor", "Edit"},
	read: []string{"view", "Read"}, shell: []string{"bash", "powershell", "Bash"}, mayRun: []string{"write_bash", "write_powershell"},
	mcp: "fencepost-", locate: cleanedIfRelative,
}

var copilotPhases = phases{
	Active: {"subagentStart", "errorOccurred", "preCompact", "notification"},
	Start:  {"sessionStart"}, Prompt: {"userPromptSubmitted"},
	BeforeTool: {"preToolUse"}, AfterTool: {"postToolUse"}, ToolFailed: {"postToolUseFailure"},
	TurnEnd: {"agentStop", "subagentStop"}, End: {"sessionEnd"},
}

func copilot() Dialect {
	return Dialect{
		Name: "copilot", Title: "Copilot CLI", Variable: "COPILOT_AGENT_SESSION_ID", Concurrent: true, read: readCopilot, write: writeCopilot,
		hears: []Phase{Start, Prompt, BeforeTool, AfterTool, ToolFailed},
		Subscriptions: subscribe("", "sessionStart", "userPromptSubmitted", "preToolUse", "postToolUse", "postToolUseFailure",
			"subagentStart", "subagentStop", "agentStop", "sessionEnd"),
	}
}

func readCopilot(name string, payload []byte) (Event, error) {
	var p struct {
		Session   string          `json:"sessionId"`
		Subagent  string          `json:"agentId"`
		Parent    string          `json:"parentAgentId"`
		Dir       string          `json:"cwd"`
		Tool      string          `json:"toolName"`
		Input     json.RawMessage `json:"toolArgs"`
		Continued bool            `json:"stop_hook_active"`
	}
	if err := json.Unmarshal(payload, &p); err != nil {
		return Event{Name: name}, err
	}
	if name == "" {
		return Event{}, errors.New("it does not name its event, so the hook's command must")
	}
	e := Event{Name: name, Conversation: cmp.Or(p.Parent, p.Session), Dir: p.Dir, Replaces: true, Continued: p.Continued}
	if p.Parent != "" {
		e.Subagent = cmp.Or(p.Subagent, p.Session)
	}
	return e.finish(copilotPhases, copilotTools, p.Tool, p.Input)
}

// copilotAsGuest reads what Copilot sends to a hook in Claude Code's configuration.
func copilotAsGuest(p common, name string) (Event, error) {
	e := p.event(name)
	e.Agent, e.Guest, e.Replaces = copilot(), true, true
	return e.finish(claudePhases, copilotTools, p.Tool, p.Input)
}

// Copilot has no key for the user, so the model is asked to pass a warning on. Where the model hears
// nothing, the warning is a line of progress, which Copilot shows but takes for no answer.
func writeCopilot(e Event, a Answer) reply {
	if !e.HearsNotes() && a.Continue == "" {
		return reply{Type: "progress", Message: a.warning()}
	}
	if len(a.Warnings) > 0 {
		a.Notes = append([]string{"Tell the user: " + a.warning()}, a.Notes...)
		a = e.fit(a)
	}
	r := reply{decision: decision{a.verdict(), a.Deny, a.note()}, Decision: a.block(), Reason: a.Continue}
	if e.Guest && r.decision != (decision{}) {
		r.Specific = specific{Event: e.Name, decision: r.decision}
	}
	return r
}

var opencodeTools = tools{
	write: []string{"write"}, edit: []string{"edit", "multiedit", "apply_patch", "patch"},
	read: []string{"read"}, shell: []string{"bash"}, mcp: "fencepost_", locate: cleanedIfRelative,
}

var opencodePhases = phases{
	Start: {"session.created"}, Prompt: {"chat.message"},
	BeforeTool: {"tool.execute.before"}, AfterTool: {"tool.execute.after"},
	TurnEnd: {"session.idle"}, End: {"session.deleted"},
}

// opencode has no hooks that run commands. These payloads come from Fencepost's plugin.
func opencode() Dialect {
	return Dialect{
		Name: "opencode", Title: "opencode", Variable: "OPENCODE_SESSION_ID", ExactID: true, Concurrent: true,
		read: readOpencode, write: writeOpencode, hears: []Phase{Prompt, AfterTool},
		Subscriptions: subscribe("", "session.created", "chat.message", "tool.execute.before", "tool.execute.after", "session.idle", "session.deleted"),
	}
}

func readOpencode(name string, payload []byte) (Event, error) {
	var p struct {
		Session string          `json:"sessionID"`
		Parent  string          `json:"parentID"`
		Dir     string          `json:"cwd"`
		Tool    string          `json:"tool"`
		Input   json.RawMessage `json:"args"`
	}
	if err := json.Unmarshal(payload, &p); err != nil {
		return Event{Name: name}, err
	}
	e := Event{Name: name, Conversation: cmp.Or(p.Parent, p.Session), Dir: p.Dir, Replaces: true}
	if e.Conversation != p.Session {
		e.Subagent = p.Session
	}
	return e.finish(opencodePhases, opencodeTools, p.Tool, p.Input)
}

func writeOpencode(_ Event, a Answer) reply {
	return reply{Deny: a.Deny, Note: a.note(), Warning: a.warning()}
}

// Cursor calls every change Write, so none can be told to replace a whole file.
var cursorTools = tools{
	write: []string{"Delete"}, edit: []string{"Write", "Edit", "StrReplace", "EditNotebook", "ApplyPatch"},
	read: []string{"Read", "ReadFile"}, shell: []string{"Shell"}, mcp: "MCP:", locate: asGiven,
}

var cursorPhases = phases{
	Active: {"subagentStart", "subagentStop", "preCompact"},
	Start:  {"sessionStart"}, Prompt: {"beforeSubmitPrompt"},
	BeforeTool: {"preToolUse"}, AfterTool: {"postToolUse"}, ToolFailed: {"postToolUseFailure"},
	TurnEnd: {"stop"}, End: {"sessionEnd"},
}

// Cursor's dialect was written from its documentation, and has never been run.
func cursor() Dialect {
	return Dialect{
		Name: "cursor", Title: "Cursor", Concurrent: true, read: readCursor, write: writeCursor,
		idle: "{}\n", abstains: cursorAbstains, hears: []Phase{Start, AfterTool},
		Subscriptions: subscribe("", "sessionStart", "preToolUse", "postToolUse", "postToolUseFailure", "stop", "sessionEnd"),
	}
}

func readCursor(name string, payload []byte) (Event, error) {
	var p struct {
		common
		Conversation string   `json:"conversation_id"`
		Roots        []string `json:"workspace_roots"`
		Loops        int      `json:"loop_count"`
	}
	if err := json.Unmarshal(payload, &p); err != nil {
		return Event{Name: name}, err
	}
	e := p.event(name)
	e.Conversation, e.Project = cmp.Or(p.Conversation, p.Session), cmp.Or(p.Roots...)
	e.Dir, e.Continued = cmp.Or(e.Dir, e.Project), p.Loops > 0
	return e.finish(cursorPhases, cursorTools, p.Tool, p.Input)
}

// cursorAbstains reports whether the hook must fail in order to let a call through. Before a tool,
// Cursor blocks the call unless a hook that succeeds says "allow", and that might skip the user's
// own prompt. But after a hook that fails, it goes on as if there were none. The event may have
// Claude Code's spelling, or no name if the payload was unreadable.
func cursorAbstains(e Event, a Answer) bool {
	return a.Deny == "" && (e.Name == "" || strings.EqualFold(e.Name, "preToolUse"))
}

func writeCursor(_ Event, a Answer) reply {
	return reply{Permission: a.verdict(), AgentMessage: a.Deny, UserMessage: cmp.Or(a.Deny, a.warning()), Context: a.note(), Followup: a.Continue}
}
