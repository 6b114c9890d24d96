package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// A member is a user who runs the command in a box. All members are in one group.
type member struct {
	*box
	uid, gid uint32
}

const membersGroup = 4400

// echoEpoch needs no test binary, which other users may not be able to run.
var echoEpoch = sh("echo $FENCEPOST_EPOCH")

func newBoxOfMembers(t *testing.T) (b *box, ann, bob member) {
	testhelpers.NeedRoot(t, "to be several users")
	b = newBox(t)
	require.NoError(t, os.Chmod(b.dir, 0o755))
	return b, member{b, 65534, 65534}, member{b, 4402, 4402}
}

func (m member) start(line string, args ...string) *testhelpers.Child {
	cmd := m.command(m.bin, append(strings.Fields(line), args...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: m.uid, Gid: m.gid, Groups: []uint32{membersGroup}}}
	return testhelpers.StartCmd(m.t, cmd)
}

func (m member) run(line string, args ...string) result {
	m.t.Helper()
	return m.finish(m.start(line, args...))
}

func (m member) owns(name string, mode fs.FileMode) {
	require.NoError(m.t, os.Chown(m.in(name).dir, int(m.uid), membersGroup))
	require.NoError(m.t, os.Chmod(m.path(name), mode))
}

func (m member) requireOwnsAll(name string) {
	require.NoError(m.t, filepath.Walk(m.path(name), func(path string, info fs.FileInfo, err error) error {
		require.NoError(m.t, err)
		require.Equal(m.t, m.uid, info.Sys().(*syscall.Stat_t).Uid, path)
		return nil
	}))
}

func TestRootLeavesNothingThatLocksAUserOut(t *testing.T) {
	b, ann, _ := newBoxOfMembers(t)
	elsewhere := b.in("roots").dir
	ann.owns(".", 0o755)

	b.run(runJob, echoEpoch...).refused(1, "nobody (user 65534)", "sudo -u nobody", "FENCEPOST_STORE")
	require.NoDirExists(t, b.path("store"))
	ann.run("claim --lock x").exits(0)
	b.run(runJob, echoEpoch...).refused(1, "sudo -u nobody")
	require.Equal(t, "1", ann.run(runJob, echoEpoch...).ok())
	for _, id := range []string{"job", "other"} {
		b.run("attempt run --run-id "+id+" -- echo ran").refused(1, "65534")
		b.run("attempt run --run-id "+id+" --workspace-root "+elsewhere+" -- echo ran").refused(1, "sudo -u nobody")
	}
	require.Equal(t, "2", ann.run(runJob, echoEpoch...).ok())

	// A controller that dies early leaves no head, and gc then makes one.
	require.NoError(t, os.RemoveAll(b.path("store/attempts/job/head")))
	require.Contains(t, b.run("attempt gc --older-than 0s").ok(), "removed: 1")
	b.recoverJob(0)
	ann.requireOwnsAll("store")
	require.Equal(t, "3", ann.run(runJob, echoEpoch...).ok())
}

func TestRootGoesOnInItsOwnStoreInAUsersProject(t *testing.T) {
	b, ann, _ := newBoxOfMembers(t)
	ann.owns(".", 0o755)
	b.in("store")
	require.Equal(t, "1", b.run(runJob, echoEpoch...).ok())
	// An earlier version could leave root's journal in a user's store.
	ann.owns("store", 0o700)
	b.run("attempt run -- true").ok()
}

func TestUsersOfAGroupsStoreKeepOnlyTheirOwnRunIDs(t *testing.T) {
	b, ann, bob := newBoxOfMembers(t)
	bob.owns("store", 0o770|fs.ModeSetgid)
	b.run("attempt run --run-id roots -- true").ok()
	job := b.greet(ann.start(runJob, sh(announce+"read _")...))

	bob.run("attempt run --run-id other -- true").ok()
	bob.run("attempt run --run-id other --", sh(`: >"$FENCEPOST_WORKSPACE/file"`)...).exits(0)
	bob.run("attempt run -- true").ok()
	require.Contains(t, bob.run("attempt gc --older-than 0s --purge").ok(), "removed: 2; workspaces purged: 1")
	require.Len(t, decode[[]report](bob.run("attempt list --json").exits(0)), 1)
	bob.run("attempt recover").exits(0, "runs of other users")
	bob.run(runJob, echoEpoch...).refused(5, "sudo -u nobody")
	bob.run("attempt recover job --kill").exits(5, "sudo -u nobody")
	bob.run("attempt abandon job --why test").exits(1, "sudo -u nobody")

	job.Send("")
	require.Zero(t, job.Wait())
	b.run(runJob, echoEpoch...).refused(1, "sudo -u nobody")
	ann.run("attempt run --run-id other -- echo ran").refused(5, "sudo -u '#4402'")
	require.Equal(t, "2", ann.run(runJob, echoEpoch...).ok())
}

