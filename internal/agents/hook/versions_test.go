//go:build unix

package hook_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/agents/versions"
)

func decoded[T any](p *project, script string) (value T) {
	p.Helper()
	require.NoError(p, json.Unmarshal([]byte(p.must(script)), &value))
	return value
}

func (p *project) log(name string) []versions.Version {
	p.Helper()
	return decoded[[]versions.Version](p, "fencepost log --json "+name)
}

// commandIn returns the command that a message names.
func (p *project) commandIn(message string) string {
	p.Helper()
	match := regexp.MustCompile("`(fencepost restore [^`]*)`").FindStringSubmatch(message)
	require.NotNil(p, match, message)
	return match[1]
}

// news is what the agent is told by a call that changes nothing.
func (a agent) news() answer {
	a.Helper()
	tool, args := a.readCall("b.txt")
	return a.hook(after, tool, args)
}

// writes has the agent's edit tool give a file some content.
func (a agent) writes(name, content string) {
	a.Helper()
	tool, args := a.editCall(name, false)
	require.Zero(a, a.hook(before, tool, args))
	a.write(name, content)
	require.Empty(a, a.hook(after, tool, args).warning)
}

func TestEachAgentIsToldOnceOfAnEditThatAPersonDestroys(t *testing.T) {
	forEachAgent(t, func(p *project, a agent) {
		const name = "it's a $file"
		a.writes(name, "mine\n")
		p.write(name, "")
		told := a.news()
		require.Contains(p, told.note, name)
		require.Contains(p, told.warning, "fencepost restore")
		require.Zero(p, a.news())
		require.Zero(p, a.command(p.commandIn(told.note)))
		require.Equal(p, "mine\n", p.read(name))
	})
}

func TestWhateverCommandDestroysAnIdleAgentsEditBothAreTold(t *testing.T) {
	t.Parallel()
	for _, command := range []string{
		"git checkout . && git clean -fd", "git stash -q", "rm -r src", "cp a.txt src/c.txt", "mv a.txt src/c.txt", "git diff | git apply -R",
		`for f in src/*; do : > "$f"; done`, "find . -name c.txt | xargs sed -i /claude/d",
	} {
		t.Run(command, func(t *testing.T) {
			p := newRepository(t)
			a, b := p.agent("claude"), p.agent("gemini")
			require.Zero(t, a.edit("src/c.txt"))
			a.tell(stop)
			require.Contains(t, b.command(command).note, a.owner())
			require.Contains(t, a.hook(stop, "", nil).goOn, b.owner(), "the end of a turn is a hook too")
			a.process.Kill()

			lost := slices.IndexFunc(p.log("src/c.txt"), func(v versions.Version) bool { return v.Lost })
			require.Equal(t, a.holder(), p.log("src")[lost].By)
			require.Equal(t, "first\nclaude", p.must("fencepost show "+p.log("src/c.txt")[lost].ID))
			p.must("fencepost restore src/c.txt")
			require.Equal(t, "first\nclaude\n", p.read("src/c.txt"))
		})
	}
}

func TestWhatAnAgentsCommandDiscardsOfAPersonsComesBack(t *testing.T) {
	t.Parallel()
	for _, command := range []string{
		"git reset -q --hard && git clean -fdx", "git stash -qa && git stash drop", "rm -rf src", `d=src; rm -rf "$d"`, "rm src/*",
		"git checkout -f other && git clean -fdx", "git worktree remove -f $PWD",
	} {
		t.Run(command, func(t *testing.T) {
			p := newRepository(t)
			p.must("git branch other; git worktree add -q ../tree && echo '*.env' > .git/info/exclude")
			p.dir = p.path("../tree")
			want := map[string]string{"src/c.txt": "changed\n", "src/new\n\xff.sh": "new\n", "src/my.env": "secret\n"}
			if runtime.GOOS == "darwin" {
				delete(want, "src/new\n\xff.sh")
			}
			for name, content := range want {
				p.write(name, content)
			}
			p.must("chmod 700 src/my.env")
			a := p.agent("claude", "CLAUDE_PROJECT_DIR="+p.path("../my app"))
			require.Zero(t, a.asks(command))
			a.must(command)
			told := a.hook(after, "Bash", object{"command": command})
			require.Contains(t, told.warning, "c.txt")
			tree := p.dir
			p.dir = p.path("../my app")
			for name, content := range want {
				path := filepath.Join(tree, name)
				p.must("fencepost restore '" + path + "'")
				require.Equal(t, content, p.read("../tree/"+name))
			}
			info, err := os.Stat(filepath.Join(tree, "src/my.env"))
			require.NoError(t, err)
			require.Equal(t, os.FileMode(0o700), info.Mode())
		})
	}
}

