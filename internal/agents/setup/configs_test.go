package setup

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tailscale/hujson"

	"github.com/fencepost/fencepost/internal/agents/dialect"
	"github.com/fencepost/fencepost/testhelpers"
)

const (
	claudeSettings = ".claude/settings.json"
	plainSettings  = `{"model": "opus"}`
)

const keptSettings = `// Our team's settings.
{
    "zebra": 1.50, /* out of order on purpose */
    "hooks": {
        "PreToolUse": [
            {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint \"$X\" \u00e9"}]} // ours
        ],
        "Notification": []
    },
    "mcpServers": { "other": {"command": "other"} },
    "apple": "é" // the last
}
`

var asPeopleKeepThem = map[string]string{
	"comments":        keptSettings,
	"CRLF":            strings.ReplaceAll(keptSettings, "\n", "\r\n"),
	"byte-order mark": byteOrderMark + keptSettings,
	"tabs":            strings.ReplaceAll(keptSettings, "    ", "\t"),
	"one line":        `{"a":[1],"hooks":{"Stop":[{"hooks":[]}]}}`,
	"trailing commas": "{\n  \"hooks\": {\n    \"Stop\": [\n      {},\n    ],\n  },\n}\n",
	"only a comment":  "{\n  // nothing yet\n}\n",
	"repeated key":    "{\n  \"hooks\": 1,\n  \"hooks\": {\"x\": []}\n}",
}

func isSubsequence(part, whole string) bool {
	for i := range len(whole) {
		if part != "" && part[0] == whole[i] {
			part = part[1:]
		}
	}
	return part == ""
}

// commandsIn returns the commands that a config of Claude's form has for an event.
func commandsIn(t *testing.T, text, event string) (commands []string) {
	standard, err := hujson.Standardize([]byte(strings.TrimPrefix(text, byteOrderMark)))
	require.NoError(t, err)
	var top map[string]json.RawMessage
	var hooks map[string][]struct{ Hooks []handler }
	require.NoError(t, json.Unmarshal(standard, &top))
	require.NoError(t, json.Unmarshal(top["hooks"], &hooks))
	for _, group := range hooks[event] {
		for _, h := range group.Hooks {
			commands = append(commands, h.Command)
		}
	}
	return commands
}

func TestAConfigLosesNothingAndRemoveRestoresItsBytes(t *testing.T) {
	t.Parallel()
	for name, text := range asPeopleKeepThem {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			config, agent, event := ".gemini/settings.json", "gemini", "BeforeTool"
			if withComments.check(agent, text) != nil {
				config, agent, event = "opencode.json", "opencode", ""
			}
			b.write(config, text)
			before := b.snapshot()
			b.apply(only(agent))
			after := b.read(config)
			assert.True(t, isSubsequence(text, after), after)
			assert.Contains(t, after, serverProgram)
			if event != "" {
				assert.Contains(t, commandsIn(t, after, event), geminiHandler(nil, "hook gemini "+event).Command)
			}
			assert.Equal(t, json.Valid([]byte(text)), json.Valid([]byte(after)), "plain JSON stays plain")
			if name == "CRLF" {
				assert.Equal(t, strings.Count(after, "\n"), strings.Count(after, "\r\n"))
			}
			assert.Empty(t, b.apply(only(agent)).Changes, "twice is once")
			b.apply(Options{Remove: true})
			assert.Equal(t, before, b.snapshot())
		})
	}
}

func TestNewEntriesAreLaidOutLikeTheirNeighbours(t *testing.T) {
	after, err := serverInJSON("servers", func([]string) string { return `{"args":["x"]}` })(goal{}, "{\n\t\"a\": 1 // about a\n}\n")
	require.NoError(t, err)
	assert.Equal(t, "{\n\t\"a\": 1, // about a\n\t\"servers\": {\n\t\t\"fencepost\": {\n\t\t\t\"args\": [\n\t\t\t\t\"x\"\n\t\t\t]\n\t\t}\n\t}\n}\n", after)
}

func FuzzAnEditedConfigStillParsesAndKeepsEveryByte(f *testing.F) {
	for _, text := range asPeopleKeepThem {
		f.Add(text)
	}
	edit := editor(hookFormat{"claude", codexHandler, false}.edit)
	f.Fuzz(func(t *testing.T, text string) {
		added, err := edit.apply(goal{}, text)
		if err != nil || strings.Contains(text, "fencepost") || strings.TrimSpace(strings.TrimPrefix(text, byteOrderMark)) == "" {
			return
		}
		require.True(t, isSubsequence(text, added), added)
		again, err := edit.apply(goal{}, added)
		require.NoError(t, err)
		require.Equal(t, added, again)
		without, err := edit.undo(added)
		require.NoError(t, err)
		require.NotContains(t, without, "fencepost")
		require.Equal(t, strings.Count(text, "/"), strings.Count(without, "/"), "no comment is lost")
		_, err = edit.apply(goal{}, without)
		require.NoError(t, err)
	})
}

