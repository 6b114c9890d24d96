package e2e

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// newSearchingBox is a box in which the command has to find its store.
func newSearchingBox(t *testing.T) *box {
	b := newBox(t)
	testhelpers.Need(t, "git")
	return b.with("FENCEPOST_STORE=", "HOME="+b.path("home"), "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.com", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.com")
}

const (
	makeRepository = `repo() { git init -q "$1"; git -C "$1" commit -q --allow-empty -m first; }; set -e; `
	useStore       = `use() { (cd "$1"; fencepost run --lock other -- true; fencepost attempt run --run-id other -- true); }; `
)

// The work runs in p/a. Both scripts start in the directory above p.
var storeChanges = map[string]struct {
	before, change, retryIn string
	// moves is set if the store itself gets a new path. The job's fence then proves nothing.
	moves bool
	// rare cases are left to the full suite.
	rare bool
}{
	"git init here":                     {change: "git init -q p/a"},
	"git init in a parent":              {change: "git init -q p"},
	"git init below the store":          {before: "mkdir p/.fencepost", change: "git init -q p/a", rare: true},
	"git init inside a repository":      {before: "repo p", change: "git init -q p/a"},
	"git init here and in a parent":     {change: "git init -q p/a; git init -q p", rare: true},
	"git init, then a new store":        {change: "git init -q p; use p"},
	"git init, then a worktree":         {change: "repo p/a; git -C p/a worktree add -q ../w", retryIn: "p/w"},
	"git init, then removed":            {change: "git init -q p/a; use p/a; rm -rf p/a/.git", rare: true},
	"a bare repository here":            {change: "git init -q --bare p/a", rare: true},
	"a stray .git above":                {change: "mkdir p/.git"},
	"a stray .git below the store":      {before: "mkdir p/.fencepost", change: "mkdir p/a/.git"},
	"a stray .git made a repository":    {before: "mkdir p/.git", change: "git init -q .", rare: true},
	"a store in git as well":            {change: "git init -q p/a; fencepost claim --lock x --store p/a/.git/fencepost"},
	"a nearer .fencepost":               {before: "mkdir p/.fencepost", change: "mkdir p/a/.fencepost"},
	"a farther .fencepost":              {change: "use p", rare: true},
	"the git directory moved":           {before: "repo p/a", change: "git init -q --separate-git-dir elsewhere p/a", moves: true, rare: true},
	"made a submodule":                  {before: "repo p; repo p/a; use p", change: "git -C p submodule -q add ./a a"},
	"made a submodule, and absorbed":    {before: "repo p; repo p/a; use p", change: "git -C p submodule -q add ./a a; git -C p submodule absorbgitdirs", moves: true, rare: true},
	"made a submodule of an unused one": {before: "repo p; repo p/a", change: "git -C p submodule -q add ./a a", rare: true},
	"no longer a submodule":             {before: "repo p; repo p/a; git -C p submodule -q add ./a a", change: "rm p/.gitmodules", rare: true},
}

func TestWorkStaysExclusiveWhateverAppearsAroundIt(t *testing.T) {
	t.Parallel()
	for name, c := range storeChanges {
		if c.rare && !testhelpers.Full() {
			continue
		}
		t.Run(name, func(t *testing.T) {
			top := newSearchingBox(t)
			b, retry := top.in("p/a"), top.in("p/a")
			top.script(makeRepository + useStore + c.before).exits(0)
			b.run("attempt run --run-id done --once -- true").exits(0)
			token := b.run("claim --lock db --ttl 1h").exits(0).stdout
			b.startWorker(runJob)

			top.script(makeRepository + useStore + c.change).exits(0)
			if c.retryIn != "" {
				retry = top.in(c.retryIn)
			}
			require.Equal(t, "current", retry.run("check --lock db", token).exits(0).stdout)
			retry.run("claim --lock db").refused(3)
			retry.run("run --lock db -- echo ran").refused(3)
			retry.run("attempt run --run-id done --once -- echo ran").refused(0, "already finished")
			for _, r := range []result{retry.run(runJob, "echo", "ran"), retry.run("attempt recover job"), retry.run("attempt recover")} {
				require.NotContains(t, r.stdout, "ran")
				if c.moves {
					require.Contains(t, []int{3, 5}, r.status, r.stderr)
				} else {
					r.exits(3)
				}
			}
		})
	}
}

func TestTwoStoresAreBothNamedUntilTheFormerIsIdle(t *testing.T) {
	b := newSearchingBox(t)
	former, now := b.path(".fencepost"), b.path(".git/fencepost")
	token := b.run("claim --lock db --ttl 1h").exits(0).stdout
	job := b.startWorker(runJob)
	b.script("git init -q").ok()
	b.run("attempt run --run-id job --store", now, "--", "true").ok()

	b.run("claim --lock db").refused(3, former, now, "--store")
	b.run(runJob, "echo", "ran").refused(3, former, now, "--store")
	b.run("attempt recover job other").refused(3, former, now)
	b.run("status").exits(0, former, now)
	b.run("attempt run --run-id other -- true").ok()

	b.run("release", token).ok()
	b.run("check --store", now, b.run("claim --lock db").ok()).ok()
	job.Send("0")
	require.Zero(t, job.Wait())
	b.run(runJob, "true").ok()
	require.Equal(t, fmt.Sprintf(`{"path":%q,"rule":"git","exists":true,"former":[%q]}`, now, former), b.run("store --json").ok())
}

func TestAStoreThatWasKeptServesTheWholeRepository(t *testing.T) {
	b := newSearchingBox(t)
	b.in("a").run("claim --lock db --ttl 1h").exits(0)
	b.script("git init -q").ok()
	b.in("a").run("claim --lock other").ok()
	b.in("b").run("claim --lock db").refused(3)
	// Earlier versions look only there.
	b.run("claim --lock db --store .git/fencepost").refused(3)

	b.script("git clean -qfdx").ok()
	b.run("claim --lock db").ok()
}

func TestAKeptStoreThatIsOutOfSightIsNotReplaced(t *testing.T) {
	b := newSearchingBox(t)
	b.in(".fencepost")
	b.in("p").script("fencepost claim --lock db --ttl 1h && git init -q && fencepost claim --lock other").ok()
	b.in("far").script("mv ../p .").ok()
	b.in("far/p").run("claim --lock db").refused(1, ".git/fencepost", "not there")
}

func TestANewProjectBeneathAStoreGetsItsOwn(t *testing.T) {
	b := newSearchingBox(t)
	b.run("claim --lock db --ttl 1h").exits(0)
	b.run("attempt run --run-id job --once -- true").ok()
	b.script("git init -q clone").ok()
	b.in("clone").run("claim --lock db").ok()
	require.Equal(t, "ran", b.in("clone").run("attempt run --run-id job --once -- echo ran").ok())
}

func TestADirectoryThatHasMovedToItsOwnStoreForgetsTheOneAbove(t *testing.T) {
	b := newSearchingBox(t)
	b.in(".fencepost")
	b.in("sub").script("fencepost run --lock db -- true && mkdir .fencepost && fencepost run --lock db -- true").ok()
	b.run("claim --lock db --ttl 1h").ok()
	b.in("sub").run("claim --lock db").ok()
}

func TestANestedCommandFindsItsWrappersStore(t *testing.T) {
	b := newSearchingBox(t)
	require.Equal(t, b.path(".fencepost"), b.run("attempt run --in-workspace --", sh("git init -q "+b.dir+" && fencepost store")...).exits(0).stdout)
	for value, want := range map[string]string{"mine": "mine", "~/locks": "home/locks"} {
		require.Equal(t, b.path(want), b.with("FENCEPOST_STORE="+value).run(runJob, sh("cd / && HOME=/ fencepost store")...).ok())
	}
}

func TestATildeIsTheHomeDirectoryInEveryPath(t *testing.T) {
	top := newSearchingBox(t)
	b, home := top.in("a").with("FENCEPOST_STORE=~/locks"), top.in("home")
	token := b.run("claim --lock db --file ~/f --ttl 1h").ok()
	top.in("b").run("claim --lock db --store ~/locks").refused(3)
	b.run("claim --file", home.path("f")).refused(3)
	b.run("claim --cwd ~ --file f").refused(3)
	b.run("write --file ~/f", token).ok()
	require.FileExists(t, home.path("f"))
	require.Contains(t, b.run("attempt run --workspace-root ~/ --", role("env", "FENCEPOST_WORKSPACE")...).ok(), home.dir+"/")
	home.write("id.json", b.run("fence create ~/fence --run-id x").ok())
	b.run("fence try ~/id.json").ok()
	b.with("HOME=").run("claim --lock db").refused(1, "HOME")
	b.requireEmpty()
}

func TestALeaseInADirectoryNamedTildeIsNotGrantedAgain(t *testing.T) {
	b := newSearchingBox(t)
	b.in("~")
	token := b.run("claim --lock db --ttl 1h --store ./~/locks").ok()
	b.run("claim --lock db --store ~/locks").refused(3, b.path("~/locks"), b.path("home/locks"))
	b.run("release --store ~/locks", token).ok()
	b.run("claim --lock db --store ~/locks").ok()
}

func TestWhatIsNoDirectoryIsRefusedAsAStore(t *testing.T) {
	b := newSearchingBox(t)
	for store, cause := range map[string]string{
		"redis://c/x": "redis://", "file:///tmp/x": "file://", "S3://b": "S3://", "redis://c/../../x": "redis://", b.path("etcd:/c/x"): "etcd://",
		"e1:2379,e2:2379/prod": "put etcd:// before", "${HOME}/locks": "variable", "%TEMP%/x": "variable", "~alice/x": "home directory", "locks\r": "line ending",
		`"/srv/locks"`: "quotes", "'locks'": "quotes", " /srv/locks": "white space", "locks ": "white space", "%h/locks": "variable",
	} {
		b.run("claim --lock db --store", store).refused(1, cause)
		b.with("FENCEPOST_STORE="+store).run(runJob, "true").refused(1, cause, "FENCEPOST_STORE")
	}
	b.requireEmpty()
}

func TestADefaultStoreIsNamedWhenItIsMadeOrEmpty(t *testing.T) {
	b := newSearchingBox(t)
	for verb, stdout := range map[string]string{"status": "no claims", "attempt list": "no attempts", "attempt recover": "no open attempts"} {
		require.Equal(t, stdout, b.run(verb).exits(0, b.path(".fencepost"), "--store").stdout)
		require.Equal(t, "[]", b.run(verb+" --json").ok())
	}
	require.NotContains(t, b.run("claim --lock db --ttl 1ms").exits(1).stderr, "store")
	b.run("attempt run --run-id ../x -- true").exits(1)
	b.requireEmpty()
	for i, verb := range []string{"claim --lock db --ttl 10ms --wait 1m", "run --lock db -- true", runJob + " true"} {
		fresh := b.in(fmt.Sprint(i))
		fresh.run(verb).exits(0, "the store "+fresh.path(".fencepost"), "--store")
		fresh.run(verb).ok()
	}
	b.script("git init -q repo && cd repo && fencepost claim --lock db").ok()
}

func TestAPermissionErrorNamesTheStore(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	b := newSearchingBox(t)
	b.in("closed").run("claim --lock db").exits(0)
	b.script("git init -q repo; chmod 755 . closed repo").ok()
	for _, verb := range []string{"claim --lock db", "run --lock db -- true", runJob + " true"} {
		b.in("repo").scriptAsOther("fencepost "+verb).exits(1, "the store is "+b.path("repo/.git/fencepost"), "--store")
	}
	for _, verb := range []string{"claim --lock db", "status", "check 1", runJob + " true", "attempt list", "attempt recover", "attempt gc"} {
		r := b.in("closed").scriptAsOther("fencepost " + verb)
		require.NotZero(t, r.status, verb)
		require.Contains(t, r.stderr, "the store is "+b.path("closed/.fencepost"), verb)
	}
}

func TestAnotherUsersEntryInASharedDirectoryIsPassedOver(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	t.Parallel()
	for _, plant := range []string{"mkdir .fencepost", "mkdir .git", "git init -q", "git init -q --bare", "echo nonsense > .git", "ln -s /var .fencepost"} {
		t.Run(plant, func(t *testing.T) {
			b := newSearchingBox(t)
			require.NoError(t, os.Chmod(b.dir, 0o777|os.ModeSticky))
			b.with("HOME=/nonexistent", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0=*").scriptAsOther(plant + " && mkdir theirs").exits(0)
			b.in("mine").run("claim --lock db").exits(0)
			require.DirExists(t, b.path("mine/.fencepost/log"))
		})
	}
}

func TestRootInAUsersProjectFindsThatUsersStore(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	b := newSearchingBox(t)
	require.NoError(t, os.Chmod(b.dir, 0o777|os.ModeSticky))
	b.scriptAsOther("mkdir sub && fencepost claim --lock db --ttl 1h").exits(0)
	b.in("sub").run("claim --lock db").refused(3)
}

func TestAStoreThatRootMakesIsTheProjectOwners(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	t.Parallel()
	for _, verb := range []string{"claim --lock x", "run --lock x -- true"} {
		t.Run(verb, func(t *testing.T) {
			b := newBox(t).with("FENCEPOST_STORE=var/lib/store")
			require.NoError(t, os.Chown(b.dir, otherUser, otherUser))
			b.run(verb).exits(0)
			require.Equal(t, "4242\n4242\n4242\n4242", b.script("stat -c %u var var/lib var/lib/store var/lib/store/.gitignore").ok())
			b.scriptAsOther("fencepost run --lock db -- true").ok()
		})
	}
}

func TestASmallBareNumberIsStillMillisecondsButWarns(t *testing.T) {
	b := newBox(t)
	b.run("claim --lock db --ttl 1h").ok()
	b.run("claim --lock db --wait 30").refused(3, "--wait 30 means 30 milliseconds", "30s")
	b.run("claim --lock other --ttl 999").ok()
	terminal, err := pty.Start(b.command(b.bin, "claim", "--lock", "third", "--ttl", "999"))
	require.NoError(t, err)
	defer func() { _ = terminal.Close() }()
	shown, _ := io.ReadAll(terminal) // it ends with EIO when the command does
	require.Contains(t, string(shown), "--ttl 999 means 999 milliseconds")
	b.run("attempt run --run-id job --wait 5 -- true").exits(0, "--wait 5 means")
	for i, flags := range []string{"--wait 0", "--wait 1000", "--wait 30ms", "--wait 30 --wait 1s"} {
		b.run(fmt.Sprintf("claim --lock %d %s", i, flags)).ok()
	}
}

func TestNoNewStoreIsBegunBesideAJobWhoseStoreHasGone(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"rm -rf .git", "rm -rf .git; git init -q", "mv .git old"} {
		t.Run(change, func(t *testing.T) {
			top := newSearchingBox(t)
			top.script("git init -q").ok()
			b := top.in("sub")
			job := b.startWorker(runJob)
			top.script(change).ok()
			for _, verb := range []string{runJob + " echo ran", "attempt run -- echo ran", "claim --lock db", "attempt recover"} {
				b.run(verb).refused(3, "still running", "--store")
			}
			top.run(runJob, "echo", "ran").refused(3)

			job.Send("0")
			job.Wait()
			require.Equal(t, "ran", b.run(runJob, "echo", "ran").exits(0).stdout)
		})
	}
}

func TestAJobWhoseRecordsHaveGoneKeepsItsRunFromStartingAgain(t *testing.T) {
	t.Parallel()
	for _, change := range []string{"rm -rf store", "rm -rf store; mv copy store", "rm -rf store/attempts/job", "mv store old"} {
		t.Run(change, func(t *testing.T) {
			b := newBox(t)
			b.run(runJob, "true").ok()
			b.script("cp -a store copy").ok()
			job := b.startWorker(runJob)
			job.Kill() // the keeper is enough
			b.script(change).ok()
			for _, verb := range []string{runJob + " echo ran", "attempt run --run-id job --once -- echo ran", "attempt recover job"} {
				b.run(verb).refused(3, fmt.Sprintf("pid %d", job.keeper), "deleted or replaced")
			}
			b.run("attempt run --run-id other -- true").ok()

			waiter := b.start("attempt run --run-id job --wait 1m -- echo ran")
			job.Send("0")
			require.Equal(t, "ran", b.finish(waiter).exits(0).stdout)
		})
	}
}

func TestAControllerWhoseStoreWasDeletedDoesNotReportItsSuccessorsSuccess(t *testing.T) {
	b := newBox(t)
	old := b.startWorker(runJob)
	old.Freeze()
	b.script("rm -rf store").ok()
	old.Send("7")
	b.run("attempt run --run-id job --wait 1m -- true").ok()
	old.Thaw()
	b.finish(old.Child).exits(1, "another attempt has taken its epoch")
}

func TestAFirstJobThatCleansItsStoreAwayStillKeepsItsRetryOut(t *testing.T) {
	b := newSearchingBox(t)
	b.startWorker(runJob)
	testhelpers.Until(t, "the directory is locked", func() bool {
		return b.script(`grep -q "OFDLCK.*:$(stat -c %i .) " /proc/locks`).status == 0
	})
	b.script("git init -q && git clean -qfdx").ok()
	require.NoDirExists(t, b.path(".fencepost"))
	b.run(runJob, "echo", "ran").refused(3, "still running")
}

func TestFirstJobsThatStartTogetherShareTheNewStore(t *testing.T) {
	b := newSearchingBox(t)
	b.script(`git init -q; for i in 1 2 3 4 5 6; do fencepost run --lock "$i" -- true || echo refused & done; wait`).refused(0)
}

func TestADirectoryInASharedStoreIsNeverSeenClosed(t *testing.T) {
	b := newBox(t)
	require.NoError(t, os.Chmod(b.in("store").dir, 0o770|os.ModeSetgid))
	// The command is killed at the point where it would open its first directory to the group.
	strace := testhelpers.Need(t, "strace")
	b.finish(testhelpers.StartCmd(t, b.command(strace, "-f", "-e", "trace=fchmod", "-e", "inject=fchmod:signal=KILL:error=EIO", b.bin, "claim", "--lock", "db"))).exits(137)
	b.run("claim --lock db").ok()
	require.Equal(t, "2770", b.script("stat -c %a store/log").ok())
}
