package setup

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fencepost/fencepost/testhelpers"
)

// withPrograms returns a repository in which real programs are on the PATH.
func withPrograms(t *testing.T, names ...string) *box {
	b := newRepository(t)
	for _, name := range names {
		testhelpers.Symlink(t, testhelpers.Need(t, name), b.path(filepath.Join("../bin", name)))
	}
	return b
}

func TestUnderHuskyEachWorktreeIsGuardedOrReported(t *testing.T) {
	t.Parallel()
	b := withPrograms(t, "husky", "node")
	b.write(".husky/pre-commit", mine)
	b.must("husky && git add -A && git commit -qm husky")
	b.apply(only("gemini"))
	b.must("git add -A && git commit -qm init && git worktree add -q ../second && git -C ../second worktree add -q ../third")
	assert.True(t, b.guards("../second"))
	assert.True(t, b.guards("../third"))
	assert.Empty(t, b.must("git -C ../second status --porcelain"))
	assert.Equal(t, Refuses, b.gitState())

	b.must("husky && cd ../second && husky")
	assert.True(t, b.guards("."))
	assert.True(t, b.guards("../second"))
	assert.Equal(t, Refuses, b.gitState())

	b.must("git worktree add -q ../fourth")
	assert.False(t, b.guards("../fourth"))
	assert.Equal(t, Incomplete, b.gitState())
	b.apply(only("gemini"))
	assert.True(t, b.guards("../fourth"))

	b.apply(Options{Remove: true})
	assert.Equal(t, mine, b.read(".husky/pre-commit"))
	assert.Empty(t, b.must("grep -rl fencepost .husky ../*/.husky; true"))
	assert.NoDirExists(t, b.path("../third/.husky/_"))
}

func TestTheGuardOutlastsLefthooksInstall(t *testing.T) {
	t.Parallel()
	const config = "pre-commit:\n  commands:\n    mine:\n      run: echo mine >>\"$LOG\""
	for _, first := range []string{"lefthook install", "true"} {
		b := withPrograms(t, "lefthook", "node")
		b.write("lefthook.yml", config)
		b.must("git add -A && git commit -qm lefthook && " + first)
		b.apply(only("gemini"))
		b.must("lefthook install && git add -A && git commit -qm init")
		assert.Equal(t, "hook git pre-commit \nmine\n", b.takeLog())
		b.must("git worktree add -q ../second && cd ../second && lefthook install")
		assert.True(t, b.guards("."))
		assert.True(t, b.guards("../second"))
		assert.Equal(t, Refuses, b.gitState())
		b.apply(Options{Remove: true})
		assert.Equal(t, config, b.read("lefthook.yml"))
		assert.Empty(t, b.must("grep -l 'fencepost hook' .git/hooks/*; true"))
	}
}

func TestTheGuardOutlastsPreCommitsInstall(t *testing.T) {
	t.Parallel()
	b := withPrograms(t, "pre-commit")
	b.write(".pre-commit-config.yaml", "repos: []\n")
	b.apply(only("gemini"))
	b.must(`git add -A && pre-commit install && pre-commit install`)
	assert.True(t, b.guards("."))
	assert.Equal(t, Refuses, b.gitState())
}

func TestAManagerThatWillDropTheGuardIsNamed(t *testing.T) {
	t.Parallel()
	for manager, script := range map[string]string{"simple-git-hooks": `: "$SKIP_SIMPLE_GIT_HOOKS"`, "lefthook": ": call_lefthook"} {
		b := newRepository(t)
		b.write("lefthook.yml", "rc: ~/.lefthookrc\n")
		b.write(".git/hooks/pre-commit", shebang+script+"\n")
		assert.True(t, strings.HasPrefix(b.apply(only("gemini")).Steps[0].Text, manager+" drops the check"))
		assert.Equal(t, "rc: ~/.lefthookrc\n", b.read("lefthook.yml"))
		assert.True(t, b.guards("."))
		b.write(".git/hooks/pre-commit", shebang+script+"\n")
		assert.Equal(t, Incomplete, b.gitState())
		b.write("lefthook.yml", "rc: ~/.lefthookrc\npre-commit:\n  jobs:\n    - run: fencepost hook git pre-commit\n")
		assert.Equal(t, manager == "lefthook", b.gitState() == Refuses)
	}
}