func TestEveryAgentIsSetUpSwitchedAndRemoved(t *testing.T) {
	t.Parallel()
	b := newBox(t)
	empty := b.snapshot()
	planned := b.apply(Options{Agents: Names(), DryRun: true})
	require.Equal(t, empty, b.snapshot())
	assert.Equal(t, planned, b.apply(only(Names()...)), "a dry run says what a real one does")
	refusingFiles := b.snapshot()

	b.apply(Options{Agents: Names(), Warn: true})
	for _, a := range agents() {
		text := b.read(a.hooks.names[0])
		d, known := dialect.Named(a.name)
		require.True(t, known)
		for _, s := range d.Subscriptions {
			assert.Contains(t, text, `"`+s.Event+`"`)
		}
		assert.Contains(t, text, "--warn")
		assert.NotContains(t, text, "project", "a committed file names no path")
	}
	for _, status := range b.project().Inspect() {
		assert.Equal(t, Warns, status.State, status.Name)
	}
	b.apply(only(Names()...))
	assert.Equal(t, refusingFiles, b.snapshot())
	b.apply(Options{Remove: true})
	assert.Equal(t, empty, b.snapshot())
	assert.Len(t, Names(), len(dialect.All()))
}

func TestAConfigThatAnAgentRewroteNeedsNoChange(t *testing.T) {
	b := newBox(t)
	b.apply(only("claude"))
	var settings map[string]any
	require.NoError(t, json.Unmarshal([]byte(b.read(claudeSettings)), &settings))
	sortedAndEscaped, err := json.Marshal(settings)
	require.NoError(t, err)
	b.write(claudeSettings, string(sortedAndEscaped))
	assert.Empty(t, b.apply(only("claude")).Changes)
}

func TestRemoveKeepsWhatTheUserAddedLater(t *testing.T) {
	b := newBox(t)
	b.apply(only("claude", "codex"))
	b.write(claudeSettings, strings.Replace(b.read(claudeSettings), `"hooks": [`, `"hooks": [{"command": "mine"}, // and why`, 1))
	b.write(".mcp.json", strings.Replace(b.read(".mcp.json"), "[]", `["--owner", "me"]`, 1))
	codexConfig := strings.Replace(b.read(".codex/config.toml"), "env_vars", "tool_timeout_sec = 300\nenv_vars", 1)
	b.write(".codex/config.toml", codexConfig)

	b.apply(Options{Remove: true})
	assert.Equal(t, []string{"mine"}, commandsIn(t, b.read(claudeSettings), "SessionStart"))
	assert.Contains(t, b.read(claudeSettings), "// and why")
	assert.Contains(t, b.read(".mcp.json"), "--owner")
	assert.Equal(t, codexConfig, b.read(".codex/config.toml"))
}

func TestCodexKeepsItsTOML(t *testing.T) {
	for _, text := range []string{"# mine\nmodel = 'x'", byteOrderMark + "[mcp_servers.other]\r\ncommand = \"o\" # mine\r\n"} {
		b := newBox(t)
		b.write(".codex/config.toml", text)
		b.apply(only("codex"))
		after := b.read(".codex/config.toml")
		assert.True(t, strings.HasPrefix(after, text))
		assert.Contains(t, after, newlineOf(text)+"[mcp_servers.fencepost]"+newlineOf(text))
		b.apply(Options{Remove: true})
		assert.Equal(t, text, b.read(".codex/config.toml"))
	}
}

func TestAFileThatCannotBeChangedSafelyIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, text, cause string }{
		{claudeSettings, "{\n  \"a\": 'b'\n}", "line 2, column 8"},
		{claudeSettings, "[]", "not a JSON object"},
		{claudeSettings, `{"hooks": []}`, `its "hooks" is not`},
		{claudeSettings, `{"hooks": {"Stop": null}}`, `its "Stop" is not`},
		{claudeSettings, "\xff\xfe{\x00}\x00", "UTF-16"},
		{claudeSettings, strings.Repeat("[", 10<<20), "objects and lists"},
		{".codex/config.toml", "a = 1\nb = \n", "line 2"},
		{".codex/config.toml", "mcp_servers = { other = { command = 'o' } }\n", "other settings"},
		{".opencode/plugins/fencepost.js", "export const mine = 1\n", "not the plugin"},
	} {
		b := newBox(t)
		b.write(c.name, c.text)
		report := b.try(only("claude", "codex", "opencode"))
		require.Len(t, report.Skipped, 1, c.cause)
		assert.Equal(t, b.path(c.name), report.Skipped[0].Path)
		assert.Contains(t, report.Skipped[0].Reason, c.cause)
		assert.Len(t, report.Changes, 5, "the other files are still set up")
		b.try(Options{Remove: true})
		assert.True(t, c.text == b.read(c.name), c.cause)
	}
}