func TestAPrivateJournalInAGroupsStoreNamesARemedyThatWorks(t *testing.T) {
	_, ann, bob := newBoxOfMembers(t)
	ann.owns("store", 0o700)
	ann.run(runJob, "true").ok()
	ann.owns("store", 0o770|fs.ModeSetgid)
	bob.run("attempt run --run-id other -- echo ran").refused(5, "chmod 2770")
	ann.owns("store/attempts", 0o770|fs.ModeSetgid)
	bob.run("attempt run --run-id other -- true").ok()
	require.Equal(t, "2", ann.run(runJob, echoEpoch...).ok())
}

func TestRootIsToldWhoCanEndAUsersAttempt(t *testing.T) {
	b, ann, _ := newBoxOfMembers(t)
	ann.owns("store", 0o700)
	job := b.greet(ann.start(runJob, sh(announce+"read _")...))
	require.NotContains(t, b.run("attempt recover job --kill").exits(5, "sudo -u nobody").stderr, "abandon")
	b.run("attempt abandon job --why test").exits(3, "sudo -u nobody")
	require.True(t, testhelpers.Alive(job.pid))
	job.orphan(t)
	kill(t, job.pid)
	b.run("attempt abandon job --why test").exits(1, "sudo -u nobody")
	ann.requireOwnsAll("store")
	ann.run("attempt recover job --kill").exits(0)
}

// politeJob exits with 0 when it is told to stop.
const politeJob = `trap 'rm -f "$FENCEPOST_WORKSPACE/scratch"; exit 0' TERM; ` + announce + `read _`

func TestKillEndsAnAttemptWhoseControllerIsStopped(t *testing.T) {
	t.Parallel()
	for name, words := range map[string]string{
		"recover": "attempt recover job --kill --wait 1m", "run": "attempt run --run-id job --kill --wait 1m -- true",
	} {
		for stopped := range 3 {
			t.Run(name+" with "+[]string{"the controller", "its command too", "its keeper too"}[stopped], func(t *testing.T) {
				b := newBox(t)
				job := b.greet(b.start(runJob, sh(politeJob)...))
				for _, pid := range []int{job.Pid(), job.pid, job.keeper}[:stopped+1] {
					testhelpers.FreezePid(t, pid)
				}
				b.run(words).exits(0, "resumed pid "+strconv.Itoa(job.Pid()))
				require.False(t, testhelpers.Alive(job.pid))
				require.Equal(t, "interrupted", b.list("job")[0].State)
				require.Equal(t, 1, job.Wait(), "its command has exited with 0, and has not done its work")
			})
		}
	}
}

// onSmallDisk runs a script with the store on a small disk. Its fill starts a job that
// fills the disk through a file in its workspace.
func onSmallDisk(b *box, script string) result {
	words := unshare(b.t, "--mount --pid --fork --kill-child --mount-proc")
	b.in("store")
	return b.finish(testhelpers.StartCmd(b.t, b.command(words[0], append(words[1:], sh(`
		mount -t tmpfs -o size=1m,mode=700 none store && mkfifo ready || exit 9
		polite=$1
		fill() {
			fencepost attempt run --run-id job -- sh -c "cat /dev/zero >\$FENCEPOST_WORKSPACE/$1; exec <>ready >ready; $polite" 2>/dev/null &
			read _ job <ready
		}
		`+script, strings.Replace(politeJob, "read _", "sleep 600 & wait", 1))...)...)))
}

func TestKillOnAFullDiskStopsTheJobAndSettlesIt(t *testing.T) {
	r := onSmallDisk(newBox(t), `fill big
		fencepost attempt recover job --kill --wait 1m || exit
		! kill -0 $job 2>/dev/null`)
	require.Contains(t, r.exits(0).stdout, "interrupted")
}

func TestAnAttemptWithNoRoomSetAsideNamesTheWorkspaceThatFillsTheDisk(t *testing.T) {
	r := onSmallDisk(newBox(t), `fill big
		rm store/attempts/job/1/.spare-*; cat /dev/zero 2>/dev/null >>$(echo store/workspaces/*/big)
		fencepost attempt recover job --kill --wait 1m >/dev/null; echo $?
		kill -0 $job 2>/dev/null && exit 8
		wait; rm store/workspaces/*/big
		fencepost attempt recover job`).exits(0, "the disk is full, and the workspace ", "/store/workspaces/job.1.")
	require.Regexp(t, `(?s)^5\n.*interrupted`, r.stdout)
}

func TestAJobThatFreesTheDiskAsItIsKilledHasNotFinished(t *testing.T) {
	r := onSmallDisk(newBox(t), `fill scratch
		fencepost attempt recover job --kill --wait 1m`).exits(0, "stopping it anyway")
	require.Contains(t, r.stdout, "interrupted")
}

func TestKillOnAFullDiskRecordsNoSuccessFromAnotherGroup(t *testing.T) {
	b, _, _ := newBoxOfMembers(t)
	// Without CAP_SYS_RESOURCE, the stop flag cannot be set on a keeper of another group.
	r := onSmallDisk(b, `fill scratch
		`+testhelpers.Need(t, "setpriv")+` --regid 4400 --clear-groups --bounding-set -sys_resource fencepost attempt recover job --kill --wait 1m`)
	require.Contains(t, r.exits(0, "stopping it anyway").stdout, "interrupted")
}
