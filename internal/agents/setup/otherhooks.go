package setup

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// HasOtherHookAfterEdits reports whether an agent's project, local or user settings run a hook
// other than Fencepost's after a tool, such as a formatter. It goes by the event alone, whichever
// tools the hook is for. projectDir may be beneath the top of its working tree.
func HasOtherHookAfterEdits(agent, projectDir string) bool {
	inUse := func(variable, usual string) string {
		home, _ := os.UserHomeDir()
		return cmp.Or(os.Getenv(variable), filepath.Join(home, usual))
	}
	claude := []string{".claude/settings.json", ".claude/settings.local.json"}
	var inProject, ofUser []string
	var user string
	switch agent {
	case "claude":
		inProject, user, ofUser = claude, inUse("CLAUDE_CONFIG_DIR", ".claude"), []string{"settings.json"}
	case "codex":
		inProject, user, ofUser = []string{".codex/hooks.json", ".codex/config.toml"}, inUse("CODEX_HOME", ".codex"), []string{"hooks.json", "config.toml"}
	case "gemini":
		inProject, user, ofUser = []string{".gemini/settings.json"}, inUse("GEMINI_CLI_HOME", ""), []string{".gemini/settings.json"}
	case "copilot":
		inProject = append(claude, ".github/hooks/*.json", ".github/copilot/settings*.json")
		user, ofUser = inUse("COPILOT_HOME", ".copilot"), []string{"hooks/*.json", "settings.json"}
	case "cursor":
		inProject, user, ofUser = append(claude, ".cursor/hooks.json"), inUse("", ""), []string{".cursor/hooks.json", claude[0]}
	case "opencode":
		inProject, user, ofUser = []string{".opencode/plugin*/*.[jt]s"}, inUse("XDG_CONFIG_HOME", ".config"), []string{"opencode/plugin*/*.[jt]s"}
	}
	for dir := projectDir; !anyHasOtherHook(dir, inProject); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, ".git")) || dir == filepath.Dir(dir) {
			return anyHasOtherHook(user, ofUser)
		}
	}
	return true
}

func anyHasOtherHook(dir string, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are sound
		return slices.ContainsFunc(names, func(name string) bool { return hasOtherHook(filepath.Join(dir, name)) })
	})
}

func hasOtherHook(path string) (found bool) {
	text := textOf(path)
	switch filepath.Ext(path) {
	case ".js", ".ts":
		return !strings.HasPrefix(text, pluginMark) && (strings.Contains(text, "tool.execute.after") || strings.Contains(text, "file.edited"))
	case ".toml":
		var config struct {
			Hooks struct{ PostToolUse []struct{} }
		}
		return toml.Unmarshal([]byte(strings.TrimPrefix(text, byteOrderMark)), &config) == nil && len(config.Hooks.PostToolUse) > 0
	}
	isOther := func(h node) bool { return !strings.Contains(h.command(), "fencepost hook ") && !isOurs(h) }
	hooks := parsed(text).member("hooks")
	for _, event := range []string{"PostToolUse", "PostToolBatch", "postToolUse", "AfterTool", "afterFileEdit"} {
		for _, entry := range hooks.member(event).children() {
			handlers := []node{entry}
			if group := entry.member("hooks"); group.value != nil {
				handlers = group.children()
			}
			found = found || slices.ContainsFunc(handlers, isOther)
		}
	}
	return found
}
