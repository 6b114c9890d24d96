package mcpserver

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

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
