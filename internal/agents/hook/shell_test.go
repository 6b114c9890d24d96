package hook

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

var harmless = []string{
	`git`, `git status`, `git stash list`, `git stash show -p`, `git stash --help`, `git reset HEAD~1`, `git reset --soft main`,
	`git checkout -b new`, `git switch -c new`, `git restore --staged .`, `git clean -nd`, `git rebase --continue`,
	`git add -n .`, `git commit --dry-run -a`, `git submodule update --init`, `git apply fix.patch`,
	`echo git stash`, `# git stash`, "cat <<'EOF'\ngit stash $(git stash)\nEOF",
}

func TestHarmlessFormsCostNoCallOfGit(t *testing.T) {
	for _, command := range harmless {
		effects, err := readShell(command, "/")
		require.NoError(t, err, command)
		require.Empty(t, effects.Git, command)
	}
}

func TestPlainChangesAreFoundAndDoubtfulOnesAreNot(t *testing.T) {
	dir := testhelpers.TempDir(t)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "src"), 0o755))
	for _, name := range []string{"a", "b"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), nil, 0o644))
	}
	// A slash at the end stands for all that is beneath a path.
	for command, want := range map[string]string{
		`cat > a <<EOF` + "\nx\nEOF": "a", `make >>new 2>&1 <b`: "new", `make &>a 2>/dev/null`: "a", `ls | tee -a a`: "a",
		`sed -i.bak s/x/y/ a`: "a/", `sed -i -f b a`: "a/", `rm -rf -- src missing`: "src/", `git rm a`: "a/",
		`mv a new`: "a/ new", `git mv a b src`: "a/ b/ src/a src/b", `cp a b`: "b", `cd src && cp ../a .`: "src/a",
		`git worktree remove -f src`: "src/", `fencepost status; rm a`: "a/",
		`env LC_ALL=C timeout 5s sed -i s/x/y/ a`: "a/", `sudo -n tee a`: "a", `mv -t src a`: "a/ src/a",

		`sed s/x/y/ a`: "", `git rm --cached a`: "", `git mv -n a b`: "", `mv a -t src`: "", `timeout 5 npm rm a`: "", `cp -n a b`: "", `echo > "$f"`: "",
		`cd "$d" && rm a`: "", `git -C "$d" rm a`: "", `pushd src; popd; echo > a`: "", `cp "$f" src`: "", `rm ?`: "",
		`fencepost run --file a --wait 1m -- sh -c 'echo > a'`: "", `t=$(fencepost claim --file a --wait 1m) && rm a`: "",
	} {
		effects, err := readShell(command, dir)
		require.NoError(t, err, command)
		var got []string
		for _, change := range effects.Changes {
			if change.Guess {
				continue
			}
			relative, _ := filepath.Rel(dir, change.Path)
			if change.Beneath {
				relative += "/"
			}
			got = append(got, filepath.ToSlash(relative))
		}
		require.Equal(t, want, strings.Join(got, " "), command)
	}
}

func TestOnlyAProgramThatPrintsAFileShowsIt(t *testing.T) {
	effects, err := readShell(`cat -n a; sed -ni p b; rm c > d; cd e && head f`, "dir")
	require.NoError(t, err)
	require.Equal(t, []string{filepath.FromSlash("dir/a"), filepath.FromSlash("dir/e/f")}, effects.Shown)
	require.Subset(t, effects.Named, []string{filepath.FromSlash("dir/b"), filepath.FromSlash("dir/c"), filepath.FromSlash("dir/d")})
}

func TestWhatComesBeforeASyntaxErrorCounts(t *testing.T) {
	effects, err := readShell("git stash\nfi )", "/")
	require.Error(t, err)
	require.Len(t, effects.Git, 1)
}

func TestEndlessNestingIsAnErrorAndNoCrash(t *testing.T) {
	for _, command := range []string{strings.Repeat("$(", 4<<20), strings.Repeat("( ", maxCommand/2), strings.Repeat("eval ", 1000) + "true"} {
		_, err := readShell(command, "/")
		require.Error(t, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, command := range harmless {
		f.Add(command)
	}
	dir := testhelpers.TempDir(f)
	f.Fuzz(func(t *testing.T, command string) {
		// Nothing that comes later can hide a command.
		effects, _ := readShell("git stash\n:\n"+command, dir)
		require.True(t, len(effects.Git) > 0 || len(command) > maxCommand/2)
		for _, path := range append(effects.Shown, effects.Named...) {
			require.NotContains(t, path, unknown)
		}
	})
}
