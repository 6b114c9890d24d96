package hook

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// applies has for each command its verb and what it reaches: paths, or else "all of" a directory's tree.
var applies = map[string]string{
	`git stash`:                               "stash all of .",
	`git stash -u -m list`:                    "stash all of .",
	`git stash save "my work"`:                "stash all of .",
	`git stash push -m why a.txt src`:         "stash a.txt src",
	`git stash -- a.txt`:                      "stash a.txt",
	`git reset -q --hard HEAD~1`:              "reset all of .",
	`git checkout main`:                       "checkout all of .",
	`git checkout src`:                        "checkout all of .",
	`git checkout -`:                          "checkout all of .",
	`git checkout -f`:                         "checkout all of .",
	`git checkout -b new origin/main`:         "checkout all of .",
	`git checkout a.txt`:                      "checkout a.txt",
	`git checkout main -- src`:                "checkout src",
	`git switch main`:                         "switch all of .",
	`git switch --orphan new`:                 "switch all of .",
	`git restore -SW --source main .`:         "restore .",
	`cd src && git clean -fdx`:                "clean src",
	`git rebase main`:                         "rebase all of .",
	`git rebase --abort`:                      "rebase all of .",
	`git pull --rebase --autostash`:           "pull all of .",
	`git merge --abort`:                       "merge all of .",
	`git submodule update --force`:            "submodule all of .",
	`git rm -rf src`:                          "rm src",
	`git add -A`:                              "add all of .",
	`git add -u src`:                          "add src",
	`git add 'src/*.go' my\ file`:             "add src my file",
	`git add :/`:                              "add all of .",
	`git add "$file"`:                         "add all of .",
	`ls | xargs git add`:                      "add all of .",
	`git commit -qam "a message"`:             "commit all of .",
	`git commit -m -a a.txt`:                  "commit a.txt",
	`git -c a=b -C src --no-pager stash`:      "stash all of src",
	`(cd src); /usr/bin/git "sta"sh`:          "stash all of .",
	`A=1 timeout 5 env B=2 git stash`:         "stash all of .",
	`bash -lc 'cd src; eval git stash'`:       "stash all of src",
	`fencepost run --lock x -- git stash`:     "stash all of .",
	`if true; then x=$(git stash); fi`:        "stash all of .",
	`for f in ${(f)list}; do git stash; done`: "stash all of .",
}

var harmless = []string{
	`git`, `git status`, `git stash list`, `git stash show -p`, `git stash pop`, `git stash --help`, `git reset HEAD~1`, `git reset --soft main`,
	`git checkout -b new`, `git checkout -qb new HEAD`, `git switch -c new`, `git restore --staged .`, `git clean -nd`, `git rebase --continue`,
	`git add -n .`, `git commit -m "git stash; git add -A"`, `git commit -madd`, `git commit --amend --no-edit`, `git commit -uall`, `git pull`,
	`git merge main`, `git submodule update --init`,
	`echo git stash`, `# git stash`, "cat <<'EOF'\ngit stash $(git stash)\nEOF", "git commit -m \"$(cat <<'EOF'\nnot -a\nEOF\n)\"",
}

func TestCommandsThatSweepAreFoundWithWhatTheyReach(t *testing.T) {
	dir := testhelpers.TempDir(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "a.txt"), nil, 0o644))
	require.NoError(t, os.Mkdir(filepath.Join(dir, "src"), 0o755))
	for command, want := range applies {
		if filepath.Separator == '\\' && strings.Contains(command, `\`) {
			continue
		}
		effects, err := readShell(command, dir)
		require.NoError(t, err, command)
		require.Len(t, effects.Git, 1, command)
		git := effects.Git[0]
		got := git.Verb
		if git.Paths == nil {
			got, git.Paths = got+" all of", []string{git.Dir}
		}
		for _, path := range git.Paths {
			relative, _ := filepath.Rel(dir, path)
			got += " " + relative
		}
		require.Equal(t, want, got, command)
		require.Equal(t, git.Verb != "add" && git.Verb != "commit", git.Discards)
	}
}

func TestHarmlessFormsPass(t *testing.T) {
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
		`cd "$d" && rm a`: "", `git -C "$d" rm a`: "", `pushd src; popd; echo > a`: "", `cp "$f" src`: "",
		`fencepost run --file a --wait 1m -- sh -c 'echo > a'`: "", `t=$(fencepost claim --file a --wait 1m) && rm a`: "",
	} {
		effects, err := readShell(command, dir)
		require.NoError(t, err, command)
		var got []string
		for _, change := range effects.Changes {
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
	for command := range applies {
		f.Add(command)
	}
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
