//go:build unix

package hook_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// checkRefusals asks about each command, and expects only the first list to be refused.
func (a agent) checkRefusals(holder agent, refused, allowed []string) {
	a.Helper()
	for _, command := range refused {
		deny := a.asks(command).deny
		assert.Contains(a, deny, holder.owner(), command)
		assert.Contains(a, deny, "FENCEPOST_OVERRIDE=1", command)
	}
	for _, command := range allowed {
		assert.Zero(a, a.asks(command), command)
	}
}

func TestGitIsRefusedOnlyIfItWouldTouchAChangedFileThatAnotherHolds(t *testing.T) {
	p := newRepository(t)
	p.must("git branch same && git config alias.undo 'reset --hard' && git config alias.wipe '!git checkout .'")
	a, b := p.agent("claude"), p.agent("codex")
	require.Zero(t, a.edit("src/c.txt"))
	require.Zero(t, a.asks("git stash"), "the work is its own")
	b.checkRefusals(a, []string{
		`make && git stash`, `git stash -u -m list`, `git stash save "my work"`, `git stash push -m why a.txt src`, `git reset -q --hard HEAD`,
		`git checkout src`, `git checkout -f same`, `git checkout same -- src`, `git checkout .`, `git switch --discard-changes same`,
		`git restore -SW --source same .`, `git restore '*.txt'`, `git rebase same`, `git pull --rebase --autostash`, `git merge --abort`, `git rm -rf src`,
		`cd src; git add .`, `git add -u src`, `git add :/`, `git commit -qam "a message"`, `git commit -n src/c.txt`, `git undo`, `cd src && git wipe`,
		`git -c a=b -C src --no-pager stash`, `(cd /); /usr/bin/git "sta"sh`, `A=1 timeout 5 env B=2 git stash`, `bash -lc 'cd src; eval git stash'`,
		`fencepost run --lock x -- git stash`, `if true; then x=$(git stash); fi`, `for f in ${(f)list}; do git stash; done`, `FENCEPOST_OVERRIDE=0 git stash`,
	}, []string{
		`git add a.txt`, `git restore a.txt`, `git stash -- a.txt`, `git stash --staged`, `cd .. && git reset --hard`, `git clean -fdx`, `git switch same`,
		`git checkout same`, `git checkout -b new same`, `git commit -m -a a.txt`, `git commit -madd`, `git commit -m "git stash; git add -A"`,
		`git add . ':!src'`, `git worktree add wt same && cd wt && git stash`, `cd $(mktemp -d) && git add -A`, `git add "$file"`, `ls | xargs git add`,
		`FENCEPOST_OVERRIDE=1 git stash`, `export FENCEPOST_OVERRIDE=1; rm src/c.txt`, `env FENCEPOST_OVERRIDE=1 git commit -am x`,
	})

	a.must("git add src")
	b.checkRefusals(a, []string{`git commit -n -m x`, `git commit --amend --no-verify`, `git -c core.hooksPath=/dev/null commit`},
		[]string{`git commit -m x a.txt`, `git reset -q && git commit -m x`, `git restore .`})
	a.tell(stop)
	b.checkRefusals(a, nil, []string{`git commit -am x`, `git reset --hard`})
}

func TestAnothersNewFileIsInTheWayOnlyOfWhatReachesUntrackedFiles(t *testing.T) {
	p := newRepository(t)
	p.must("git branch same && git switch -qc has && mkdir new && echo x > new/d.txt && git add . && git commit -qm x && git switch -q -")
	a, b := p.agent("claude"), p.agent("codex")
	p.must("mkdir new")
	require.Zero(t, a.edit("new/d.txt"))
	b.checkRefusals(a,
		[]string{`git clean -fd`, `git stash -u`, `git stash --all`, `git add -A`, `git reset --hard has`, `git checkout has`, `git switch -`, `git rebase has`},
		[]string{`git commit -am x`, `git stash`, `git rebase same`, `git switch same`, `git reset --hard`, `git checkout .`, `git add -u`, `git clean -f`, `git clean -fdX`, `git clean -fd -e new`})
}

// silence makes it two minutes since the agents' last hooks.
func (p *project) silence() { p.backdate("holder", 2*time.Minute) }

func (p *project) backdate(pattern string, age time.Duration) {
	files, err := filepath.Glob(p.path(".git/fencepost/agents/holders/*/" + pattern))
	require.NoError(p, err)
	for _, file := range files {
		require.NoError(p, os.Chtimes(file, time.Time{}, time.Now().Add(-age)))
	}
}

