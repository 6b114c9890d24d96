package setup

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

const manifest = `{"devDependencies": {"` + npmPackage + `": "1"}}`

var thisPlatform = runtime.GOOS + "-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)

// installPackage lays out stand-ins as npm does, or pnpm. They log "native" or "node", and their arguments.
func (b *box) installPackage(modules string, linked bool, platforms ...string) {
	home := modules
	if linked {
		home += "/.pnpm/fencepost@1/node_modules"
		require.NoError(b.t, os.MkdirAll(filepath.Dir(b.path(modules+"/"+npmPackage)), 0o755))
		testhelpers.Symlink(b.t, b.path(home+"/"+npmPackage), b.path(modules+"/"+npmPackage))
	}
	b.write(home+"/"+npmPackage+"/package.json", "{}")
	for _, name := range []string{program, serverProgram} {
		standIn := func(kind string) string {
			return "#!/bin/sh\necho " + kind + " " + name + " $* $(cat) $GIT_DIR >>\"$LOG\"\nexit ${STATUS:-0}\n"
		}
		b.write(modules+"/.bin/"+name, standIn("node"))
		for _, platform := range platforms {
			b.write(home+"/"+npmPackage+"-"+platform+"/bin/"+name, standIn("native"))
		}
	}
}

// firstHandler returns the handler that an agent's config has for an event.
func (b *box) firstHandler(config, event string) node {
	entry := parsed(b.read(config)).member("hooks").member(event).children()[0]
	return append(entry.member("hooks").children(), entry)[0]
}

// commands maps each shell command that the configs amount to, to the call that it should make.
func (b *box) commands() map[string]string {
	all := map[string]string{}
	for name, event := range map[string]string{"claude": "Stop", "codex": "Stop", "gemini": "AfterAgent", "copilot": "agentStop", "cursor": "stop"} {
		for _, a := range agents() {
			if a.name == name {
				all[b.firstHandler(a.hooks.names[0], event).command()] = "fencepost hook " + name + " " + event
			}
		}
	}
	var codex struct {
		Servers map[string]struct {
			Command string
			Args    []string
		} `toml:"mcp_servers"`
	}
	require.NoError(b.t, toml.Unmarshal([]byte(b.read(".codex/config.toml")), &codex))
	line := codex.Servers[serverName].Command
	for _, arg := range codex.Servers[serverName].Args {
		line += " " + shellWord(arg)
	}
	all[line] = serverProgram
	for config, key := range map[string]string{".mcp.json": "mcpServers", ".gemini/settings.json": "mcpServers", "opencode.json": "mcp"} {
		entry, line := parsed(b.read(config)).member(key).member(serverName), ""
		for _, word := range append(entry.member("command").children(), entry.member("args").children()...) {
			line += " " + shellWord(word.text())
		}
		all[entry.member("command").text()+line] = serverProgram
	}
	return all
}

func TestEveryCommandFindsWhatNpmInstalled(t *testing.T) {
	t.Parallel()
	const odd = `it's "$(web)" *`
	for name, c := range map[string]struct {
		manifest, modules string
		linked            bool
		platforms         []string
		reached           string
	}{
		"npm":           {".", "node_modules", false, []string{thisPlatform}, "native"},
		"pnpm, below":   {odd, odd + "/node_modules", true, []string{thisPlatform}, "native"},
		"workspace":     {"packages/a", "node_modules", false, []string{thisPlatform}, "native"},
		"two platforms": {".", "node_modules", false, []string{"aix-ppc64", thisPlatform}, "node"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newRepository(t)
			b.write(c.manifest+"/package.json", manifest)
			b.write(".gitignore", "node_modules\n")
			b.must("mv ../bin ../unused && mkdir -p src/deep && git worktree add -q ../second")
			b.apply(only(Names()...))
			for command, call := range b.commands() {
				if call != serverProgram {
					assert.Contains(t, []string{"", "{}\n"}, b.must("("+command+") </dev/null; true"), "not installed yet")
				}
			}
			b.installPackage(c.modules, c.linked, c.platforms...)
			assert.Empty(t, b.apply(only(Names()...)).Changes, "the commands depend only on what is committed")
			for _, dir := range []string{"src/deep", "../second"} {
				for command, call := range b.commands() {
					assert.Empty(t, b.must("cd "+dir+"; echo input | ("+command+")"))
					assert.Equal(t, c.reached+" "+call+" input\n", b.takeLog(), dir)
				}
				_, committed := b.sh("cd " + dir + "; STATUS=3 " + commit)
				assert.False(t, committed)
				assert.Contains(t, b.takeLog(), c.reached+" fencepost hook git pre-commit")
			}
		})
	}
}