func TestChangesThatKeepAnEditOrThatGitHasAreNoLoss(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("gemini")
	p.must("git branch before")
	a.writes("a.txt", "first\nconst x = {a:1, b:'two'}\n")
	a.writes("scratch", "a thought\n")
	a.tell(stop)
	p.write("a.txt", "first\nconst x = {\n\ta: 1,\n\tb: \"two\",\n};\n")
	require.Zero(t, a.command("rm scratch"))
	for _, command := range []string{"echo more >> a.txt", "git stash -q && git stash pop -q", "git commit -qam x && git switch -q before", "git switch -q -", "git switch -q -"} {
		require.Zero(t, b.command(command), command)
	}
	a.readState("b.txt")
	a.writes("b.txt", "one way\n")
	a.tell(stop)
	b.readState("b.txt")
	b.writes("b.txt", "another, after reading it\n")

	p.must("git worktree add -q ../tree")
	a.writes("../tree/a.txt", "committed there\n")
	a.tell(stop)
	require.Zero(t, b.command("git -C ../tree commit -qam x && git worktree remove ../tree"))
	require.Zero(t, a.news())
	require.NotContains(t, p.must("fencepost log"), "lost")
}

func TestAnEarlierEditIsLostEvenUnderALaterOneOrAfterAPartialCommit(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("gemini")
	a.writes("a.txt", "first\none\n")
	p.must("git add a.txt")
	a.writes("a.txt", "first\none\ntwo\n")
	a.tell(stop)
	b.readState("a.txt")
	require.Zero(t, b.edit("a.txt"))
	b.tell(stop)
	p.must("git commit -qm half && git checkout .")
	require.Equal(t, p.commandIn(b.news().note), p.commandIn(a.news().note))
}

func TestAnEditThatIsBackBeforeItsAuthorsNextHookIsNotReported(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("gemini")
	require.Zero(t, a.edit("a.txt"))
	a.tell(stop)
	require.NotEmpty(t, b.command("git stash -q").note)
	require.Zero(t, b.command("git stash pop -q"))
	require.Zero(t, a.news())
	require.Equal(t, a.holder(), p.log("a.txt")[0].By)

	p.write("a.txt", "ruined\n")
	require.NotEmpty(t, a.news().note)
	require.Zero(t, a.command("fencepost show "+p.log("a.txt")[1].ID+" | dd of=a.txt"), "as a restore does in a sandbox, where it cannot record itself")
}

func TestAResumedConversationIsToldAndARejectedEditHidesNoLoss(t *testing.T) {
	p := newRepository(t)
	a := p.agent("claude")
	require.Zero(t, a.edit("a.txt"))
	tool, args := a.editCall("a.txt", false)
	require.Zero(t, a.hook(before, tool, args))
	p.must("git checkout .")
	require.True(t, p.log("a.txt")[1].Lost)
	a.process.Kill()
	require.Contains(t, p.agent("claude").news().note, "work of yours")
}

