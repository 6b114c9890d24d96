package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// These tests run the recipes of docs/scheduling.md.

// recipes returns what a pattern's group matches in that page, each time.
func recipes(t *testing.T, pattern string) (texts []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(readDoc(t, "docs/scheduling.md"), -1) {
		texts = append(texts, match[1])
	}
	require.NotEmpty(t, texts, pattern)
	return texts
}

// inBox points the paths of a recipe at a box's own.
func (b *box) inBox(recipe string) string {
	return strings.NewReplacer("/usr/local/bin/backup", b.path("backup"), "/usr/local/bin/fencepost", b.bin,
		"PATH=/usr/local/bin", "PATH="+b.path("bin")+":"+filepath.Dir(b.bin), "/var/lib/backup/fencepost", b.path("store"), "/run/lock", b.dir).Replace(recipe)
}

// fixDate puts a date in the box's bin at which midnight cannot pass.
func (b *box) fixDate() { b.write("bin/date", "#!/bin/sh\n[ \"$1\" = +%F ] && echo 2026-03-02\n") }

func TestSystemdAcceptsTheUnitsInTheDocs(t *testing.T) {
	b := newBox(t)
	analyze := testhelpers.Need(t, "systemd-analyze")
	units := recipes(t, "(?s)```ini\n# (.*?)```")
	require.Len(t, units, 2)
	args := []string{"verify", "--man=no"}
	for _, unit := range units {
		name, text, _ := strings.Cut(unit, "\n")
		require.NoError(t, os.WriteFile(b.path(name), []byte(text), 0o644))
		args = append(args, b.path(name))
	}
	out, err := b.command(analyze, args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.NotContains(t, string(out), "backup.", "a setting that it ignores is only a warning")
}

func TestUnderSystemdAUnitThatIsStoppedOrKilledIsRunAgain(t *testing.T) {
	testhelpers.Slow(t, "starting systemd")
	testhelpers.NeedRoot(t, "to give systemd a control group")
	testhelpers.Need(t, "systemctl")
	b := newBox(t)
	b.write("backup", "#!/bin/sh\ncd "+b.dir+"; touch try$FENCEPOST_EPOCH; [ $FENCEPOST_EPOCH -gt 2 ] || sleep 600\n")
	for _, unit := range recipes(t, "(?s)```ini\n# (.*?)```") {
		name, text, _ := strings.Cut(b.inBox(unit), "\n")
		b.write("units/"+name, strings.NewReplacer("User=backup\n", "", "OnCalendar=", "OnActiveSec=0\nAccuracySec=1ms\nOnCalendar=").Replace(text))
	}
	for _, name := range []string{"default", "basic"} {
		b.write("units/"+name+".target", "[Unit]\n")
	}
	// This is a user's manager, which sees only those units, and only a control group that is made for it.
	b.write("inside", `set -e; mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run; mkdir -p /run/systemd/system /run/user
		export HOME=$PWD XDG_RUNTIME_DIR=/run/user SYSTEMD_UNIT_PATH=$PWD/units SYSTEMD_GENERATOR_PATH=/run/none; unset DBUS_SESSION_BUS_ADDRESS
		await() { for i in $(seq 1000); do "$@" && return; sleep 0.03; done; echo "never: $*"; ctl status backup.service backup.timer; exit 1; }
		ctl() { systemctl --user "$@"; }
		/lib/systemd/systemd --user & await ctl start backup.timer
		await test -e try1; ctl stop backup.service
		ctl start --no-block backup.service; await test -e try2; ctl kill --kill-whom=main --signal=KILL backup.service
		await ctl is-failed backup.service; ctl start backup.service`)
	const outside = `own=$(findmnt -fno TARGET -t cgroup2)$(sed -n 's/^0:://p' /proc/self/cgroup); group=$(mktemp -d "$own/systemd-XXXXXX") || exit 9
		sh -c 'echo $$ >"$0/cgroup.procs" && exec unshare --cgroup --mount --net --pid --fork --kill-child --mount-proc sh inside' "$group"
		status=$?; find "$group" -depth -type d -delete; exit $status`
	out, err := b.command("sh", "-c", outside).CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Regexp(t, `backup +1 +interrupted .* signal .*\nbackup +2 +interrupted .* crash .*\nbackup +3 +finished +0`, b.run("attempt list").ok())
	b.run("jobs backup --check").exits(0)
}

func TestCommandLinesInTheRecipesRunOnceADay(t *testing.T) {
	b := newBox(t)
	b.write("backup", "#!/bin/sh\necho ran >>ran\n")
	b.fixDate()
	lines := recipes(t, `(?m)(?:^30 \* \* \* \* |^ExecStart=|command: \[sh, -c, ')(.*?)(?:'\])?$`)
	require.Len(t, lines, 3)
	unescape := strings.NewReplacer(`\%`, "%", "%%", "%", "$$", "$")
	for _, line := range lines {
		b.script("PATH=$PWD/bin:$PATH; " + unescape.Replace(b.inBox(line))).exits(0)
	}
	require.Equal(t, "ran\n", b.read("ran"))
}

func TestCronMailsOnlyTheFailure(t *testing.T) {
	testhelpers.Slow(t, "starting cron")
	testhelpers.NeedRoot(t, "to run cron")
	b := newBox(t)
	b.fixDate()
	b.write("backup", "#!/bin/sh\ncd "+b.dir+"; echo $FENCEPOST_EPOCH >>ran; echo try $FENCEPOST_EPOCH; [ $FENCEPOST_EPOCH != 1 ]\n")
	b.write("sendmail", "#!/bin/sh\ncat >>"+b.path("mail")+"\n")
	b.write("crontab", strings.Replace(b.inBox(recipes(t, "(?s)```crontab\n(.*?)```")[0]), "30 * * * *", "@reboot", 1))
	// This cron sees no other table and no real mailer. It has done the job once the run's memory or its epoch
	// shows a start, and it has no child left.
	const script = `set -e; cp "$0" cron; touch empty; mount --bind empty /etc/crontab 2>/dev/null || true
		for dir in /run /var/spool /usr/sbin /etc/cron.d; do mkdir -p $dir; mount -t tmpfs -o mode=755 tmpfs $dir; done
		cp sendmail /usr/sbin; mkdir -p /var/spool/cron/crontabs; install -m 600 crontab /var/spool/cron/crontabs/root
		rm -f started; { echo "@reboot touch $PWD/started"; } >>/var/spool/cron/crontabs/root
		./cron -f & until [ -e started ]; do sleep 0.02; done
		while grep -qsE '^[0-9]+ \((sh|fencepost|sendmail|cron)\) [^Z] '"$!"' ' /proc/[0-9]*/stat; do sleep 0.02; done`
	words := append(unshare(t, "--mount --net --pid --fork --kill-child --mount-proc"), "sh", "-c", script, testhelpers.Need(t, "cron"))
	for range 3 { // a failure, a success and a skip
		out, err := b.command(words[0], words[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	require.Equal(t, "1\n2\n", b.read("ran"))
	require.Equal(t, 1, strings.Count(b.read("mail"), "Subject:"))
	require.Contains(t, b.read("mail"), "\ntry 1\nfencepost: run backup epoch 1 failed")
	b.run("jobs backup --check").exits(0)
}

func TestAJobThatMovesFromFlockExcludesBothKindsOfStart(t *testing.T) {
	b := newBox(t)
	testhelpers.Need(t, "flock")
	b.write("backup", `#!/bin/sh
		flock -n backup.lock true; echo $? >seen; fencepost attempt run --run-id backup -- true; echo $? >>seen`)
	b.script(b.inBox(recipes(t, `(?m)^(flock .*)$`)[0])).exits(0)
	require.Equal(t, "1\n3\n", b.read("seen"))
}

func TestAContainerThatIsKilledIsReplacedOverItsVolume(t *testing.T) {
	b, e := newBox(t), startEngine(t)
	b.write("backup", "#!/bin/sh\necho epoch $FENCEPOST_EPOCH; [ $FENCEPOST_EPOCH != 1 ] || sleep 600\n")
	// The binary is built anew, since the image has no C library.
	build := exec.Command("go", "build", "-o", b.path("fencepost"), "github.com/fencepost/fencepost/cmd/fencepost")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)
	line := strings.Replace(recipes(t, `(?m)^docker (run .*)$`)[0], "IMAGE", "--network none -v "+b.dir+":/usr/local/bin job", 1)

	first := testhelpers.StartCmd(t, e.docker(strings.Fields(line)...))
	said, _ := first.Next()
	require.Equal(t, "epoch 1", said, first.Stderr())
	rival := e.docker(strings.Fields(line)...)
	out, _ = rival.CombinedOutput()
	require.Equal(t, 3, rival.ProcessState.ExitCode(), "%s", out)

	e.must("kill " + e.must("ps -q"))
	require.Equal(t, 137, b.finish(first).status)
	require.Contains(t, e.must(line), "epoch 2")
	container, _, _ := strings.Cut(line, " attempt run")
	// The proof is a scan if the kernel has given the dead container's namespace number to the next.
	require.Regexp(t, `backup +1 +interrupted +- +(namespace|scan) .*\nbackup +2 +finished +0`, e.must(container+" attempt list"))
	e.must(container + " jobs backup --check")
}
