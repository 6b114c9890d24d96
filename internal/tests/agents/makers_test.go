//go:build agents && linux

package agents

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// An agent is a maker's product, and how to drive it.
type agent struct {
	name, pkg, version string
	// program is its path in node_modules, where CPU stands for npm's name of the processor.
	program string

	endpoint string
	protocol protocol
	// prepare points it at the scripted model, and takes the steps that init leaves to the user.
	prepare func(s *session) (args, env []string)

	read  func(path string) call
	edit  func(path, line, replacement string) call
	shell func(command string) call
	// mcp calls a tool of Fencepost's server.
	mcp func(tool string, args obj) call
	// delegate starts a subagent and waits for it, and conclude, if set, is that one's last call.
	// Subagents that run beside their parent cannot be played step by step.
	delegate, conclude *call
	// endsAtOnce says that no hook can keep its turn from ending.
	endsAtOnce bool
}

const (
	prompt    = "Do the work."
	madeUpKey = "not-a-key"
)

var claude = agent{
	name: "claude", pkg: "@anthropic-ai/claude-code", version: "2.1.358", program: "@anthropic-ai/claude-code-linux-CPU/claude",
	endpoint: "/v1/messages", protocol: anthropicMessages,
	prepare: func(s *session) (args, env []string) {
		trust := obj{"hasTrustDialogAccepted": true, "enabledMcpjsonServers": []string{"fencepost"}}
		s.keep(".claude.json", encode(obj{"projects": obj{s.project.dir: trust}}))
		return []string{"-p", prompt, "--permission-mode", "acceptEdits", "--allowedTools", "Bash,Monitor,mcp__fencepost"},
			[]string{"ANTHROPIC_BASE_URL=" + modelURL, "ANTHROPIC_API_KEY=" + madeUpKey, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"}
	},
	read: func(path string) call { return call{tool: "Read", args: obj{"file_path": path}} },
	edit: func(path, line, replacement string) call {
		return call{tool: "Edit", args: obj{"file_path": path, "old_string": line, "new_string": replacement}}
	},
	shell: func(command string) call { return call{tool: "Bash", args: obj{"command": command}} },
	mcp:   func(tool string, args obj) call { return call{tool: "mcp__fencepost__" + tool, args: args} },

	delegate: &call{tool: "Agent", args: obj{"subagent_type": "general-purpose", "description": "Help", "prompt": "Help.", "run_in_background": false}},
}

var codex = agent{
	name: "codex", pkg: "@openai/codex", version: "0.177.3", program: ".bin/codex",
	endpoint: "/v1/responses", protocol: openAIResponses,
	prepare: func(s *session) (args, env []string) {
		s.keep(".codex/config.toml", fmt.Sprintf(`model = "gpt-5.5"
model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "%s/v1"
wire_api = "responses"
env_key = "SCRIPTED_KEY"
[sandbox_workspace_write]
exclude_slash_tmp = true # or the sandbox makes an empty /tmp/.git, which other programs see
[mcp_servers.fencepost]
command = "false" # the project's entry must take its place
default_tools_approval_mode = "approve"
[projects.%q]
trust_level = "trusted"
`, modelURL, s.project.dir))
		store := s.project.path(".git/fencepost")
		return []string{"exec", "--dangerously-bypass-hook-trust", "-s", "workspace-write", "--add-dir", store, prompt}, []string{"SCRIPTED_KEY=" + madeUpKey}
	},
	read: func(path string) call { return codexShell(fmt.Sprintf("cat %q", path)) },
	edit: func(path, line, replacement string) call {
		return call{tool: "apply_patch", text: fmt.Sprintf("*** Begin Patch\n*** Update File: %s\n@@\n-%s\n+%s\n*** End Patch\n", path, line, replacement)}
	},
	shell: codexShell,
	mcp:   func(tool string, args obj) call { return call{namespace: "mcp__fencepost", tool: tool, args: args} },
}

func codexShell(command string) call {
	return call{tool: "exec_command", args: obj{"cmd": command, "login": false, "yield_time_ms": 30000}}
}

var gemini = agent{
	name: "gemini", pkg: "@google/gemini-cli", version: "0.72.0", program: ".bin/gemini",
	endpoint: ":streamGenerateContent", protocol: geminiContent,
	prepare: func(s *session) (args, env []string) {
		s.keep(".gemini/settings.json", encode(obj{
			"security": obj{"auth": obj{"selectedType": "gemini-api-key"}}, "privacy": obj{"usageStatisticsEnabled": false},
		}))
		s.keep(".gemini/trustedFolders.json", encode(obj{s.project.dir: "TRUST_FOLDER"}))
		return []string{"-m", "gemini-2.5-pro", "--yolo", "-p", prompt}, []string{"GOOGLE_GEMINI_BASE_URL=" + modelURL, "GEMINI_API_KEY=" + madeUpKey}
	},
	read: func(path string) call { return call{tool: "read_file", args: obj{"file_path": path}} },
	edit: func(path, line, replacement string) call {
		return call{tool: "replace", args: obj{"file_path": path, "old_string": line, "new_string": replacement, "instruction": "Change the line."}}
	},
	shell: func(command string) call { return call{tool: "run_shell_command", args: obj{"command": command}} },
	mcp:   func(tool string, args obj) call { return call{tool: "mcp_fencepost_" + tool, args: args} },

	delegate: &call{tool: "invoke_agent", args: obj{"agent_name": "generalist", "prompt": "Help."}},
	conclude: &call{tool: "complete_task", args: obj{"result": obj{"response": "done"}}},
}

var copilot = agent{
	name: "copilot", pkg: "@github/copilot", version: "1.0.102", program: "@github/copilot-linux-CPU/copilot",
	endpoint: "/v1/chat/completions", protocol: openAIChat,
	prepare: func(s *session) (args, env []string) {
		s.keep(".copilot/config.json", encode(obj{"trustedFolders": []string{s.project.dir}}))
		return []string{"--allow-all", "-p", prompt},
			[]string{"COPILOT_OFFLINE=true", "COPILOT_PROVIDER_BASE_URL=" + modelURL + "/v1", "COPILOT_PROVIDER_API_KEY=" + madeUpKey, "COPILOT_MODEL=scripted"}
	},
	read: func(path string) call { return call{tool: "view", args: obj{"path": path}} },
	edit: func(path, line, replacement string) call {
		return call{tool: "edit", args: obj{"path": path, "old_str": line, "new_str": replacement}}
	},
	shell: describedShell,
	mcp:   func(tool string, args obj) call { return call{tool: "fencepost-" + tool, args: args} },

	delegate: &call{tool: "task", args: obj{"agent_type": "general-purpose", "name": "helper", "description": "Help", "prompt": "Help."}},
}

func describedShell(command string) call {
	return call{tool: "bash", args: obj{"command": command, "description": "Run a command"}}
}

var opencode = agent{
	name: "opencode", pkg: "opencode-ai", version: "1.19.5", program: "opencode-linux-CPU/bin/opencode",
	endpoint: "/v1/chat/completions", protocol: openAIChat,
	prepare: func(s *session) (args, env []string) {
		provider := obj{"npm": "@ai-sdk/openai-compatible", "options": obj{"baseURL": modelURL + "/v1", "apiKey": madeUpKey}, "models": obj{"model": obj{}}}
		s.keep(".config/opencode/opencode.json", encode(obj{"model": "scripted/model", "provider": obj{"scripted": provider}}))
		// Before it loads a plugin it tries to fetch a package, which the plugin does not need.
		return []string{"run", prompt}, []string{"OPENCODE_DISABLE_MODELS_FETCH=1", "npm_config_offline=true"}
	},
	read: func(path string) call { return call{tool: "read", args: obj{"filePath": path}} },
	edit: func(path, line, replacement string) call {
		return call{tool: "edit", args: obj{"filePath": path, "oldString": line, "newString": replacement}}
	},
	shell: describedShell,
	mcp:   func(tool string, args obj) call { return call{tool: "fencepost_" + tool, args: args} },

	delegate:   &call{tool: "task", args: obj{"subagent_type": "general", "description": "Help", "prompt": "Help."}},
	endsAtOnce: true,
}

// keep writes a file in the agent's home directory.
func (s *session) keep(name, content string) { write(s.t, filepath.Join(s.home, name), content) }

// chosen returns the agents that FENCEPOST_TEST_AGENTS names, or all.
func chosen(t *testing.T) []agent {
	all := []agent{codex, gemini, claude, copilot, opencode}
	names := strings.Fields(os.Getenv("FENCEPOST_TEST_AGENTS"))
	if len(names) == 0 {
		return all
	}
	all = slices.DeleteFunc(all, func(a agent) bool { return !slices.Contains(names, a.name) })
	require.Len(t, all, len(names), "FENCEPOST_TEST_AGENTS names an unknown agent")
	return all
}

func cacheDir(t *testing.T) string {
	dir, err := os.UserCacheDir()
	require.NoError(t, err)
	return filepath.Join(dir, "fencepost", "agents")
}

// install returns the agent's program, and first installs it if need be. That runs none of its code.
func install(t *testing.T, a agent) string {
	dir := filepath.Join(cacheDir(t), a.name+"-"+a.version)
	// npm writes this file last.
	if _, err := os.Stat(filepath.Join(dir, "package-lock.json")); err != nil {
		require.NoError(t, os.MkdirAll(dir, 0o755))
		npm := exec.Command(testhelpers.Need(t, "npm"), "install", "--prefix", dir, "--ignore-scripts", "--no-audit", "--no-fund", a.pkg+"@"+a.version)
		out, err := npm.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	cpu := strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	return filepath.Join(dir, "node_modules", strings.Replace(a.program, "CPU", cpu, 1))
}
