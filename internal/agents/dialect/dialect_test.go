package dialect

import (
	"encoding/json"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type sample struct {
	agent, event, payload string
	want                  Tool
}

func edits(whole bool, path string) Tool { return Tool{Edits: []Edit{{path, whole}}} }

// here is where a path leads if the payload names no directory.
func here(path string) string {
	path, _ = filepath.Abs(path)
	return path
}

// The tests of package hook send each agent's usual calls. These are the rarer ones.
var samples = []sample{
	{"claude", "", `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"NotebookEdit","tool_input":{"notebook_path":"/n.ipynb"}}`, edits(false, "/n.ipynb")},
	{"claude", "", "\ufeff" + `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"Write","tool_input":{"file_path":"/a"}}` + "\r\n", edits(true, "/a")},
	{"claude", "", `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"mcp__other__write","tool_input":{"path":[1]}}`, Tool{}},
	{"claude", "", `{"hook_event_name":"preToolUse","cursor_version":"3","conversation_id":"s","tool_name":"Shell","tool_input":{"command":"ls","working_directory":"/d"}}`, Tool{Command: "ls", CommandDir: filepath.Clean("/d")}},
	{"codex", "", `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"apply_patch","tool_input":{"command":"*** Add File: a"},"tool_target_is_remote":true}`, Tool{}},
	{"gemini", "", `{"hook_event_name":"BeforeTool","session_id":"s","tool_name":"run_shell_command","tool_input":{"command":"ls","dir_path":"src"}}`, Tool{Command: "ls", CommandDir: here("src")}},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"edit","toolArgs":"{\"path\":\"/a\"}"}`, edits(false, "/a")},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"apply_patch","toolArgs":"*** Begin Patch\n*** Delete File: a\n*** End Patch"}`, edits(true, here("a"))},
	{"claude", "", `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"Monitor","tool_input":{"command":"rm a"}}`, Tool{Command: "rm a"}},
	{"claude", "", `{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"Monitor","tool_input":{"ws":{"url":"wss://example.com"}}}`, Tool{}},
	{"claude", "", `{"hook_event_name":"PreToolUse","session_id":"s","timestamp":"1","tool_name":"Edit","tool_input":{"command":"view","path":"/a"}}`, Tool{Reads: "/a"}},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"str_replace_editor","toolArgs":{"command":"view","path":"/a"}}`, Tool{Reads: "/a"}},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"str_replace_editor","toolArgs":{"command":"create","path":"/a"}}`, edits(true, "/a")},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"str_replace_editor","toolArgs":{"command":"str_replace","path":"/a"}}`, edits(false, "/a")},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"str_replace_editor","toolArgs":{"command":"insert","path":"/a"}}`, edits(false, "/a")},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"edit","toolArgs":{"command":"view","path":"/a"}}`, edits(false, "/a")},
	{"copilot", "preToolUse", `{"sessionId":"s","toolName":"write_bash","toolArgs":{"input":"rm a{enter}"}}`, Tool{Command: "rm a\n"}},
	{"opencode", "tool.execute.before", `{"sessionID":"s","tool":"apply_patch","args":{"patchText":"*** Update File: a"}}`, edits(false, here("a"))},
	{"opencode", "tool.execute.before", `{"sessionID":"s","tool":"fencepost_status","args":{}}`, Tool{MCP: true, Arguments: []byte("{}")}},
}

func TestEachAgentsCallsBecomeOneKindOfEvent(t *testing.T) {
	for _, s := range samples {
		d, _ := Named(s.agent)
		e, err := d.Read(s.event, []byte(s.payload))
		require.NoError(t, err, s.payload)
		require.Equal(t, s.want, e.Tool, s.payload)
		require.Equal(t, BeforeTool, e.Phase)
		require.Equal(t, "s", e.Conversation)
	}
}

func TestAFailedOrInterruptedCallIsNotTakenForAnEdit(t *testing.T) {
	e, err := gemini().Read("AfterTool", []byte(`{"session_id":"s","tool_name":"replace","tool_input":{"file_path":"a"},"tool_response":{"error":{"message":"no"}}}`))
	require.NoError(t, err)
	require.Equal(t, ToolFailed, e.Phase)
	e, err = claude().Read("PostToolUseFailure", []byte(`{"session_id":"s","tool_name":"Bash","tool_input":{"command":"ls"},"is_interrupt":true}`))
	require.NoError(t, err)
	require.Equal(t, Interrupt, e.Phase)
}

func TestOnlyBackgroundTasksThatCanEditKeepATurnBusy(t *testing.T) {
	for tasks, busy := range map[string]bool{
		``: false,
		`{"type":"shell","status":"running"},{"type":"monitor","status":"running"}`:  false,
		`{"type":"MCP task","status":"running"}`:                                     false,
		`{"type":"subagent","status":"completed"}`:                                   false,
		`{"type":"shell","status":"running"},{"type":"subagent","status":"running"}`: true,
		`{"type":"workflow","status":"pending"}`:                                     true,
	} {
		e, err := claude().Read("Stop", []byte(`{"session_id":"s","background_tasks":[`+tasks+`]}`))
		require.NoError(t, err)
		require.Equal(t, busy, e.Busy, tasks)
	}
}

func TestAPayloadThatCannotBeUnderstoodNamesTheCause(t *testing.T) {
	for payload, cause := range map[string]string{
		``: "unexpected end", `[]`: "cannot unmarshal", `{"hook_event_name":"Stop"}`: "no conversation",
		`{"hook_event_name":"New","session_id":"s"}`:                                                `"New" is unknown`,
		`{"hook_event_name":"PreToolUse","session_id":"s"}`:                                         "no tool",
		`{"hook_event_name":"PreToolUse","session_id":"s","tool_name":"Edit","tool_input":{"f":1}}`: "names no file",
		`{"hook_event_name":"Stop","session_id":"` + strings.Repeat("s", 2000) + `"}`:               "more than 256 bytes",
	} {
		_, err := claude().Read("", []byte(payload))
		require.ErrorContains(t, err, cause, payload)
	}
}

func TestEverySubscriptionIsUnderstoodAndLetsThroughTheToolsThatMatter(t *testing.T) {
	kinds := map[string]tools{"claude": claudeTools, "codex": codexTools, "gemini": geminiTools}
	for _, d := range All() {
		var heard []Phase
		for _, s := range d.Subscriptions {
			e, err := d.Read(s.Event, []byte(`{"session_id":"s","sessionID":"s","sessionId":"s","tool_name":"x","toolName":"x","tool":"x"}`))
			require.NoError(t, err, d.Name)
			heard = append(heard, e.Phase)
			if s.Matcher != "" {
				k := kinds[d.Name]
				for _, tool := range append(k.names(), k.mcp+"claim") {
					require.Regexp(t, s.Matcher, tool)
				}
				require.False(t, regexp.MustCompile(s.Matcher).MatchString("TodoWrite"))
			}
		}
		require.Subset(t, heard, []Phase{Start, BeforeTool, AfterTool, TurnEnd, End}, d.Name)
	}
}

func TestAPatchNamesEachFileOnce(t *testing.T) {
	patch := "*** Begin Patch\r\n  *** Add File: new file: 1.txt \r\n+*** Add File: content\r\n" +
		"*** Update File: old\n*** Move to: moved\n@@\n *** Delete File: context\n-x\n*** Update File: twice\n*** Delete File: twice\n*** End Patch"
	require.Equal(t, []Edit{{"new file: 1.txt", true}, {"old", false}, {"moved", true}, {"twice", true}}, readPatch(patch, ""))
}

func FuzzPayload(f *testing.F) {
	for _, s := range samples {
		f.Add(s.event, []byte(s.payload))
	}
	f.Fuzz(func(t *testing.T, event string, payload []byte) {
		for _, d := range All() {
			e, err := d.Read(event, payload)
			require.True(t, err != nil || e.Conversation != "")
			require.False(t, slices.ContainsFunc(e.Edits, func(edit Edit) bool { return edit.Path == "" }))
			answer := Answer{Notes: []string{"n"}, Warnings: []string{string(payload)}}
			if e.Abstains(answer) {
				continue
			}
			var r reply
			require.NoError(t, json.Unmarshal(e.Reply(answer), &r))
			require.Empty(t, r.Decision+r.Permission+r.PermissionDecision+r.Specific.PermissionDecision+r.Deny)
		}
	})
}

func FuzzPatch(f *testing.F) {
	f.Add("*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@\n x\n")
	f.Fuzz(func(t *testing.T, patch string) {
		// Nothing that comes before a header can hide it.
		var paths []string
		for _, edit := range readPatch(patch+"\n*** Delete File: last\n", "") {
			require.NotEmpty(t, edit.Path)
			require.NotContains(t, paths, edit.Path)
			paths = append(paths, edit.Path)
		}
		require.Contains(t, paths, "last")
	})
}