func TestAConfigThatItsAgentCannotReadIsNoSuccess(t *testing.T) {
	t.Parallel()
	const mark, comment, comma = "byte-order mark", "line 2 has a comment", "a trailing comma"
	spoil := map[string]func(string) string{
		mark:    func(text string) string { return byteOrderMark + text },
		comment: func(text string) string { return "{\n/* a, */ // b,\n" + text[1:] },
		comma:   func(text string) string { return strings.TrimSuffix(text, "}\n") + ",}" },
	}
	for _, c := range []struct {
		agent, config string
		accepted      []string
	}{
		{"claude", claudeSettings, []string{mark}}, {"claude", ".mcp.json", []string{mark}},
		{"codex", ".codex/hooks.json", nil}, {"gemini", ".gemini/settings.json", []string{comment}},
		{"copilot", ".github/hooks/fencepost.json", nil}, {"copilot", ".mcp.json", nil},
		{"opencode", "opencode.json", []string{mark, comment, comma}},
		{"cursor", ".cursor/hooks.json", nil}, {"cursor", ".cursor/mcp.json", nil},
	} {
		b := newBox(t)
		b.apply(only(c.agent))
		good, project := b.read(c.config), b.project()
		for cause, spoiled := range spoil {
			b.write(c.config, spoiled(good))
			report, err := project.Apply(only(c.agent))
			require.NoError(t, err)
			status := project.Inspect()[slices.Index(Names(), c.agent)]
			assert.Equal(t, report.Skipped, status.Skipped)
			if slices.Contains(c.accepted, cause) {
				assert.Equal(t, Refuses, status.State, "%v: %s", c, cause)
				continue
			}
			require.Len(t, report.Skipped, 1, "%v: %s", c, cause)
			assert.Contains(t, report.Skipped[0].Reason, cause)
			assert.Equal(t, Incomplete, status.State)
		}
	}
	assert.NoError(t, strict.check("codex", `{"a": "// , ]", "b": "/* */"}`))
}

func TestNoServerOfTheUsersIsHiddenFromCopilot(t *testing.T) {
	t.Parallel()
	const theirs = `{"mcpServers": {"theirs": {"command": "x"}}}`
	b := newBox(t)
	b.apply(only("claude"))
	b.write(copilotServers, theirs)
	report := b.apply(only("claude", "copilot"))
	assert.NoFileExists(t, b.path(sharedServers))
	assert.Contains(t, b.read(copilotServers), serverProgram)
	assert.Contains(t, report.Steps[0].Text, "would hide .github/mcp.json")
	assert.Len(t, b.project().Inspect()[0].Gaps, 1)
	b.apply(Options{Remove: true})
	assert.Equal(t, theirs, b.read(copilotServers))

	b.write(sharedServers, theirs)
	b.apply(only("claude", "copilot"))
	assert.Contains(t, b.read(sharedServers), serverProgram)
	assert.Equal(t, theirs, b.read(copilotServers), "the user's own file hides it")

	b.write(sharedServers, `{"theirs": {"command": "x"}}`)
	assert.Contains(t, b.try(only("copilot")).Skipped[0].Reason, "would hide them")
}

func TestRemoveGivesBackWhatWasEmptyBefore(t *testing.T) {
	t.Parallel()
	b := newRepository(t)
	for name, text := range map[string]string{
		claudeSettings: `{"hooks": {"Stop": [ ]}}`, ".mcp.json": "{\n  \"mcpServers\": {}\n}\n", ".gemini/settings.json": "{}",
		".codex/config.toml": "", ".cursor/hooks.json": `{"version": 1}`, ".git/hooks/pre-commit": shebang,
	} {
		b.write(name, text)
	}
	before := b.snapshot()
	b.apply(only(Names()...))
	assert.Equal(t, "drwx------", b.must("ls -ld .git/fencepost-originals")[:10])
	b.apply(Options{Agents: Names(), Warn: true})
	b.apply(Options{Remove: true})
	assert.Equal(t, before, b.snapshot())
	assert.NoDirExists(t, b.path(".git/fencepost-originals"))
}