func TestADiscardIsRefusedUnlessItsFilesAreSavedAndAnEditIsNot(t *testing.T) {
	p := newRepository(t)
	a := p.agent("claude")
	p.write("big", "")
	require.NoError(t, os.Truncate(p.path("big"), versions.MaxFile+1))
	for _, command := range []string{"git clean -f", "rm big", "git stash -u"} {
		require.Contains(t, a.asks(command).deny, "too large to save", command)
		a.requireLetThrough(a.asks("FENCEPOST_OVERRIDE=1 "+command), "too large to save")
	}
	require.Zero(t, a.asks("git reset --hard"))
	tool, args := a.editCall("big", false)
	a.requireLetThrough(a.hook(before, tool, args), "too large to save")

	for _, broken := range []string{".git/fencepost/versions", ".git/fencepost"} {
		p.must("git checkout -q . && rm -rf " + broken + " && touch " + broken)
		require.Empty(t, a.asks("git reset --hard").deny, "there is nothing to lose")
		told := a.edit("a.txt")
		require.Empty(t, told.deny)
		require.NotEmpty(t, told.warning)
		for _, command := range []string{"git reset --hard", `rm "$file"`, "find . -delete"} {
			require.Contains(t, a.asks(command).deny, "cannot be saved", command)
		}
		require.Empty(t, a.asks("echo x >> a.txt").deny)
	}
	p.write(".git/index", "damaged")
	require.Contains(t, a.asks("git reset --hard").deny, "cannot be saved")
}

func TestRestoreUnderAClaimBringsBackOnlyThatHoldersOwnVersion(t *testing.T) {
	p := newRepository(t)
	a := p.agent("claude")
	p.write("a.txt", "a person's\n")
	require.Zero(t, a.edit("a.txt"))
	persons := p.log("a.txt")[1].ID
	p.write("a.txt", "")
	require.Equal(t, 3, p.sh("fencepost restore a.txt --version "+persons).Status)
	require.Empty(t, p.read("a.txt"))
	require.Equal(t, a.holder(), decoded[[]versions.Version](p, "fencepost restore a.txt --json")[0].By)
	require.Equal(t, "a person's\nclaude\n", p.read("a.txt"))
	p.must("FENCEPOST_OVERRIDE=1 fencepost restore a.txt --version " + persons)
	require.Equal(t, "a person's\n", p.read("a.txt"))
	a.must("fencepost restore a.txt")
	require.Equal(t, "a person's\nclaude\n", p.read("a.txt"), "what a restore replaces is saved")

	for script, cause := range map[string]string{
		"restore a.txt b.txt": "no saved version", "restore a.txt --version 00": "has the id", "restore": "PATH is missing", "restore ''": "PATH is empty",
		"restore a.txt --version ''": "is empty", "show ../x": "has the id", "show ''": "has the id",
	} {
		result := a.sh("fencepost " + script)
		require.Equal(t, 1, result.Status, script)
		require.Contains(t, result.Stderr, cause)
	}
	require.Equal(t, "a person's\nclaude\n", p.read("a.txt"))
}

func TestManyLostFilesComeBackWithOneCommand(t *testing.T) {
	p := newRepository(t)
	p.must("mkdir -p gen/deep && for i in $(seq 30) old; do echo $i > gen/deep/$i; done && ln -s deep/1 gen/link")
	a := p.agent("claude")
	require.NotEmpty(t, a.command("rm gen/deep/old").note)
	a.must(p.commandIn(a.command("git clean -fd").note))
	require.Equal(t, "30\n1\n", p.read("gen/deep/30")+p.read("gen/link"))
	require.Equal(t, "deep/1", p.must("readlink gen/link"))
	require.NoFileExists(t, p.path("gen/deep/old"))
	p.must("fencepost restore gen")
	require.FileExists(t, p.path("gen/deep/old"))
}