func TestThePluginFindsWhatNpmInstalled(t *testing.T) {
	t.Parallel()
	b := newRepository(t)
	node := testhelpers.Need(t, "node")
	b.write("web/package.json", manifest)
	b.installPackage("web/node_modules", true, thisPlatform)
	b.must("git worktree add -q ../second")
	b.apply(only("opencode"))
	b.write("../run.mjs", b.read(".opencode/plugins/fencepost.js")+`
for (const directory of process.argv.slice(2)) await (await Fencepost({ directory })).event({ event: { type: "session.idle", properties: { sessionID: "s" } } });`)
	b.must(shellWord(node) + ` ../run.mjs "$PWD/.opencode" "$PWD/../second"`)
	assert.Equal(t, 2, strings.Count(b.takeLog(), "native fencepost hook opencode session.idle"))
}

func TestEntriesFollowTheProjectToNpmAndBack(t *testing.T) {
	t.Parallel()
	b := newRepository(t)
	b.write("../bin/"+serverProgram, "#!/bin/sh\necho started >>\"$LOG\"\n")
	empty := b.snapshot()
	b.apply(only(Names()...))
	plain := b.snapshot()
	b.write("package.json", manifest)
	b.apply(only(Names()...))
	for command, call := range b.commands() {
		assert.Contains(t, command, npmPackage)
		b.must("(" + command + ") </dev/null")
		assert.Equal(t, strings.NewReplacer(serverProgram, "started", "fencepost ", "").Replace(call), strings.TrimSpace(b.takeLog()), "the PATH still serves")
	}
	b.must("rm package.json")
	b.apply(only(Names()...))
	assert.Equal(t, plain, b.snapshot())
	b.write("package.json", manifest)
	b.apply(only(Names()...))
	b.must("rm package.json")
	b.apply(Options{Remove: true})
	assert.Equal(t, empty, b.snapshot())
}

func TestAHookOfTheUsersAfterAToolIsNoticed(t *testing.T) {
	b := newRepository(t)
	for _, name := range []string{"CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "COPILOT_HOME", "XDG_CONFIG_HOME"} {
		t.Setenv(name, "")
	}
	t.Setenv("HOME", b.home)
	b.write("package.json", manifest)
	b.write(".claude/settings.json", `{"hooks": {"PreToolUse": [{"hooks": [{"command": "lint"}]}], "PostToolUse": [{"hooks": []}]}}`)
	b.apply(only(Names()...))
	const grouped = `{"hooks": {"PostToolUse": [{"hooks": [{"command": "prettier"}]}]}}`
	for _, c := range [][3]string{
		{"claude", ".claude/settings.local.json", grouped},
		{"claude", "../home/.claude/settings.json", grouped},
		{"codex", "../home/.codex/config.toml", "[[hooks.PostToolUse]]\nmatcher = 'x'\n"},
		{"gemini", "../home/.gemini/settings.json", strings.Replace(grouped, "PostToolUse", "AfterTool", 1)},
		{"copilot", ".github/hooks/format.json", `{"hooks": {"postToolUse": [{"bash": "prettier"}]}}`},
		{"cursor", "../home/.cursor/hooks.json", `{"hooks": {"afterFileEdit": [{"command": "prettier"}]}}`},
		{"opencode", ".opencode/plugin/format.ts", `"tool.execute.after"`},
	} {
		assert.False(t, HasOtherHookAfterEdits(c[0], b.dir), c[1])
		b.write(c[1], c[2])
		assert.True(t, HasOtherHookAfterEdits(c[0], b.path("below")), c[1])
		require.NoError(t, os.Remove(b.path(c[1])))
	}
}

func TestPowerShellIsNotUpsetByACommandForSh(t *testing.T) {
	t.Parallel()
	b := withPrograms(t, "pwsh")
	status := func(prefix, command string) string {
		return b.must(prefix + " pwsh -NoProfile -NonInteractive -Command " + shellWord(command) + " </dev/null; echo $?")
	}
	for _, l := range []launcher{nil, {"it's/node_modules", "node_modules"}} {
		assert.Equal(t, "0\n", status("", claudeHandler(l, "hook claude PreToolUse").Command))
		assert.Equal(t, "1\n", status("CURSOR_VERSION=3", claudeHandler(l, "hook claude PreToolUse").Command))
		assert.Equal(t, "0\n", status("", geminiHandler(l, "hook gemini BeforeTool").Command))
	}
	command := copilotHandler(launcher{"it's [é]/node_modules", "node_modules"}, "hook copilot preToolUse").PowerShell
	b.must("git worktree add -q ../second && mv ../bin/fencepost ../fencepost.exe")
	assert.Equal(t, "0\n", status("", command))
	b.write("it's [é]/node_modules/"+npmPackage+"-win32-x64/bin/fencepost.exe", b.read("../fencepost.exe"))
	for _, dir := range []string{"it*", "../second"} {
		assert.Equal(t, "0\n", status("cd "+dir+"; STATUS=2", command))
		assert.Equal(t, "hook copilot preToolUse \n", b.takeLog())
	}
}
