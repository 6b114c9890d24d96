package storedir

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// A layout is a tree of directories, each of which git has made into something.
type layout struct {
	t     *testing.T
	dirs  []string
	repos []string // those with a commit, from which a worktree can be made
	// super maps a submodule's git directory to its superproject's, as git names them.
	super map[string]string
	stray map[string]bool
}

// ask returns what git rev-parse says in dir, or "" outside a repository.
func ask(t *testing.T, dir, question string) string {
	cmd := exec.Command(testhelpers.Need(t, "git"), "rev-parse", "--path-format=absolute", question)
	cmd.Dir, cmd.Env = dir, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "LC_ALL=C"}
	out, err := cmd.CombinedOutput()
	if strings.Contains(string(out), "not a git repository") {
		return ""
	}
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

func (l *layout) grow(random *rand.Rand) {
	t := l.t
	parent := l.dirs[random.IntN(len(l.dirs))]
	name := fmt.Sprint([]string{"d", "a b", "é", "x.git"}[random.IntN(4)], len(l.dirs))
	dir := filepath.Join(parent, name)
	l.dirs = append(l.dirs, dir)
	require.NoError(t, os.Mkdir(dir, 0o755))
	var repo string
	if len(l.repos) > 0 {
		repo = l.repos[random.IntN(len(l.repos))]
	}
	switch kind := random.IntN(9); {
	case kind == 0:
		require.NoError(t, os.Mkdir(filepath.Join(dir, ".git"), 0o755))
		l.stray[dir] = true
	case kind == 1:
		git(t, dir, "init", "--bare")
	case kind == 2:
		git(t, dir, "init", "--separate-git-dir", dir+".data")
	case kind == 3 && repo != "":
		git(t, repo, "worktree", "add", "--detach", dir)
	case kind == 4 && repo != "":
		l.addSubmodule(repo, name, random.IntN(2) == 0)
	case kind == 5 && repo != "":
		require.NoError(t, os.Symlink(ask(t, repo, "--git-dir"), filepath.Join(dir, ".git")))
	case kind < 8:
		initRepository(t, dir)
		l.repos = append(l.repos, dir)
	}
}

func (l *layout) addSubmodule(repo, name string, absorb bool) {
	name += "-module"
	dir := filepath.Join(repo, name)
	require.NoError(l.t, os.Mkdir(dir, 0o755))
	initRepository(l.t, dir)
	git(l.t, repo, "submodule", "add", "./"+name, name)
	if absorb {
		git(l.t, repo, "submodule", "absorbgitdirs", name)
	}
	l.dirs = append(l.dirs, dir)
	l.super[ask(l.t, dir, "--git-common-dir")] = ask(l.t, repo, "--git-common-dir")
}

// want is git's answer, with the two documented differences that these layouts reach.
func (l *layout) want(dir string) string {
	common := ask(l.t, dir, "--git-common-dir")
	for l.super[common] != "" {
		common = l.super[common]
	}
	if common != "" {
		return filepath.Join(common, nameInGit)
	}
	for above := range upward(dir) {
		if l.stray[above] {
			return filepath.Join(above, ".git", nameInGit)
		}
	}
	return filepath.Join(dir, nameInTree)
}

func TestTheSearchAgreesWithGit(t *testing.T) {
	testhelpers.SkipOnWindows(t, "Wine has no git")
	for seed := range uint64(testhelpers.Size(3, 100)) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			l := &layout{t: t, dirs: []string{scratch(t)(".")}, super: map[string]string{}, stray: map[string]bool{}}
			random := rand.New(rand.NewPCG(seed, 0))
			for range 10 {
				l.grow(random)
			}
			for _, dir := range l.dirs {
				requireStore(t, l.want(dir), dir)
			}
		})
	}
}

func TestNeitherGitsVariablesNorDamageMoveTheStore(t *testing.T) {
	at := scratch(t, "outer/inner/sub")
	initRepository(t, at("outer"))
	initRepository(t, at("outer/inner"))
	require.NoError(t, os.WriteFile(at("outer/inner/.git/HEAD"), nil, 0o644))
	require.Equal(t, at("outer/.git"), ask(t, at("outer/inner"), "--git-common-dir"))
	t.Setenv("GIT_DIR", at("outer/.git"))
	t.Setenv("GIT_CEILING_DIRECTORIES", at("outer/inner"))
	requireStore(t, at("outer/inner/.git/fencepost"), at("outer/inner/sub"))
}