func TestChangesSaysWhoHasWhichUncommittedEditsInEveryWorktree(t *testing.T) {
	p := newRepository(t)
	p.must("git worktree add -q ../tree && echo person >> src/c.txt")
	a, b := p.agent("claude"), p.agent("gemini")
	for _, name := range []string{"a.txt", "a.txt", "new.txt"} {
		require.Zero(t, a.edit(name))
	}
	a.tell(end)
	a.process.Kill()
	b.readState("a.txt")
	b.writes("a.txt", p.read("a.txt")+"gemini\n")
	b.writes("../tree/a.txt", "there\n")
	require.Zero(t, b.command("rm b.txt"))
	rows := func(flags string) (list []string) {
		for _, c := range decoded[[]versions.Change](p, "fencepost changes --json "+flags) {
			name, _ := filepath.Rel(p.dir, c.Path)
			list = append(list, fmt.Sprint(c.By[:6], " ", name, " ", len(c.AlsoIn), c.Diff))
		}
		return list
	}
	require.Equal(t, []string{"claude a.txt 1", "claude new.txt 0", "gemini a.txt 1", "gemini b.txt 0", "gemini ../tree/a.txt 1"}, rows(""))
	require.Contains(t, p.must("fencepost changes"), a.holder()+" (gone)\n  a.txt, ")
	b.must("git add new.txt && git commit -qm x new.txt")
	require.Equal(t, []string{"claude a.txt 1--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,3 @@\n first\n+claude\n+claude\n"}, rows("--diff --holder "+a.holder()))
	require.Empty(t, p.must("git for-each-ref refs/fencepost refs/stash; git fsck --unreachable --no-reflogs"), "nothing goes into git")
}

func TestADiscardIsSeenThroughWhatComesBeforeIt(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ person, command, file string }{
		{"echo work > a.txt; git add .", "git restore --staged . && git restore .", "a.txt"},
		{"echo work > n; git add .", "git reset -q && git clean -fq", "n"},
		{"echo work > n", "git add -A && git reset -q --hard", "n"},
		{"git switch -qc o; echo x > n; git add .; git commit -qm x; git switch -q -; echo work > n", "git reset -q --hard $(git rev-parse o)", "n"},
		{"echo work > a.txt", "cd ~/src/.. && rm ~/a.txt", "a.txt"},
		{"echo work > a.txt", "if [ -d build ]; then cd build; fi; rm a.txt", "a.txt"},
		{"echo work > a.txt", "bash <<'EOF'\ngit checkout .\nEOF", "a.txt"},
		{"echo work > src/n; ln -s src link", "rm -rf link/; true", "src/n"},
		{"echo work > a.txt", "truncate -s 0 a.txt", "a.txt"},
		{"git init -q lib; echo work > lib/n", "rm -rf lib", "lib/n"},
		{"git worktree add -q ../tree; echo work > ../tree/n", `w=../tree; rm "$w/n"`, "../tree/n"},
		{"rm -rf .git; echo work > a.txt", "find . -name a.txt -delete", "a.txt"},
		{"echo work > a.txt; git add .; echo first > a.txt", "git reset -q --hard", "a.txt"},
		{"echo work > n; git stash -qu", "git stash drop -q", "n"},
		{"echo work > a.txt; git stash -q; echo more > b.txt; git stash -q", "git stash clear", "a.txt"},
		{"git update-index --assume-unchanged a.txt; echo work > a.txt", "git checkout -- a.txt", "a.txt"},
	} {
		t.Run(c.command, func(t *testing.T) {
			p := newRepository(t)
			p.env = append(p.env, "HOME="+p.dir)
			p.must(c.person)
			p.agent("claude").command(c.command)
			require.NotEqual(t, "work", p.must("cat "+c.file+"; true"))
			p.must("fencepost restore " + c.file)
			require.Equal(t, "work\n", p.read(c.file))
		})
	}
}

func TestACommandThatWouldDeleteTheStoreWithTheWorkIsRefused(t *testing.T) {
	p := newRepository(t)
	p.write("a.txt", "work\n")
	require.Contains(t, p.agent("claude").asks("rm -rf .git a.txt").deny, "would delete the store too")
}

func TestWhatACommandWritesElsewhereIsSaved(t *testing.T) {
	p := newRepository(t)
	a := p.agent("claude")
	const command = "cd src && echo mine > n && chmod 600 n"
	require.Zero(t, a.asks(command))
	a.must(command)
	moved := a
	moved.cwd = p.path("src")
	require.Zero(t, moved.hook(after, "Bash", object{"command": command}))
	require.Len(t, p.log("src/n"), 1)
	require.Zero(t, a.command("mv src lib"))
	require.Len(t, p.log("lib/n"), 1)
	require.Zero(t, a.command("chmod 700 lib/n"))
	p.must("git clean -fdq")
	a.must(p.commandIn(a.news().note))
	require.Regexp(t, "^-rwx------.*\nmine$", p.must("ls -l lib/n; cat lib/n"))
}