func TestARivalGetsTheFileOfASilentHolderUnlessACallIsUnderWay(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("codex")
	p.write("d.txt", "first\n")
	for _, name := range []string{"a.txt", "b.txt", "src/c.txt", "d.txt"} {
		require.Zero(t, a.edit(name))
	}
	require.Zero(t, a.asks("make"))
	p.backdate("calls/*", 3*time.Minute)
	p.silence()
	require.NotEmpty(t, b.edit("a.txt").deny, "its command still runs")
	require.Zero(t, a.hook(after, "Bash", object{"command": "make"}))
	require.NotEmpty(t, b.edit("a.txt").deny, "it has just been heard")

	tool, args := a.editCall("d.txt", false)
	require.Zero(t, a.hook(before, tool, args))
	p.silence()
	require.NotEmpty(t, b.edit("a.txt").deny, "its edit waits for approval")
	a.readState("d.txt")
	p.backdate("calls/*", 3*time.Minute)
	p.silence()
	require.Contains(t, p.must("fencepost status"), "s, silent")
	b.readState("a.txt")
	require.Empty(t, b.edit("a.txt").deny)
	require.Zero(t, b.asks("echo x >> b.txt"))
	p.must("fencepost run --file src -- true")
	require.Equal(t, []string{"d.txt", "a.txt"}, p.held())
	told := a.asks("true").note
	for _, name := range []string{"a.txt", "b.txt", "c.txt"} {
		require.Contains(t, told, name+`" ended after a minute`)
	}
	require.Zero(t, a.asks("true"))
}

func TestARefusedAgentIsSentBackOnceIfItsFileIsFree(t *testing.T) {
	forEachAgent(t, func(p *project, a agent) {
		holder := p.agent("claude").conversation("holder")
		require.Zero(p, holder.edit("a.txt"))
		require.NotEmpty(p, a.edit("a.txt").deny)
		require.Regexp(p, `^AGENT +EDITING +FOR +WAITING\nclaude \(pid \d+\) +a.txt +\d+s +`+a.name+` \(pid \d+\)$`, p.must("fencepost status"))
		a.tell(stop)

		require.NotEmpty(p, a.asks("rm a.txt").deny)
		a.flags = ""
		a.process.Send(encode(a.order(stop, "", nil)))
		holder.tell(stop)
		if told := a.answerOf(a.await()); a.name == "opencode" {
			require.Zero(p, told, "it cannot be sent back")
		} else {
			require.Contains(p, told.goOn, `"a.txt" is free now`)
		}
		a.tell(stop)

		if a.name == "claude" {
			a.flags = "--wait 0s"
			require.Zero(p, holder.edit("a.txt"))
			require.NotEmpty(p, a.asks("rm a.txt").deny)
			holder.tell(stop)
			a.tell(stop, object{"stop_hook_active": true})
		}
	})
}

func TestAnEditThatWaitsForeverDoesNotLandBeforeTheFileIsFree(t *testing.T) {
	p := newProject(t)
	a, b := p.agent("claude"), p.agent("gemini")
	require.Zero(t, a.edit("a.txt"))
	b.flags = "--wait forever"
	tool, args := b.editCall("a.txt", false)
	b.process.Send(encode(b.order(before, tool, args)))
	testhelpers.Until(t, "the edit waits", func() bool { return strings.Contains(p.must("fencepost status"), b.owner()) })
	a.tell(stop)
	require.Zero(t, b.answerOf(b.await()))
	require.Equal(t, b.holder(), p.leases()[0].Holder)
}

func TestAFormatterAfterAnAgentsEditIsThatAgentsOwnChange(t *testing.T) {
	p := newProject(t)
	a := p.agent("claude", "HOME="+p.dir)
	rewrite := func(content string) answer {
		require.Zero(t, a.edit("a.txt"))
		p.write("a.txt", content+p.read("a.txt"))
		return a.replace("a.txt")
	}
	require.Zero(t, rewrite("\t;\n"))
	require.Contains(t, rewrite("import x\n").deny, "has changed", "with no such hook, it is a person's")
	a.readState("a.txt")
	p.write(".claude/settings.json", `{"hooks":{"PostToolUse":[{"matcher":"Edit","hooks":[{"type":"command","command":"goimports -w ."}]}]}}`)
	told := rewrite("import x\n")
	require.Empty(t, told.deny)
	require.Contains(t, told.warning, "fencepost restore", "it may have been a person's all the same")
	p.write("a.txt", "something else\n")
	require.Contains(t, a.replace("a.txt").deny, "has changed")
}
