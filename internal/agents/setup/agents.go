package setup

import (
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// An agent is what set-up needs to know of one coding agent. Its events are in its dialect.
type agent struct {
	name string
	// Any of these shows that it is in use: a program on the PATH, a path in the
	// project, or a directory in the user's home.
	programs, inProject []string
	inHome              string

	hooks, server config
	// approval is what the user must do before the agent heeds the configs.
	approval string
	// advice is something more that the user may want to do.
	advice string
	// turnsOff reports whether one of the settings files has turned all hooks off.
	turnsOff func(root node) bool
	settings []string
}

func (a agent) is(other agent) bool { return a.name == other.name }

// A config is a file of an agent's, and Fencepost's part in it.
type config struct {
	// names are the places that the agent accepts, in a working tree. The last is the usual one.
	names []string
	edit  editor
	// accepts was found by running each agent, except Cursor, which gets no benefit of the doubt.
	accepts leniency
}

func at(name string, e editor, accepts leniency) config { return config{[]string{name}, e, accepts} }

func (c config) in(tree string) (path string) {
	for _, name := range c.names {
		path = filepath.Join(tree, name)
		if exists(path) {
			break
		}
	}
	return path
}

func agents() []agent {
	return []agent{{
		name: "claude", programs: []string{"claude"}, inProject: []string{".claude", "CLAUDE.md"}, inHome: ".claude",
		hooks:    at(".claude/settings.json", hookFormat{"claude", claudeHandler, false}.edit, withMark),
		server:   at(sharedServers, sharedServer, withMark),
		approval: "restart it, trust this folder, and approve the MCP server fencepost",
		turnsOff: func(root node) bool { return root.member("disableAllHooks").is("true") },
		settings: []string{".claude/settings.json", ".claude/settings.local.json"},
	}, {
		name: "codex", programs: []string{"codex"}, inProject: []string{".codex"}, inHome: ".codex",
		hooks:    at(".codex/hooks.json", hookFormat{"codex", codexHandler, false}.edit, strict),
		server:   at(".codex/config.toml", serverInTOML, lenient),
		approval: "restart it, trust this folder, and trust the hooks in /hooks; until then `codex exec` skips them without a word",
		// A writable root in the project's config would break every sandboxed command in a
		// worktree, or in a clone that has no store yet.
		advice: `for its sandboxed shell to use fencepost too, start it with --add-dir "$(fencepost store)"`,
	}, {
		name: "gemini", programs: []string{"gemini"}, inProject: []string{".gemini", "GEMINI.md"}, inHome: ".gemini",
		hooks:    at(".gemini/settings.json", hookFormat{"gemini", geminiHandler, false}.edit, withComments),
		server:   at(".gemini/settings.json", serverInJSON("mcpServers", stdioEntry("")), withComments),
		approval: "restart it, and trust this folder",
		turnsOff: func(root node) bool { return root.member("hooksConfig").member("enabled").is("false") },
		settings: []string{".gemini/settings.json"},
	}, {
		name: "copilot", programs: []string{"copilot"}, inProject: []string{".github/hooks", ".github/copilot-instructions.md"}, inHome: ".copilot",
		hooks:    at(".github/hooks/fencepost.json", hookFormat{"copilot", copilotHandler, true}.edit, strict),
		server:   at(sharedServers, sharedServer, strict),
		approval: "restart it, and trust this folder for future sessions too",
	}, {
		name: "opencode", programs: []string{"opencode"}, inProject: []string{".opencode", "opencode.json", "opencode.jsonc"}, inHome: ".config/opencode",
		hooks:    at(".opencode/plugins/fencepost.js", opencodePlugin, lenient),
		server:   config{[]string{"opencode.jsonc", "opencode.json"}, serverInJSON("mcp", opencodeEntry), lenient},
		approval: "restart it",
	}, {
		name: "cursor", programs: []string{"cursor", "cursor-agent"}, inProject: []string{".cursor", ".cursorrules"}, inHome: ".cursor",
		hooks:    at(".cursor/hooks.json", hookFormat{"cursor", cursorHandler, true}.edit, strict),
		server:   at(".cursor/mcp.json", serverInJSON("mcpServers", stdioEntry("stdio", "--root", "${workspaceFolder}")), strict),
		approval: "trust this workspace, and enable the MCP server fencepost; Fencepost has not been run with Cursor",
	}}
}

// Names lists the agents that can be set up.
func Names() (names []string) {
	for _, a := range agents() {
		names = append(names, a.name)
	}
	return names
}

func (p *Project) finds(a agent) bool {
	onPath := func(program string) bool {
		_, err := exec.LookPath(program)
		return err == nil
	}
	inProject := func(name string) bool { return exists(filepath.Join(p.Root, name)) }
	return slices.ContainsFunc(a.programs, onPath) || slices.ContainsFunc(a.inProject, inProject) ||
		p.home != "" && exists(filepath.Join(p.home, a.inHome))
}

// isGlobal reports whether path, which has no links in it, is one of the configs that an
// agent reads for every project of the user's.
func (p *Project) isGlobal(path string) bool {
	return p.home != "" && slices.ContainsFunc(agents(), func(a agent) bool {
		dir := filepath.Join(p.home, a.inHome)
		for _, name := range slices.Concat(a.hooks.names, a.server.names) {
			global, err := realpath.Of(filepath.Join(dir, filepath.Base(name)))
			if err == nil && global == path {
				return true
			}
		}
		dir, err := realpath.Of(dir)
		return err == nil && realpath.Within(dir, path) && !p.contains(path)
	})
}
