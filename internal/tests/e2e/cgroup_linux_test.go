package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// enter returns the words that run a command in a control group.
func enter(group string) []string {
	return []string{"/bin/sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, group}
}

// noCgroups returns the words that run a command where it can make no control group: in one that
// allows none beneath it. It returns none where that is so anyway.
func noCgroups(t *testing.T) []string {
	group := testhelpers.Cgroup(t)
	if group == "" {
		return nil
	}
	require.NoError(t, os.WriteFile(group+"/cgroup.max.descendants", []byte("0"), 0))
	return enter(group)
}

// startingIn returns a box whose fencepost starts in a control group.
func (b *box) startingIn(group string) *box {
	return b.through(filepath.Base(group)+".sh", enter(group)...)
}

// withoutCgroups returns a box in which only the marks tie a process to its tree.
func (b *box) withoutCgroups() *box { return b.through("no-cgroups.sh", noCgroups(b.t)...) }

// newCgroupBox returns a box whose fencepost makes its control groups in parent, where no other
// test does.
func newCgroupBox(t *testing.T) (_ *box, parent string) {
	b := newBox(t)
	if parent = testhelpers.Cgroup(t); parent == "" || os.Geteuid() != 0 {
		testhelpers.Missing(t, "root, and control groups of version 2")
	}
	return b.startingIn(parent), parent
}

// escapee is a script whose child becomes another user, drops every mark and descriptor of its
// tree, ignores TERM and loses its parent, as a daemon that is started through runuser does. It
// says its pid.
func escapee(t *testing.T) string {
	return fmt.Sprintf(`(%s -c 'ulimit -Sx unlimited; exec 100<&-; exec env -i setsid %s --reuid 65534 --regid 65534 --clear-groups sh -c "$0"' 'trap "" TERM; echo $$; exec sleep 600' &); `,
		testhelpers.Need(t, "bash"), testhelpers.Need(t, "setpriv"))
}

// startEscapee leaves only such a process: the wrapper, the keeper and the command are killed.
func (b *box) startEscapee(line string) (pid int) {
	job := b.greet(b.start(line, sh(announce+escapee(b.t)+"read _")...))
	pid = b.adopt(job.Line())
	job.orphan(b.t)
	kill(b.t, job.pid)
	return pid
}

func TestChildThatChangedUserAndShedEveryMarkIsFoundAndStopped(t *testing.T) {
	b, parent := newCgroupBox(t)
	pid := b.startEscapee(runJob)
	require.Equal(t, []int{pid}, b.recoverJob(3).pids())
	b.run(runJob, printEpoch...).refused(3)
	b.recoverJob(0, "--kill", "--grace", "10ms").requireSettled(t, "interrupted", "cgroup")
	require.False(t, testhelpers.Alive(pid))
	require.Empty(t, testhelpers.CgroupsIn(parent))

	pid = b.startEscapee("run --lock job --")
	require.Equal(t, "gone", b.run("run --lock job --grace 10ms --", isGone(pid)...).ok())
	require.Empty(t, testhelpers.CgroupsIn(parent))
}

func TestWithoutACgroupSuchAChildIsNotFound(t *testing.T) {
	b, parent := newCgroupBox(t)
	require.NoError(t, os.WriteFile(parent+"/cgroup.max.descendants", []byte("0"), 0))
	pid := b.startEscapee(runJob)
	b.recoverJob(0).requireSettled(t, "interrupted", "scan")
	require.True(t, testhelpers.Alive(pid))
}

func TestCgroupIsFoundFromAnotherNamespaceOrWithoutItsMount(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"another namespace and mount": `mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/own && mount -t cgroup2 none /sys/fs/cgroup/own`,
		"no mount":                    `mount -t tmpfs none /sys/fs/cgroup`,
	} {
		t.Run(name, func(t *testing.T) {
			b, _ := newCgroupBox(t)
			pid := b.startEscapee(runJob)
			plain := &box{t: t, dir: b.dir, bin: testhelpers.Binary(t, "cmd/fencepost"), env: b.env}
			apart := plain.through("apart.sh", append(unshare(t, "--cgroup --mount"), "sh", "-c", script+` && exec "$@"`, "sh")...).startingIn(testhelpers.Cgroup(t))
			require.Equal(t, []int{pid}, apart.recoverJob(3).pids())
			// The group itself cannot be asked from there, so the proof does not claim it.
			apart.recoverJob(0, "--kill", "--grace", "10ms").requireSettled(t, "interrupted", "scan")
			require.False(t, testhelpers.Alive(pid))
		})
	}
}

func TestPopulatedCgroupRulesOutTheWeakerProofInAnotherPIDNamespace(t *testing.T) {
	b, _ := newCgroupBox(t)
	pid := b.startEscapee(runJob)
	held := decode[[]report](b.finish(b.elsewhere("attempt recover job --json --strict=false")).exits(3))
	require.Contains(t, held[0].Reason, "what is in its control group")
	require.True(t, testhelpers.Alive(pid))
}

func TestProcessThatIsMovedOutOfItsCgroupIsStillFoundByItsMarks(t *testing.T) {
	b, parent := newCgroupBox(t)
	job := b.greet(b.start(runJob, shed(t, true, false, false)...))
	require.NoError(t, os.WriteFile(parent+"/cgroup.procs", fmt.Append(nil, job.pid), 0))
	job.orphan(t)
	require.Equal(t, []int{job.pid}, b.recoverJob(3).pids())
	b.recoverJob(0, "--kill")
	require.False(t, testhelpers.Alive(job.pid))
}

