package storedir

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// scratch returns a directory that holds the given ones, and a way to name things in it.
func scratch(t *testing.T, dirs ...string) func(string) string {
	t.Setenv(Variable, "")
	top := testhelpers.TempDir(t)
	at := func(name string) string { return filepath.Join(top, filepath.FromSlash(name)) }
	for _, dir := range dirs {
		require.NoError(t, os.MkdirAll(at(dir), 0o755))
	}
	return at
}

func requireStore(t *testing.T, want, workdir string) {
	t.Helper()
	got, err := locate(workdir)
	require.NoError(t, err)
	require.Equal(t, want, got.Dir, "from %s", workdir)
}

func git(t *testing.T, dir string, args ...string) string {
	t.Helper()
	testhelpers.SkipOnWindows(t, "Wine has no git")
	cmd := exec.Command(testhelpers.Need(t, "git"), append([]string{"-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "protocol.file.allow=always"}, args...)...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func initRepository(t *testing.T, dir string) {
	git(t, dir, "init")
	git(t, dir, "commit", "--allow-empty", "-m", "start")
}

func TestOutsideGitTheNearestStoreIsUsed(t *testing.T) {
	at := scratch(t, "a/.fencepost", "a/b/c", "other")
	requireStore(t, at("a/.fencepost"), at("a/b/c"))
	requireStore(t, at("other/.fencepost"), at("other"))
	require.NoDirExists(t, at("other/.fencepost"))
	t.Chdir(at("a/b"))
	requireStore(t, at("a/.fencepost"), "")
	testhelpers.Symlink(t, at("a/b"), at("other/link"))
	requireStore(t, at("a/.fencepost"), at("other/link"))
}

func TestTheEnvironmentComesFirst(t *testing.T) {
	at := scratch(t, "repo/.git")
	t.Chdir(at("."))
	t.Setenv(Variable, "mine")
	requireStore(t, at("mine"), at("repo"))
}

func TestEveryPartOfAGitProjectSharesOneStore(t *testing.T) {
	at := scratch(t, "main/sub/.fencepost", "lib", "main/embedded", "main/unrelated")
	for _, dir := range []string{"main", "lib", "main/embedded", "main/unrelated"} {
		initRepository(t, at(dir))
	}
	git(t, at("main"), "submodule", "add", at("lib"), "deps/lib")
	git(t, at("main"), "submodule", "add", at("lib"), "embedded")
	git(t, at("main"), "commit", "-m", "submodules")
	git(t, at("main"), "worktree", "add", at("tree"))
	git(t, at("tree"), "submodule", "update", "--init", "deps/lib")
	git(t, at("main/deps/lib"), "worktree", "add", at("libtree"))
	for _, dir := range []string{"main", "main/sub", "main/.git/refs", "main/deps/lib", "main/embedded", "tree", "tree/deps/lib", "libtree"} {
		requireStore(t, at("main/.git/fencepost"), at(dir))
	}
	requireStore(t, at("main/unrelated/.git/fencepost"), at("main/unrelated"))

	git(t, at("."), "clone", "--bare", "lib", "bare.git")
	git(t, at("bare.git"), "worktree", "add", at("baretree"))
	requireStore(t, at("bare.git/fencepost"), at("bare.git"))
	requireStore(t, at("bare.git/fencepost"), at("baretree"))
}

func TestABrokenPointerIsAnErrorAndNotAnotherStore(t *testing.T) {
	at := scratch(t, "tree")
	for _, content := range []string{"gitdir: ../gone\n", "nonsense", ""} {
		require.NoError(t, os.WriteFile(at("tree/.git"), []byte(content), 0o644))
		_, err := locate(at("tree"))
		require.ErrorContains(t, err, at("tree/.git"))
	}
	_, err := locate(at("missing"))
	require.ErrorIs(t, err, os.ErrNotExist)
}

func TestANewStoreIsPrivateAndHiddenFromGit(t *testing.T) {
	at := scratch(t)
	for range 2 {
		require.NoError(t, EnsureSubdir(at("store/log")))
	}
	if info, err := os.Stat(at("store")); runtime.GOOS != "windows" {
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o700), info.Mode().Perm())
	}
	require.NoError(t, os.WriteFile(at("store/log/segment"), nil, 0o600))
	initRepository(t, at("."))
	require.Empty(t, git(t, at("."), "status", "--porcelain"))
}

func TestAProjectMistakenForAStoreIsNotHiddenFromGit(t *testing.T) {
	at := scratch(t, "src")
	require.NoError(t, Ensure(at(".")))
	require.NoFileExists(t, at(".gitignore"))
}

func TestDotsClimbFromWhereALinkLeads(t *testing.T) {
	testhelpers.SkipOnWindows(t, "Windows removes .. before it follows links")
	at := scratch(t, "repo/.git", "repo/sub")
	testhelpers.Symlink(t, at("repo/sub"), at("link"))
	t.Chdir(at("link"))
	requireStore(t, at("repo/.git/fencepost"), "..")
	requireStore(t, at("repo/.git/fencepost"), at("link")+"/..")
	for _, dir := range []string{"../store", "../missing/../store"} {
		t.Setenv(Variable, dir)
		requireStore(t, at("repo/store"), "")
	}
}

func TestAStrayGitDirectoryDoesNotSplitAProject(t *testing.T) {
	at := scratch(t, "main/sub/.git", "alone/.git", "alone/sub")
	initRepository(t, at("main"))
	require.Equal(t, at("main")+"\n", git(t, at("main/sub"), "rev-parse", "--show-toplevel"))
	requireStore(t, at("main/.git/fencepost"), at("main/sub"))
	requireStore(t, at("alone/.git/fencepost"), at("alone/sub"))
}
