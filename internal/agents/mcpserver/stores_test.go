package mcpserver

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/testhelpers"
)

// storeOf returns the store in which a project grants claims.
func storeOf(t *testing.T, p *project) *service.Store {
	stores, err := p.stores()
	require.NoError(t, err)
	return stores.Stores[0]
}

func TestATildeIsTheHomeDirectoryInFlagsAndInPaths(t *testing.T) {
	root := newProject(t)
	home := filepath.Dir(root)
	start := func(args ...string) *agent {
		cmd := builtServer(t, args...)
		cmd.Dir, cmd.Env = testhelpers.TempDir(t), append(cmd.Env, "HOME="+home, "USERPROFILE="+home)
		return connect(t, cmd)
	}
	alice, bob := start("--root", root, "--store", "~/locks"), start("--root", root, "--store", "~/locks")
	token := alice.claim(file("a"))
	assert.Contains(t, bob.refused("claim", obj{"resource": file("a")}), "held by")
	assert.DirExists(t, filepath.Join(home, "locks"))

	carol := start("--root", "~/project", "--store", filepath.Join(home, "locks"))
	assert.Contains(t, carol.refused("claim", obj{"resource": file("~/project/a")}), "held by")
	assert.Contains(t, carol.refused("claim", obj{"resource": file("~/a")}), "outside the project root")
	assert.Contains(t, alice.refused("write", obj{"token": token, "path": "~/a", "content": ""}), "outside the project root")
	alice.must("write", obj{"token": token, "resource": file("~/project/a"), "path": "~/project/a", "content": "at home"})
	assert.Equal(t, "at home", contentOf(t, filepath.Join(root, "a")))
}

func TestClaimsLastThroughGitInit(t *testing.T) {
	root := testhelpers.TempDir(t)
	require.NoError(t, os.Mkdir(filepath.Join(root, ".fencepost"), 0o700))
	alice, bob := startBuilt(t, root, "2025-11-25"), startAgent(t, root, "bob")
	token := alice.claim(file("a"))
	waiting := bob.begin("claim", obj{"resource": file("a"), "waitMs": longWait})
	alice.untilWaiters("bob")

	out, err := command(testhelpers.Need(t, "git"), "init", "-q", root).CombinedOutput()
	require.NoError(t, err, "%s", out)
	_, status := cli(t, root, "claim", "--file", "a")
	require.Equal(t, 3, status)
	alice.claim(file("b"))
	assert.True(t, alice.authorized(token))
	alice.must("release", obj{"token": token})
	assert.False(t, bob.answer(waiting).isError)
}

func TestASecondStoreGrantsNothingUntilTheFirstIsEmpty(t *testing.T) {
	top := testhelpers.TempDir(t)
	root := filepath.Join(top, "sub")
	require.NoError(t, os.Mkdir(filepath.Join(top, ".fencepost"), 0o700))
	require.NoError(t, os.Mkdir(root, 0o755))
	alice, bob := startBuilt(t, root, "2025-11-25"), startAgent(t, root, "bob")
	token := alice.claim(file("a"))
	waiting := bob.begin("claim", obj{"resource": file("a"), "waitMs": longWait})
	alice.untilWaiters("bob")

	require.NoError(t, os.Mkdir(filepath.Join(root, ".fencepost"), 0o700))
	assert.Contains(t, startBuilt(t, root, "2025-11-25").refused("claim", obj{"resource": file("a")}), "two stores")
	alice.must("write", obj{"token": token, "path": "a", "content": "still mine"})
	assert.Len(t, bob.status(), 1)

	assert.NotEmpty(t, alice.released(obj{"token": token}))
	assert.Equal(t, answer{errMoved.Error(), true}, bob.answer(waiting))
	out, _ := cli(t, root, "check", "--store", ".fencepost", fmt.Sprint(bob.claim(file("a"))))
	assert.Equal(t, "current", out)
}
