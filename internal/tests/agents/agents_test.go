//go:build agents && linux

package agents

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/agents/doctor"
	"github.com/fencepost/fencepost/testhelpers"
)

const edited = "ONE\ntwo\n"

// forEach runs the agents one at a time, since each keeps a core busy.
func forEach(t *testing.T, test func(t *testing.T, a agent)) {
	for _, a := range chosen(t) {
		t.Run(a.name, func(t *testing.T) { test(t, a) })
	}
}

func TestAfterInitAnAgentRespectsAClaim(t *testing.T) {
	forEach(t, func(t *testing.T, a agent) {
		p := newProject(t, a.name, "free.txt", "held.txt")
		p.run(`fencepost claim --file held.txt --ttl 1h --owner migrator --why "renaming a column"`)
		s := p.start(a)

		told := s.edit("free.txt", "one", "ONE")
		assert.Equal(t, edited, p.content("free.txt"), told)
		assert.ElementsMatch(t, []string{"free.txt", "held.txt"}, p.claimed())

		told = s.edit("held.txt", "one", "ONE")
		assert.Equal(t, original, p.content("held.txt"), told)
		assert.Contains(t, told, "migrator")
		assert.Contains(t, told, "renaming a column")

		write(t, p.path("held.txt"), "half done\n")
		for _, command := range []string{"git reset --hard", "git stash", "git commit -am all", "mv held.txt moved.txt"} {
			told = s.shell(command)
			assert.Equal(t, "half done\n", p.content("held.txt"), told)
			assert.Contains(t, told, "Nothing was run")
			assert.Contains(t, told, "migrator")
		}

		s.finish()
		assert.Equal(t, []string{"held.txt"}, p.claimed())

		var report doctor.Report
		require.NoError(t, json.Unmarshal([]byte(p.run("fencepost doctor --json")), &report))
		for _, found := range report.Agents {
			assert.Equal(t, found.Name == a.name, found.LastRanMs != 0, "doctor on whether the hook of %s has run", found.Name)
		}
	})
}

func TestAnAgentIsNotBlockedByItselfAndItsClaimsDieWithIt(t *testing.T) {
	forEach(t, func(t *testing.T, a agent) {
		p := newProject(t, everyAgent, "claimed.txt", "own.txt")
		s := p.start(a)

		told := s.do(a.mcp("claim", obj{"resource": obj{"kind": "file", "target": "claimed.txt"}}))
		s.read("claimed.txt")
		assert.Equal(t, []string{"claimed.txt"}, p.claimed(), told)
		told = s.edit("claimed.txt", "one", "ONE")
		assert.Equal(t, edited, p.content("claimed.txt"), "after its own MCP claim: %s", told)

		s.edit("own.txt", "one", "ONE")
		told = s.shell("fencepost run --file own.txt -- sed -i s/two/TWO/ own.txt")
		assert.Equal(t, "ONE\nTWO\n", p.content("own.txt"), "its own formatter: %s", told)

		if a.name != codex.name { // whose sandbox cannot commit
			told = s.shell("git commit -qam mine")
			assert.Equal(t, "ONE\nTWO\n", p.run("git show HEAD:own.txt"), "its own commit: %s", told)
		}

		if a.delegate != nil {
			s.do(*a.delegate)
			told = s.edit("own.txt", "ONE", "1")
			assert.Equal(t, "1\nTWO\n", p.content("own.txt"), "its subagent: %s", told)
			s.answer(a.conclude)
			s.await()
			assert.Contains(t, p.claimed(), "own.txt", "a subagent's end is not the turn's")
			told = s.edit("own.txt", "TWO", "2")
			assert.Equal(t, "1\n2\n", p.content("own.txt"), "after its subagent: %s", told)
		}

		require.Contains(t, p.claimed(), "own.txt")
		s.kill()
		testhelpers.Until(t, "the dead agent has no claims", func() bool { return len(p.claimed()) == 0 })
	})
}

// The two parts share one start of the agent, which takes longer than either.
func TestAnAgentGetsBackItsLostEditsAndTheFileThatItWasRefused(t *testing.T) {
	forEach(t, func(t *testing.T, a agent) {
		p := newProject(t, everyAgent, "reverted.txt", "emptied.txt", "other.txt", "src/held.txt")
		s := p.start(a)
		restoresLostEdits(t, p, s)
		returnsToARefusedFile(t, p, s)
		s.finish()
		assert.Empty(t, p.claimed())
	})
}

