//go:build unix

package hook_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACommandThatPlainlyChangesAnothersFileIsRefused(t *testing.T) {
	p := newProject(t)
	a, b := p.agent("claude"), p.agent("codex")
	require.Zero(t, a.edit("src/c.txt"))
	p.must("ln -s src/c.txt link")
	for _, command := range []string{"git mv src/c.txt d.txt", "rm -r src", "mv a.txt src/c.txt", "echo x > link"} {
		require.Contains(t, b.asks(command).deny, a.owner(), command)
		require.Zero(t, a.asks(command), command)
	}
	for _, command := range []string{"rm link", "mv a.txt src", "cp src/c.txt d.txt", "echo x > src/new.txt"} {
		require.Zero(t, b.asks(command), command)
	}
	b.flags = "--warn"
	b.requireLetThrough(b.asks("rm src/c.txt"), a.owner())
}

func TestAHoldersOwnCommandHidesNoChangeButItsOwn(t *testing.T) {
	p := newProject(t)
	a, b := p.agent("gemini"), p.agent("claude")
	for _, name := range []string{"a.txt", "b.txt", "src/c.txt"} {
		a.readState(name)
	}
	p.write("b.txt", "a person's\n")
	const command = "echo x | tee -a a.txt b.txt src/c.txt"
	require.Zero(t, a.asks(command))
	a.must(command)
	require.Zero(t, b.edit("src/c.txt"))
	b.tell(stop)
	require.Zero(t, a.hook(after, a.vocabulary().shell, object{"command": command}))
	require.Zero(t, a.replace("a.txt"))
	require.NotEmpty(t, a.replace("b.txt").deny, "a change before the command")
	require.NotEmpty(t, a.replace("src/c.txt").deny, "another's edit during it")
}

func TestACommandThatChangedAnothersFileIsReported(t *testing.T) {
	p := newProject(t)
	a, b := p.agent("claude"), p.agent("gemini")
	require.Zero(t, a.edit("a.txt"))
	p.must("fencepost claim --file src --ttl 1h --owner ana")
	require.Contains(t, b.command("echo x | tee -a a.*").note, a.owner())
	require.Contains(t, b.command("sort -o src/c.txt b.txt").note, `"ana"`)
	require.Zero(t, b.command("echo x >> b.txt"))

	require.Zero(t, b.asks("make"))
	require.Empty(t, a.edit("a.txt").deny)
	require.Zero(t, b.hook(after, "run_shell_command", object{"command": "make"}), "the holder's own edit did that")
	require.NotEmpty(t, a.replace("a.txt").deny, "the holder has not seen what the first command did")
}

func TestACommitOfAnothersFileIsRefused(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("gemini")
	require.Zero(t, a.edit("a.txt"))
	require.Zero(t, b.edit("b.txt"))
	for _, refused := range []outcome{p.sh("git commit -qam x"), b.sh("git commit -qam x"), p.sh("git mv a.txt d.txt && git commit -qm x; s=$?; git mv d.txt a.txt; exit $s")} {
		require.NotZero(t, refused.Status)
		require.Contains(t, refused.Stderr, a.owner())
	}
	require.Equal(t, "1", p.must("git rev-list --count HEAD"))
	b.must("git commit -qm mine b.txt")
	require.Contains(t, p.must("git add a.txt && fencepost hook git pre-commit --warn 2>&1"), a.owner())
	p.must("FENCEPOST_OVERRIDE=1 git commit -qam insisting")
	p.must("echo x >> src/c.txt && fencepost claim --shared --file src --ttl 1h && git commit -qam 'a reader has no work to lose'")
	p.must("fencepost run --file e.txt -- sh -c 'echo x > e.txt && git add e.txt && git commit -qm \"under its own lease\"'")
}

func TestGitsHooksWriteNothingAndFailOpen(t *testing.T) {
	p := newRepository(t)
	require.Empty(t, p.must("fencepost hook git reference-transaction prepared 2>&1"), "a hook that init has not taken out yet")
	p.must("echo x >> a.txt && git commit -qam x && echo y >> a.txt && git stash -q")
	require.NoDirExists(t, p.path(".git/fencepost"))
	require.NoError(t, os.WriteFile(p.path(".git/fencepost"), nil, 0o644))
	require.Contains(t, p.must("echo x >> a.txt && git commit -qam x 2>&1"), "claims were not checked")
}

func TestWhatACommandPlainlyWritesOrMovesIsAnEdit(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("codex")
	b.readState("b.txt")
	require.Zero(t, a.command("echo new > b.txt && mv a.txt moved.txt"))
	require.Contains(t, b.replace("moved.txt").deny, a.owner())
	require.Contains(t, b.replace("b.txt").deny, a.owner())
}

func TestTheShellDoesNotReplaceAnEditUnreadOrHideIt(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("codex")
	b.readState("a.txt")
	require.Zero(t, a.edit("a.txt"))
	require.Zero(t, a.edit("b.txt"))
	a.tell(stop)
	require.Contains(t, b.asks("echo mine > a.txt").deny, "that you have not read")
	require.Zero(t, b.command("echo more | tee -a a.txt b.txt"))
	require.Contains(t, b.asks("echo mine > a.txt").deny, "that you have not read")
	require.Zero(t, b.command("cat a.txt"))
	require.Zero(t, b.asks("echo mine > a.txt"))
	b.tell(end)
	require.Contains(t, p.agent("gemini").replace("b.txt").deny, a.owner())
}

func TestLogsAndScratchFilesBlockNobody(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("codex")
	p.write(".git/info/exclude", "log\n")
	require.Zero(t, a.command("echo start > log"))
	for _, command := range []string{"git stash", "git commit -am x", "git add -u", "git reset --hard"} {
		require.Zero(t, b.asks(command), command)
	}
	require.Zero(t, b.command("echo other > log"))
	require.Zero(t, a.command("echo again > log"))
}

func TestAnAgentIsNotRefusedForWhatItsOwnCommandsDid(t *testing.T) {
	p := newRepository(t)
	a := p.agent("claude")
	a.readState("a.txt")
	require.Zero(t, a.command("sort -o a.txt b.txt src/c.txt && cat a.txt"))
	require.Zero(t, a.replace("a.txt"))
	require.Zero(t, a.command("echo one > new.txt"))
	require.Zero(t, a.command("sort -o new.txt b.txt"))
	require.Zero(t, a.replace("new.txt"))
}

func TestAWorktreeWithAnothersFileIsNotRemovedByItsNameOrCleanedAway(t *testing.T) {
	p := newRepository(t)
	p.must("git worktree add -q .trees/x")
	a, b := p.agent("claude"), p.agent("codex")
	require.Zero(t, a.edit(".trees/x/a.txt"))
	require.Contains(t, b.asks("git worktree remove --force x").deny, a.owner())
	require.Contains(t, b.asks("git clean -ffdx").deny, a.owner())
	require.Zero(t, b.asks("git clean -fdx; git worktree remove y"))
}