func TestTheReleasesEntriesAreReplaced(t *testing.T) {
	b := newBox(t)
	b.write(claudeSettings, `{"hooks": {"Stop": [{"hooks": [{"command": "command -v fencepost >/dev/null 2>&1 && fencepost hook claude Stop || [ -z \"$CURSOR_VERSION\" ]"}]}]}}`)
	b.apply(only("claude"))
	assert.Equal(t, []string{claudeHandler(nil, "hook claude Stop").Command}, commandsIn(t, b.read(claudeSettings), "Stop"))
}

func TestAReadOnlyConfigIsLeftAlone(t *testing.T) {
	b := newBox(t)
	b.write(claudeSettings, plainSettings)
	require.NoError(t, os.Chmod(b.path(claudeSettings), 0o444))
	assert.Equal(t, []Skipped{{"claude", b.path(claudeSettings), "it is read-only"}}, b.try(only("claude")).Skipped)
	assert.Equal(t, plainSettings, b.read(claudeSettings))
}

func TestALinkedConfigStaysLinked(t *testing.T) {
	for _, text := range []string{plainSettings, "{}\n"} {
		b := newBox(t)
		b.write("../dotfiles/settings.json", text)
		require.NoError(t, os.Mkdir(b.path(".claude"), 0o755))
		testhelpers.Symlink(t, "../../dotfiles/settings.json", b.path(claudeSettings))
		before := b.snapshot()
		b.apply(only("claude"))
		assert.True(t, isLink(b.path(claudeSettings)))
		assert.Contains(t, b.read("../dotfiles/settings.json"), "fencepost hook claude")
		b.apply(Options{Remove: true})
		assert.Equal(t, before, b.snapshot())
	}
}

func TestNothingGlobalIsTouched(t *testing.T) {
	b := newBox(t)
	b.write("../home/.claude/settings.json", "{}")
	testhelpers.Symlink(t, filepath.Join(b.home, ".claude"), b.path(".claude"))
	testhelpers.Symlink(t, filepath.Join(b.home, "new"), b.path(".mcp.json"))
	before := b.snapshot()
	report := b.try(only("claude"))
	require.Len(t, report.Skipped, 2)
	assert.Contains(t, report.Skipped[0].Reason, "applies to every project")
	assert.Contains(t, report.Skipped[1].Reason, "outside the project")

	atHome := &box{t: t, dir: b.home, home: b.home}
	_, err := atHome.project().Apply(only("gemini"))
	assert.ErrorIs(t, err, ErrHome)
	assert.Equal(t, before, b.snapshot())
}

func TestByDefaultTheAgentsThatAreFoundAreSetUp(t *testing.T) {
	b := newBox(t)
	t.Setenv("PATH", b.path("../bin"))
	_, err := b.project().Apply(Options{})
	require.ErrorIs(t, err, ErrNoAgent)
	_, err = b.project().Apply(only("clod"))
	require.ErrorContains(t, err, `unknown agent "clod"`)

	b.write("../bin/codex", "")
	b.write("../bin/codex.exe", "")
	b.write("GEMINI.md", "")
	b.write("../home/.cursor/x", "")
	report := b.apply(Options{})
	assert.Equal(t, []string{"codex", "gemini", "cursor"}, report.Agents)
	assert.Contains(t, report.Steps[0].Text, "put fencepost and fencepost-server on the PATH")
}

func TestOnlyForCursorDoesTheCommandFailWithOneAndNoOutput(t *testing.T) {
	b := newBox(t)
	b.installStandIn()
	status := func(prefix string, h handler) string {
		return b.must("(" + prefix + "; " + h.Command + ") </dev/null; echo $?")
	}
	call := hookArgs("claude", "PreToolUse", refusing)
	for _, trouble := range []string{"PATH=/nowhere", "export STATUS=1", "export STATUS=2"} {
		assert.Equal(t, "1\n", status(trouble, cursorHandler(nil, call)), trouble)
		assert.Equal(t, "1\n", status("CURSOR_VERSION=3; "+trouble, claudeHandler(nil, call)), trouble)
		assert.Equal(t, "0\n", status("CURSOR_VERSION=; "+trouble, claudeHandler(nil, call)), trouble)
	}
	assert.Equal(t, "0\n", status("CURSOR_VERSION=3", claudeHandler(nil, call)), "a refusal comes with 0")
}

func TestTheCommandSucceedsWhereFencepostIsMissingOrTooOld(t *testing.T) {
	b := newBox(t)
	command := geminiHandler(nil, "hook gemini BeforeTool").Command
	assert.Equal(t, "{}\n", b.must("PATH=/nowhere; "+command))
	b.installStandIn()
	assert.Equal(t, "{}\n", b.must("export STATUS=1; "+command))
	b.takeLog()
	assert.Empty(t, b.must("echo payload | { "+command+"; }"))
	assert.Equal(t, "hook gemini BeforeTool payload\n", b.takeLog())
}
