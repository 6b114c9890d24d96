package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// newRootBox returns a box that other users can pass through.
func newRootBox(t *testing.T) *box {
	b := newBox(t)
	testhelpers.NeedRoot(t, "to run a command as another user")
	require.NoError(t, os.Chmod(b.dir, 0o755))
	return b
}

func ownerOf(t *testing.T, path string) uint32 {
	var stat syscall.Stat_t
	require.NoError(t, syscall.Lstat(path, &stat))
	return stat.Uid
}

const asOther = "attempt run --run-id job --user 4321:4322 "

func TestUserHasItsWorkspaceButNotTheStore(t *testing.T) {
	b := newRootBox(t)
	const script = `cd "$FENCEPOST_WORKSPACE" && echo x >file && rm file && echo $(id -u) $(id -G) $USER && ! ls "$0/attempts/job" && ! ls .. && ! kill -0 $PPID`
	for _, flags := range []string{"--", "--sandbox --", "--isolate --", "--in-workspace --"} {
		require.Equal(t, "4321 4322 4321", b.run(asOther+flags, "sh", "-c", script, b.path("store")).exits(0).stdout, flags)
		require.Equal(t, "removed", b.latest().Workspace.State)
	}
	require.Equal(t, "nobody nobody", b.run("attempt run --user nobody --", sh(`echo $(id -un) $LOGNAME`)...).ok())
}

func TestUserCanOpenItsStreamsByName(t *testing.T) {
	b := newRootBox(t)
	for _, flags := range []string{"--", "--log --", "--log --isolate --"} {
		require.Equal(t, "out", b.run(asOther+flags, sh(`echo out >/dev/stdout`)...).ok(), flags)
	}
}

func TestUsersWorkspaceIsTakenBackAfterACrash(t *testing.T) {
	b := newRootBox(t)
	job := b.greet(b.start(asOther+"--workspace-root roots/one --", sh(`echo half >$FENCEPOST_WORKSPACE/file; `+announce+"read _")...))
	workspace := b.latest().Workspace.Path
	require.EqualValues(t, 4321, ownerOf(t, workspace))
	job.orphan(t)
	require.Equal(t, "it is not empty", b.recoverJob(0, "--kill").Workspace.Reason)
	require.Zero(t, ownerOf(t, workspace))
	b.run("attempt gc --purge --older-than 0s").ok()
	require.NoDirExists(t, workspace)
}

func TestUserPublishesWhereOnlyRootMayWrite(t *testing.T) {
	b := newRootBox(t)
	b.write("backup", "old\n")
	b.run("attempt run --workspace-root .fencepost-workspaces-0 -- true").ok() // It makes the root private.
	b.run(asOther+"--publish backup --verify", `test $(id -u) = 4321`, "--", "sh", "-c", `echo new >$FENCEPOST_OUTPUT`).ok()
	require.Equal(t, "new\n", b.read("backup"))
	require.Zero(t, ownerOf(t, b.path("backup")))
	require.Equal(t, b.path(".fencepost-workspaces-0"), filepath.Dir(b.latest().Workspace.Path))
}

func TestUserCannotAimRootsPublicationElsewhere(t *testing.T) {
	b := newRootBox(t)
	b.write("backup", "old\n")
	b.write("roots", "root's own\n")
	require.NoError(t, os.Chmod(b.path("roots"), 0o666))
	private := b.in("private")
	const staging = `"$FENCEPOST_WORKSPACE/publish.${FENCEPOST_WORKSPACE##*.}"`
	for script, reason := range map[string]string{
		`echo new >$FENCEPOST_OUTPUT; ln -s "$0/private" ` + staging: "is a symbolic link",
		`echo new >$FENCEPOST_OUTPUT; mkdir ` + staging:              "belongs to user 4321",
		`ln -s "$0/roots" $FENCEPOST_OUTPUT`:                         "the output is a symbolic link",
		`ln "$0/roots" $FENCEPOST_OUTPUT`:                            "hard link to another user's file",
	} {
		b.run(asOther+"--publish backup --", "sh", "-c", script, b.dir).exits(1, reason)
		require.Equal(t, "interrupted", b.latest().State)
		require.Equal(t, "old\n", b.read("backup"))
		private.requireEmpty()
	}
}

func TestUserThatCannotBeHonouredStartsNothing(t *testing.T) {
	b := newRootBox(t)
	require.NoError(t, os.Mkdir(b.path("closed"), 0o700))
	for flags, reason := range map[string]string{
		"--user no-such-user":         "unknown user no-such-user",
		"--user 4321":                 "numbers as UID:GID",
		"--user nobody:no-such-group": "unknown group",
		"--user 4294967295:0":         "unknown user",
		"--user=":                     "unknown user",
		"--user nobody --workspace-root closed/root": "cannot enter " + b.path("closed/root"),
	} {
		b.run("attempt run "+flags+" -- echo ran").refused(1, reason)
	}
	b.with("TMPDIR="+b.path("closed")).run("attempt run --user nobody --sandbox -- echo ran").refused(1, "set TMPDIR")
	require.Empty(t, b.list())

	require.NoError(t, os.Chown(b.in("store").dir, 4321, 4321))
	user := b.through("user.sh", testhelpers.Need(t, "setpriv"), "--reuid=4321", "--regid=4321", "--clear-groups")
	user.run("attempt run --user nobody -- echo ran").refused(1, "only root")
	require.Equal(t, "ran", user.run("attempt run --user 4321:4321 -- echo ran").ok())
}