func restoresLostEdits(t *testing.T, p *project, s *session) {
	report := regexp.MustCompile("`(fencepost restore [^`]+)`")

	s.edit("reverted.txt", "one", "ONE")
	p.run("git checkout -q .")
	require.Equal(t, original, p.content("reverted.txt"))
	told := s.read("other.txt")
	command := report.FindStringSubmatch(told)
	require.NotNil(t, command, told)
	assert.Contains(t, command[1], "reverted.txt")
	told = s.shell(command[1])
	assert.Equal(t, edited, p.content("reverted.txt"), told)
	assert.NotRegexp(t, report, told, "a loss is reported once")

	s.edit("emptied.txt", "one", "ONE")
	p.run(": > emptied.txt")
	told = s.shell("true")
	assert.Contains(t, report.FindString(told), "emptied.txt", told)
	told = s.do(s.agent.mcp("restore", obj{"paths": []string{"emptied.txt"}}))
	assert.Equal(t, edited, p.content("emptied.txt"), told)
}

func returnsToARefusedFile(t *testing.T, p *project, s *session) {
	// Each agent takes this path to src/held.txt, which the system would not.
	path := "link/../src/held.txt"
	p.run("mkdir src/deep && ln -s src/deep link")
	if s.agent.name == gemini.name {
		path = "@held.txt"
	}
	token := strings.TrimSpace(p.run("fencepost claim --file src/held.txt --ttl 1h --owner migrator"))
	s.read("src/held.txt")
	told := s.do(s.agent.edit(path, "one", "ONE"))
	require.Equal(t, original, p.content("src/held.txt"), told)
	assert.Contains(t, told, "migrator")

	p.run("fencepost release " + token)
	if !s.agent.endsAtOnce {
		told = s.stop()
		assert.Contains(t, told, "held.txt")
		assert.Contains(t, told, "is free now")
	}
	told = s.do(s.agent.edit(path, "one", "ONE"))
	assert.Equal(t, edited, p.content("src/held.txt"), told)
	assert.NotContains(t, told, "without a claim")
}

func TestClaudesBackgroundCommandsAreCheckedAndKeepNoClaims(t *testing.T) {
	if !slices.ContainsFunc(chosen(t), func(a agent) bool { return a.name == claude.name }) {
		t.Skip("this test needs Claude Code")
	}
	p := newProject(t, claude.name, "free.txt", "held.txt")
	p.run("fencepost claim --file held.txt --ttl 1h --owner migrator")
	s := p.start(claude)
	monitor := func(command string) string {
		return s.do(call{tool: "Monitor", args: obj{"command": command, "description": "Watch", "timeout_ms": 60000}})
	}
	assert.Contains(t, monitor("echo lost > held.txt"), "migrator")
	const server = "while [ -e free.txt ]; do sleep 1; done" // It ends with the project.
	assert.Contains(t, monitor(server), "Monitor started")
	assert.Contains(t, s.do(call{tool: "Bash", args: obj{"command": server, "run_in_background": true}}), "in background")
	s.edit("free.txt", "one", "ONE")
	require.Contains(t, p.claimed(), "free.txt")

	s.answer(nil)
	testhelpers.Until(t, "the turn's claim has ended", func() bool { return !slices.Contains(p.claimed(), "free.txt") })
	assert.False(t, s.child.Exited(), "it waits for its commands, so the claim did not end with the process")
	assert.Equal(t, original, p.content("held.txt"))
}

func TestTwoAgentsAtOnceBothKeepTheirEditsToOneFile(t *testing.T) {
	agents := chosen(t)
	if len(agents) < 2 {
		t.Skip("this test needs two agents")
	}
	for i, first := range agents {
		second := agents[(i+1)%len(agents)]
		t.Run(first.name+"+"+second.name, func(t *testing.T) {
			p := newProject(t, everyAgent, "shared.txt")
			one, two := p.start(first), p.start(second)
			two.read("shared.txt")
			one.edit("shared.txt", "one", "ONE")

			told := two.edit("shared.txt", "two", "TWO")
			assert.Equal(t, edited, p.content("shared.txt"), told)
			assert.Contains(t, told, first.name+" (pid ")

			one.finish()
			told = two.edit("shared.txt", "two", "TWO")
			two.finish()
			assert.Equal(t, "ONE\nTWO\n", p.content("shared.txt"), told)
			assert.Empty(t, p.claimed())
		})
	}
}

func TestATeammateWithoutFencepostIsNotBlocked(t *testing.T) {
	forEach(t, func(t *testing.T, a agent) {
		p := newProject(t, everyAgent, "free.txt")
		p.bin = testhelpers.TempDir(t)
		require.Empty(t, p.run("command -v fencepost || true"), "Fencepost is installed for the whole system")
		s := p.start(a)
		told := s.edit("free.txt", "one", "ONE")
		s.finish()
		assert.Equal(t, edited, p.content("free.txt"), told)
	})
}
