package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/agents/doctor"
	"github.com/fencepost/fencepost/internal/agents/setup"
	"github.com/fencepost/fencepost/testhelpers"
)

// newAgentsBox is a repository on a machine that has Fencepost, git and no agent.
func newAgentsBox(t *testing.T) *box {
	b := newBox(t)
	bin := testhelpers.TempDir(t)
	for name, target := range map[string]string{"fencepost": b.bin, "fencepost-server": b.bin, "git": testhelpers.Need(t, "git"), "cat": testhelpers.Need(t, "cat")} {
		testhelpers.Symlink(t, target, filepath.Join(bin, name))
	}
	b = b.with("PATH="+bin, "HOME="+testhelpers.TempDir(t), "FENCEPOST_STORE=", "GIT_CONFIG_NOSYSTEM=1", "XDG_CONFIG_HOME=",
		"GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@example.com")
	b.script("git init -q").ok()
	return b
}

// problems returns doctor's findings, one to a line.
func (b *box) problems(status int) string {
	b.t.Helper()
	var lines []string
	for _, p := range decode[doctor.Report](b.run("doctor --json").exits(status)).Problems {
		assert.NotEmpty(b.t, p.Remedy)
		if p.Subject != "platform" {
			lines = append(lines, string(p.Severity)+" "+p.Subject+": "+p.Message)
		}
	}
	return strings.Join(lines, "\n")
}

func TestInitSaysWhatItChangedAndWhatItCouldNot(t *testing.T) {
	b := newAgentsBox(t)
	b.run("init").refused(1, "found no coding agent", "--agent")
	b.run("init --agent=").refused(1, "--agent is empty")
	b.run("init --agent clod").refused(1, `unknown agent "clod"`)
	b.run("init --agent claude --store x").refused(1, "FENCEPOST_STORE")
	b.run("init --warn --remove").refused(1, "not both")
	assert.Contains(t, b.run("init --agent claude --dry-run").ok(), "claude: would have created .claude/settings.json")
	assert.NoDirExists(t, b.path(".git/fencepost"))

	b.write(".mcp.json", "{oops")
	r := b.run("init --agent claude").exits(1, "left .mcp.json alone: it is not valid JSON: line 1")
	assert.Contains(t, r.stdout, "git: created .git/hooks/pre-commit")
	assert.Contains(t, r.stdout, "approve the MCP server")
	assert.DirExists(t, b.path(".git/fencepost"))
	assert.Len(t, decode[setup.Report](b.run("init --json").exits(1)).Skipped, 1)
}

func TestDoctorFollowsAnAgentsSetUp(t *testing.T) {
	b := newAgentsBox(t)
	assert.Empty(t, b.problems(0))
	assert.NoDirExists(t, b.path(".git/fencepost"))
	b.write("CLAUDE.md", "")
	assert.Equal(t, "warning claude: it is not set up, so it ignores claims", b.problems(0))
	assert.Contains(t, b.with("HOME="+b.dir).problems(0), "warning project: this project's top is the home directory")
	b.run("init").ok()
	assert.Equal(t, "warning claude: its hook has never run with this store", b.problems(0))

	require.NoError(t, os.Remove(b.path(".git/hooks/pre-commit")))
	b.write(".claude/settings.local.json", `{"disableAllHooks": true}`)
	b.write(".mcp.json", "[]")
	problems := b.with("PATH=" + filepath.Dir(testhelpers.Need(t, "git"))).problems(1)
	assert.Contains(t, problems, "error git: "+b.path(".git/hooks/pre-commit")+" is missing")
	assert.Contains(t, problems, "error claude: its hooks are turned off in "+b.path(".claude/settings.local.json"))
	assert.Contains(t, problems, "error claude: "+b.path(".mcp.json")+" cannot be set up: it is not a JSON object")
	assert.Contains(t, problems, "error project: the agents will not find fencepost")
}

