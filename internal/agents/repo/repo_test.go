package repo

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestStatusGivesEachFilesKindAndItsContentInHead(t *testing.T) {
	testhelpers.Need(t, "git")
	r := Repo{Root: testhelpers.TempDir(t)}
	git := func(args ...string) {
		_, err := r.Git(append([]string{"-c", "user.name=t", "-c", "user.email=t@example.com"}, args...)...)
		require.NoError(t, err)
	}
	write := func(content string, names ...string) {
		for _, name := range names {
			require.NoError(t, os.WriteFile(filepath.Join(r.Root, name), []byte(content), 0o644))
		}
	}
	git("init", "-q")
	write("ignored", ".gitignore")
	write("first", "a b.c", "staged", "both", "unmerged")
	git("add", ".")
	git("commit", "-qm", "first")
	write("stashed", "unmerged")
	git("stash", "-q")
	write("second", "unmerged")
	git("commit", "-qam", "second")
	_, err := r.Git("stash", "apply")
	require.ErrorContains(t, err, "git stash failed in "+r.Root)
	write("changed", "a b.c", "staged", "both", "added", "untracked", "ignored")
	git("add", "staged", "both", "added")
	write("changed again", "both")

	// Names start at the top, wherever git runs.
	r.Dir = filepath.Join(r.Root, "sub")
	require.NoError(t, os.Mkdir(r.Dir, 0o755))
	files, err := r.Status(Tracked | Untracked | Ignored)
	require.NoError(t, err)
	type state struct {
		kind Kind
		head string
	}
	got := map[string]state{}
	for _, f := range files {
		got[r.Name(f.Path)] = state{f.Kind, string(r.Contents([]Source{f.Head}, 100)[f.Head])}
	}
	require.Equal(t, map[string]state{
		"a b.c": {Modified, "first"}, "staged": {Staged, "first"}, "both": {Tracked, "first"}, "unmerged": {Tracked, "second"},
		"added": {Staged, ""}, "untracked": {Untracked, ""}, "ignored": {Ignored, ""},
	}, got)
}
