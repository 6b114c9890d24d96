package mcpserver

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/agents/versions"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestAWriteThatGitDiscardsIsListedAndRestored(t *testing.T) {
	git, root := testhelpers.Need(t, "git"), newProject(t)
	run := func(args ...string) {
		out, err := exec.Command(git, append([]string{"-C", root}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	run("init", "-q")
	alice, bob := startAgent(t, root, "alice"), startAgent(t, root, "bob")
	alice.must("write", obj{"token": alice.claim(file("a")), "path": "a", "content": "hers\n"})
	changes := decode[changesResult](t, bob.call("changes", obj{"diff": true}).text).Changes
	require.Len(t, changes, 1)
	require.Equal(t, "alice", changes[0].By)
	require.Contains(t, changes[0].Diff, "+hers\n")

	run("clean", "-fq")
	bob.must("restore", obj{"path": "a"})
	require.Equal(t, "hers\n", contentOf(t, filepath.Join(root, "a")))

	put(t, filepath.Join(root, "a"), "a person's\n")
	alice.must("restore", obj{"path": "a"})
	require.Contains(t, bob.call("restore", obj{"path": "a"}).text, `held by "alice"`)
	alice.must("restore", obj{"path": "a"})
	require.Equal(t, "a person's\n", contentOf(t, filepath.Join(root, "a")))
}

func TestRestoreLeavesGitsOwnFilesAlone(t *testing.T) {
	root := newProject(t)
	saved, config := versions.In(filepath.Join(root, ".git", "fencepost")), filepath.Join(root, ".git", "config")
	put(t, config, "earlier")
	require.Empty(t, saved.Save(saved.Suspect(nil), config))
	put(t, config, "now")
	require.Contains(t, startAgent(t, root, "alice").call("restore", obj{"path": ".git/config"}).text, "git's own files")
	require.Equal(t, "now", contentOf(t, config))
}