func TestDoctorReportsTheStoreAndLeavesItAsItWas(t *testing.T) {
	b := newAgentsBox(t)
	b.run("claim --lock a").ok()
	entries := func() (names []string) {
		found, err := os.ReadDir(b.path(".git/fencepost"))
		require.NoError(t, err)
		for _, entry := range found {
			names = append(names, entry.Name())
		}
		return names
	}
	before := entries()
	report := decode[doctor.Report](b.run("doctor --json").exits(0))
	assert.Equal(t, doctor.Store{Path: b.path(".git/fencepost"), Rule: "git", Exists: true, Leases: 1}, report.Store)
	assert.True(t, slices.ContainsFunc(report.Platform.Guarantees, func(g doctor.Guarantee) bool { return g.Name == "leases" && g.Holds }))
	assert.Equal(t, before, entries())

	b.write("file", "")
	assert.Contains(t, b.with("FENCEPOST_STORE="+b.path("file")).problems(1), "error store: ")
	assert.Contains(t, b.with("FENCEPOST_STORE=/proc/store").problems(1), "error store: nothing can be claimed there")
}

func TestInitFromNpmNeedsNothingOnThePath(t *testing.T) {
	const home = "it's web/node_modules/"
	const binary = home + "@fencepost/fencepost-linux-x64/bin/fencepost"
	b := newAgentsBox(t)
	bare := testhelpers.TempDir(t)
	testhelpers.Symlink(t, testhelpers.Need(t, "git"), filepath.Join(bare, "git"))
	program, err := os.ReadFile(b.bin)
	require.NoError(t, err)
	for _, dir := range []string{filepath.Dir(binary), home + "@fencepost/fencepost", home + ".bin"} {
		require.NoError(t, os.MkdirAll(b.path(dir), 0o755))
	}
	require.NoError(t, testhelpers.WriteProgram(b.path(binary), program, 0o755))
	b.write(home+"@fencepost/fencepost/package.json", "{}")
	for _, name := range []string{"fencepost", "fencepost-server"} {
		testhelpers.Symlink(t, b.path(binary), b.path(home+".bin/"+name))
	}
	npx, agent := b.with("PATH="+b.path(home+".bin")+":"+bare), b.with("PATH="+bare)

	npx.script("fencepost init --agent claude").refused(1, "has not installed Fencepost", "npm install -D")
	assert.NoDirExists(t, b.path(".claude"))
	b.write("it's web/package.json", `{"devDependencies": {"@fencepost/fencepost": "1"}}`)
	assert.NotContains(t, npx.script("fencepost init --agent claude").ok(), "PATH")
	assert.Equal(t, "warning claude: its hook has never run with this store", agent.problems(0))

	var settings struct {
		Hooks map[string][]struct{ Hooks []struct{ Command string } }
	}
	require.NoError(t, json.Unmarshal([]byte(b.read(".claude/settings.json")), &settings))
	b.write("a", "")
	b.run("claim --file a").ok()
	b.write("payload", `{"session_id": "s", "cwd": "`+b.dir+`", "tool_name": "Bash", "tool_input": {"command": "rm a"}}`)
	assert.Contains(t, agent.script("cd .claude; exec <../payload; "+settings.Hooks["PreToolUse"][0].Hooks[0].Command).ok(), `"deny"`)
	agent.script("git add a && git commit -m a").exits(1, "fencepost: refused")

	elsewhere := filepath.Join(testhelpers.TempDir(t), "node_modules")
	require.NoError(t, os.RemoveAll(b.path(home)))
	assert.Contains(t, agent.script("exec <payload; "+settings.Hooks["PreToolUse"][0].Hooks[0].Command).ok(), `"deny"`, "the hooks outlast node_modules")
	require.NoError(t, os.MkdirAll(elsewhere+"/.bin", 0o755))
	testhelpers.Symlink(t, b.bin, elsewhere+"/.bin/fencepost")
	assert.Contains(t, b.with("PATH="+elsewhere+"/.bin:"+bare).problems(1), "the agents will not find fencepost and")
}