func TestUserWithADelegatedCgroupStopsAProcessThatItMayNotSignal(t *testing.T) {
	b, parent := newCgroupBox(t)
	const user = 4321
	for _, path := range []string{parent, parent + "/cgroup.procs", b.in("store").dir} {
		require.NoError(t, os.Chown(path, user, user))
	}
	require.NoError(t, os.Chmod(b.dir, 0o755))
	plain := &box{t: t, dir: b.dir, bin: testhelpers.Binary(t, "cmd/fencepost"), env: b.env}
	b = plain.through("user.sh", testhelpers.Need(t, "setpriv"), fmt.Sprint("--reuid=", user), fmt.Sprint("--regid=", user), "--clear-groups").startingIn(parent)
	job := b.greet(b.start(runJob, sh(announce+"read _")...))

	// One of root's is in the group, as after sudo.
	group, err := os.Open(filepath.Join(parent, testhelpers.CgroupsIn(parent)[0]))
	require.NoError(t, err)
	defer func() { _ = group.Close() }()
	cmd := b.command("sleep", "600")
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(group.Fd())}
	roots := testhelpers.StartCmd(t, cmd)
	job.orphan(t)
	b.recoverJob(0, "--kill", "--grace", "10ms")
	require.False(t, testhelpers.Alive(roots.Pid()))
}

// ownGroup is a script that says which control group it is in.
const ownGroup = `sed -n 's/^0:://p' /proc/$$/cgroup`

func TestEachTreeHasACgroupThatGoesWithIt(t *testing.T) {
	b, parent := newCgroupBox(t)
	one := "/" + filepath.Base(parent) + `/fencepost-[0-9a-f]{16}`
	for _, line := range []string{"attempt run --", "run --lock job --", "attempt run --isolate --", "run --lock job --sandbox --"} {
		require.Regexp(t, one+"$", b.run(line, sh(ownGroup)...).ok(), line)
		require.Empty(t, testhelpers.CgroupsIn(parent), line)
	}
	require.Regexp(t, one+`/fencepost-[0-9a-f]{16}$`, b.run("attempt run -- fencepost run --lock job --", sh(ownGroup)...).ok())
	b.run("attempt run -- /missing").exits(127)
	b.run("attempt run --timeout 10ms --grace 10ms --", sh("trap '' TERM; sleep 600")...).exits(124)
	// The check starts after the command's group has been killed.
	b.run("attempt run --publish out --linger 0 --grace 10ms --verify true --", sh(`trap '' TERM; echo whole >$FENCEPOST_OUTPUT; sleep 600 &`)...).exits(0)
	require.Equal(t, "whole\n", b.read("out"))
	require.Empty(t, testhelpers.CgroupsIn(parent))
}

func TestDaemonThatALeaseLeavesRunningLeavesItsCgroup(t *testing.T) {
	b, parent := newCgroupBox(t)
	daemon := b.adopt(b.run("run --lock job --", sh(`setsid sleep 600 >/dev/null 2>&1 & echo $!`)...).ok())
	require.Empty(t, testhelpers.CgroupsIn(parent))
	members, err := os.ReadFile(parent + "/cgroup.procs")
	require.NoError(t, err)
	require.Equal(t, fmt.Sprint(daemon), strings.TrimSpace(string(members)))
}

func TestNextTreeRemovesTheEmptyCgroupsThatKillsHaveLeft(t *testing.T) {
	b, parent := newCgroupBox(t)
	require.NoError(t, os.Mkdir(parent+"/fencepost-of-somebody-else", 0o755))
	dead, live := b.startWorker("run --lock dead --"), b.startWorker("run --lock live --")
	dead.orphan(t)
	kill(t, dead.pid)
	testhelpers.Until(t, "only the live tree's group and the stranger are left", func() bool {
		b.run("run --lock another -- true").ok()
		return len(testhelpers.CgroupsIn(parent)) == 2
	})
	b.finish(live.Child).ok()
	require.Equal(t, []string{"fencepost-of-somebody-else"}, testhelpers.CgroupsIn(parent))
}

func TestDoctorSaysWhetherTreesGetACgroup(t *testing.T) {
	b, parent := newCgroupBox(t)
	b = b.with("HOME=" + b.in("home").dir)
	require.Regexp(t, `(?m)^cgroup +yes`, b.run("doctor").exits(0).stdout)
	require.Empty(t, testhelpers.CgroupsIn(parent))
	require.NoError(t, os.WriteFile(parent+"/cgroup.max.descendants", []byte("0"), 0))
	require.Regexp(t, `(?m)^cgroup +no +make a control group`, b.run("doctor").exits(0).stdout)
}

func TestWhereClone3IsRefusedATreeRunsWithoutACgroup(t *testing.T) {
	b, parent := newCgroupBox(t)
	b.refusing("clone3").run(runJob, role("env", "FENCEPOST_EPOCH")...).ok()
	require.NotContains(t, b.read("store/attempts/job/1/identity"), `"cgroup"`)
	require.Empty(t, testhelpers.CgroupsIn(parent))
}