func TestACommandThatOnlyRunsMeanwhileNeitherCausesNorExcusesALoss(t *testing.T) {
	p := newRepository(t)
	a := p.agent("claude")
	during := func(command, person string) answer {
		require.Zero(t, a.asks(command))
		p.must(person)
		return a.hook(after, "Bash", object{"command": command})
	}
	p.write("b.txt", "a person's\n")
	require.Zero(t, a.command(`rm -f "$unset"`))
	require.Zero(t, during("make", "echo reworded > b.txt"))
	require.Zero(t, a.edit("a.txt"))
	require.Contains(t, during("wc -l a.txt", "git checkout a.txt").note, "work of yours")

	b := p.agent("codex")
	tool, args := b.editCall("src/c.txt", false)
	require.Zero(t, b.hook(before, tool, args))
	require.Zero(t, during("ls", "echo an edit that has not been reported yet >> src/c.txt"))
}

func TestAWholeWriteOverAnUnreadEditOfAnAgentThatHasGoneIsALoss(t *testing.T) {
	p := newRepository(t)
	a := p.agent("claude")
	require.Zero(t, a.edit("a.txt"))
	a.tell(end)
	require.Contains(t, p.agent("gemini").replace("a.txt").note, a.owner())
}

func TestAnEditThatGitHasThroughAFilterIsCommitted(t *testing.T) {
	p := newRepository(t)
	p.must(`git config filter.x.clean 'tr a-z b-za' && git config filter.x.smudge 'tr b-za a-z' && echo 'n filter=x' > .git/info/attributes && git switch -qc other`)
	a := p.agent("claude")
	require.Zero(t, a.edit("n"))
	require.Zero(t, a.command("git add n && git commit -qm x && git switch -q -"))
	require.NoFileExists(t, p.path("n"))
}

func TestNobodyIsToldToRestoreWhatWasMovedOrOverNewerWork(t *testing.T) {
	p := newRepository(t)
	a, b := p.agent("claude"), p.agent("gemini")
	require.Zero(t, a.edit("a.txt"))
	require.Zero(t, a.edit("src/c.txt"))
	a.tell(stop)
	moved := b.command("git mv src lib")
	require.Contains(t, moved.note, `now at "lib/c.txt"`)
	require.Empty(t, moved.warning)
	p.must("git checkout a.txt")
	b.readState("a.txt")
	require.Zero(t, b.edit("a.txt"))
	told := a.news().note
	require.Contains(t, told, "was moved")
	require.Contains(t, told, "would replace newer work")
	require.NotContains(t, told, "Run that")
}

func TestCleaningAwayWhatToolsHaveInstalledIsNeitherSavedNorRefused(t *testing.T) {
	p := newRepository(t)
	p.write(".git/info/exclude", "node_modules/\nnotes/\n")
	p.write("node_modules/tool", "")
	p.write("notes/idea", "mine\n")
	require.NoError(t, os.Truncate(p.path("node_modules/tool"), versions.MaxFile+1))
	require.NotContains(t, p.agent("claude").command("git clean -fdxq").warning, "node_modules")
	p.must("fencepost restore notes/idea")
}

func TestWhatABuildLeavesIsNotSavedForACommandThatOnlyMightReachIt(t *testing.T) {
	p := newRepository(t)
	p.write(".git/info/exclude", "*.o\n*.db\n*.log\n.env\n")
	for name, content := range map[string]string{"a.o": "\x00", "big.db": "", "dev.log": "up\n", ".env": "key\n"} {
		p.write(name, content)
	}
	require.NoError(t, os.Truncate(p.path("big.db"), versions.MaxFile+1))
	require.Zero(t, p.agent("claude").asks(`git pull; rm -f "$file"`))
	require.Len(t, p.log(""), 1)
	require.Len(t, p.log(".env"), 1)
}
