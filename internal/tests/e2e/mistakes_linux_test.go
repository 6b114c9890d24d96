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

func TestAnEmptyPipeEmptiesNoFile(t *testing.T) {
	b := newBox(t)
	b.write("f", "old")
	token := b.run("claim --file f --file new --ttl 1h").ok()
	write := "fencepost write --file f " + token
	for _, script := range []string{"false | %s", "%s < <(false)", "mkfifo fifo; true >fifo & %s <fifo"} {
		b.script(fmt.Sprintf(script, write)).refused(1, "the file is unchanged", "/dev/null")
	}
	sockets, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, syscall.Close(sockets[1]))
	socket, cmd := os.NewFile(uintptr(sockets[0]), "socket"), b.command(b.bin, "write", "--file", "f", token)
	defer func() { _ = socket.Close() }()
	cmd.Stdin = socket
	require.EqualError(t, cmd.Run(), "exit status 1")
	require.Equal(t, "old", b.read("f"))

	b.script("true | fencepost write --file new " + token).ok()
	for _, meant := range []string{" </dev/null", " <new", " -- true"} {
		b.write("f", "old")
		b.script(write + meant).ok()
		require.Empty(t, b.read("f"))
	}
}

func TestWriteSaysThatTheOwnerIsLost(t *testing.T) {
	testhelpers.NeedRoot(t, "to act as another user")
	b := newBox(t)
	b.script(fmt.Sprintf("echo old >f; chmod 666 f; chown %d .", otherUser)).ok()
	const write = `echo new | fencepost run --file f -- sh -c 'fencepost write --json --file f "$FENCEPOST_TOKEN"'`
	require.Contains(t, b.scriptAsOther(write).exits(0, "the owner of", "could not be kept").stdout, `"ownerChanged":true`)
	require.NotContains(t, b.scriptAsOther(write).ok(), "ownerChanged")
}

func TestAVerbWhoseResultIsItsOutputRefusesAClosedStdout(t *testing.T) {
	b := newBox(t)
	for _, verb := range []string{"claim --lock x", "claim --lock x --json", "fence create f --run-id a"} {
		b.script("fencepost "+verb+" >&-").refused(1, "stdout is closed")
	}
	b.script("fencepost claim --lock x <&- >&- 2>&-").refused(1)
	b.script("fencepost status 1<>/dev/null").exits(0) // as under Python's subprocess.DEVNULL
	b.requireEmpty()

	b.script("fencepost claim --lock x --ttl 1h >/dev/null").ok()
	b.run("claim --lock x").refused(3)
	b.script("fencepost claim --lock y --holder me --ttl 1h >&- && fencepost release --holder me --lock y >&-").ok()
}

func TestAValueThatIsOneOfTheVerbsFlagsIsAUsageError(t *testing.T) {
	b := newBox(t)
	for _, line := range []string{
		"claim --lock --shared", "claim --lock --ttl=1h", "claim --lock x --why -h", "claim --file --help", "claim --lock x --owner --store=s",
		"--store --json status", "status --holder --watch", "run --lock --shared -- touch ran", "run --lock x --why -- touch -- ran",
		"attempt run --publish --once -- touch ran", "attempt run --run-id a --once-key --log -- touch ran", "fence create f --run-id a --worker --epoch=2",
	} {
		b.run(line).exits(1, "needs a value")
	}
	require.Equal(t, "usage", b.run("claim --lock --json").exits(1).errorCode())
	b.requireEmpty()

	b.run("claim --ttl 1h --lock=--shared --why --force").ok()
	require.Regexp(t, `lock +--shared .* --force`, b.run("status").ok())
	require.Equal(t, "--lock --shared", b.run("run --lock y -- echo --lock --shared").ok())
}

func TestTheEndOfAWaitInBareMillisecondsSaysHowLongItWas(t *testing.T) {
	b := newBox(t)
	b.run("claim --lock x --ttl 1h").ok()
	w := b.startWorker("attempt run --run-id job --")
	b.write("fence.json", string(b.latest().Fence))
	var waiters []*testhelpers.Child
	for _, line := range []string{"claim --lock x %s", "run --lock x %s -- true", "attempt run --run-id job %s -- true", "attempt recover job %s", "fence try fence.json %s"} {
		waiters = append(waiters, b.start(fmt.Sprintf(line, "--wait 1020")))
	}
	for _, waiter := range waiters {
		b.finish(waiter).exits(3, "waited 1.02s", "for 17 minutes, write --wait 17m")
	}
	w.Send("0")
	require.NotContains(t, b.run("claim --lock x --wait 10ms").exits(3).stderr, "waited")
	require.NotContains(t, b.run("run --lock y --wait 1 --", sh("exit 3")...).exits(3).stderr, "waited")
}

func TestAHugeValueIsCutInEveryMessage(t *testing.T) {
	testhelpers.Slow(t, "trying every flag")
	b := newBox(t)
	for _, huge := range []string{strings.Repeat("x", 100_000), strings.Repeat("é y/\x01", 16_000)} {
		for _, line := range []string{
			"attempt run --publish @ -- true", "attempt run --report @ -- true", "attempt run --run-id @ -- true", "attempt run --workspace-root @ -- true",
			"claim --lock x --store @", "claim --lock x --ttl @ --json", "claim --file @ --json", "status --cwd @ --json", "run --lock x -- @",
			"attempt list @ --json", "fence try @ --json", "check @", "@", "status @", "completion @", "init --agent @", "hook @", "help @",
		} {
			args := strings.Fields(line)
			for i := range args {
				args[i] = strings.Replace(args[i], "@", huge, 1)
			}
			r := b.run("", args...)
			require.NotEmpty(t, r.stdout+r.stderr, line)
			require.Less(t, len(r.stdout+r.stderr), 5000, line)
		}
	}
}

func TestAReasonIsMaskedBeforeItIsStored(t *testing.T) {
	b := newBox(t)
	const why, masked = "postgres://app:hunter2@db", "postgres://app:***@db"
	token := b.run("claim --lock x --ttl 1h --why", why).ok()
	require.Contains(t, b.run("status").ok(), masked)
	b.run("claim --lock x").refused(3, masked)
	b.run("break "+token+" --why", why).ok()
	b.run("check", token).exits(3, masked)
	require.Contains(t, b.run("run --lock y --why "+why+" -- fencepost status").ok(), masked)

	for range 2 {
		b.run("attempt run --run-id job -- true").ok()
	}
	require.NoError(t, os.RemoveAll(b.path("store/attempts/job/2")))
	require.Contains(t, b.run("attempt abandon job --json --why", why).exits(0).stdout, masked)

	require.NoError(t, filepath.WalkDir(b.path("store"), func(path string, _ os.DirEntry, err error) error {
		if info, _ := os.Lstat(path); err == nil && info.Mode().IsRegular() {
			data, _ := os.ReadFile(path)
			require.NotContains(t, string(data), "hunter2", path)
		}
		return err
	}))
}

func TestAReasonIsMaskedOnEtcd(t *testing.T) {
	b, _ := newEtcdBox(t)
	token := b.run("claim --lock x --ttl 1h --why postgres://app:hunter2@db").ok()
	require.Contains(t, b.run("status").ok(), "postgres://app:***@db")
	b.run("break --why password=hunter2", token).ok()
	b.run("release", token).refused(3, "password=***")
}
