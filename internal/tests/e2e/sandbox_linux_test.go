package e2e

import (
	"context"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/testhelpers"
)

const sandboxedJob, sandboxedRun = "attempt run --run-id job --sandbox", "run --lock job --sandbox"

func newSandboxBox(t *testing.T) *box {
	if err := confine.CheckSandbox(); err != nil {
		testhelpers.Missing(t, "Landlock: "+err.Error())
	}
	b := newBox(t)
	if strings.HasPrefix(b.dir, "/dev/shm/") {
		testhelpers.Missing(t, "a TMPDIR outside /dev/shm, where a sandbox can always write")
	}
	return b
}

// skipBeforeLandlock skips the test of a restriction that the manual promises only from that
// version on. It does so in CI too, which cannot choose its kernel.
func skipBeforeLandlock(t *testing.T, least uintptr) {
	if version, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); version < least {
		t.Skipf("this restriction came with version %d of Landlock, and the kernel has %d", least, version)
	}
}

func init() {
	roles["connect"] = func(args []string) error {
		_, err := net.Dial("unix", args[0])
		return err
	}
	roles["truncate"] = func(args []string) error { return os.Truncate(args[0], 0) }
	roles["join"] = func([]string) error {
		_, err := attempt.Join(context.Background())
		return err
	}
}

func TestSandboxRefusesEveryWriteOutside(t *testing.T) {
	b := newSandboxBox(t)
	b.write("outside/kept", "kept")
	b.in("allowed")
	const tries = `
		try() { if (eval "$1") 2>/dev/null; then echo "did: $1"; fi; }
		try 'echo >outside/new'; try 'echo >>outside/kept'; try 'rm outside/kept'; try 'mkdir outside/dir'
		try 'mv outside/kept allowed/'; try 'ln outside/kept allowed/hard'; try 'mknod allowed/device c 1 3'
		ln -sf ../outside/kept allowed/soft; try 'echo >allowed/soft'
		"$@" 2>&1 | grep -q 'permission denied' || echo "was not refused: $*"
		mkdir -p allowed/a "$TMPDIR/b" && echo >allowed/a/f && ln allowed/a/f allowed/g && mv allowed/g "$TMPDIR/b" && echo done`
	for _, wrap := range []string{sandboxedJob, sandboxedRun} {
		require.Equal(t, "done", b.run(wrap+" --allow-write allowed --", sh(tries, role("truncate", "outside/kept")...)...).ok())
		require.Equal(t, "kept", b.read("outside/kept"))
	}
	b.run(sandboxedJob+" --", sh(`echo >"$FENCEPOST_WORKSPACE/f" && rm "$FENCEPOST_WORKSPACE/f" && ! mkdir store/x`)...).exits(0, "Permission denied")
}

func TestOrdinaryProgramsWorkInASandbox(t *testing.T) {
	t.Parallel()
	for program, script := range map[string]string{
		"sh":      `echo >/dev/null; f=$(mktemp); echo 42 >"$f"; cat "$f" >/dev/stdout; rm "$f"`,
		"make":    `printf 'all: a b\n\t@cat a; rm a b\na b:\n\t@echo 42 >$@\n' | make -s -j2 -f -`,
		"python3": `python3 -c 'import multiprocessing as m, os; os.openpty(); m.Manager().dict(); print(m.Pool(2).map(abs, [-42])[0])'`,
		"node":    `node -e 'f = os.tmpdir() + "/f"; fs.writeFileSync(f, "42"); console.log(child_process.execSync("cat " + f) + "")'`,
	} {
		t.Run(program, func(t *testing.T) {
			testhelpers.Need(t, program)
			require.Equal(t, "42", newSandboxBox(t).run(sandboxedJob+" --in-workspace --", sh(script)...).exits(0).stdout)
		})
	}
}

func TestSandboxLetsACommandReopenOnlyWhatItWasGivenToWrite(t *testing.T) {
	b := newSandboxBox(t)
	b.write("in", "input")
	b.script("fencepost "+sandboxedJob+` -- sh -c 'echo out >/dev/stdout; echo five >/dev/fd/5; ! echo >/dev/stdin' <in >out 5>five`).exits(0, "Permission denied")
	require.Equal(t, []string{"input", "out\n", "five\n"}, []string{b.read("in"), b.read("out"), b.read("five")})
}

func TestSandboxHasATempDirThatIsAlwaysDeleted(t *testing.T) {
	b := newSandboxBox(t)
	temp := b.in("tmp")
	b = b.with("TMPDIR=" + temp.dir)
	b.write("outside/kept", "")
	const litter = `mkdir "$TMPDIR/d"; ln -s "$PWD/outside" "$TMPDIR/d/link"; chmod 500 "$TMPDIR/d"; `
	for wrap, successor := range map[string]string{sandboxedJob: "attempt recover job --kill", sandboxedRun: "claim --lock job"} {
		require.Equal(t, "700", b.run(wrap+" --", sh(litter+`stat -c %a "$TMPDIR"`)...).ok())
		temp.requireEmpty()

		b.greet(b.start(wrap+" --", sh(litter+announce+"read _")...)).orphan(t)
		b.run(successor).exits(0)
		temp.requireEmpty()
	}
	require.FileExists(t, b.path("outside/kept"))
}

func TestSandboxEnforcesAClaim(t *testing.T) {
	b := newSandboxBox(t)
	b.write("src/a", "")
	b.write("one", "")
	b.run("run --sandbox --file src --file one --", sh(`echo >src/new && echo >>one && fencepost renew $FENCEPOST_TOKEN && ! echo >other`)...).exits(0, "other: Permission denied")
	b.run("run --sandbox --shared --file src --", sh(`cat src/a && ! echo >src/a`)...).exits(0, "Permission denied")

	b.run("run --sandbox --file missing -- echo ran").refused(1, "missing", "create it first")
	require.NoFileExists(t, b.path("missing"))
	b.run("claim --file missing").ok()
	b.run("run --sandbox --file src/later --allow-write src --", sh("echo >src/later")...).ok()
}

func TestWorkerCanHoldItsFenceFromInsideASandbox(t *testing.T) {
	b := newSandboxBox(t)
	b.run(sandboxedJob+" --", role("join")...).ok()
	require.Equal(t, "held", b.run(sandboxedJob+" --", sh(`echo "$FENCEPOST_FENCE" | fencepost fence hold - -- echo held`)...).ok())
}

func TestSandboxKeepsSignalsInside(t *testing.T) {
	b := newSandboxBox(t)
	skipBeforeLandlock(t, 6)
	b.run(sandboxedJob+" --", sh(`kill -0 $$ && ! kill -0 $PPID`)...).exits(0, "not permitted")
}

func listenOn(t *testing.T, socket string) {
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
}

func TestSandboxReachesNoAbstractSocket(t *testing.T) {
	b := newSandboxBox(t)
	skipBeforeLandlock(t, 6)
	listenOn(t, "@"+b.dir)
	b.run("attempt run --", role("connect", "@"+b.dir)...).ok()
	require.NotZero(t, b.run(sandboxedJob+" --", role("connect", "@"+b.dir)...).status)
}

func TestSandboxReachesOnlyTheNamedSocketsThatAreAllowed(t *testing.T) {
	b := newSandboxBox(t)
	listenOn(t, b.path("s"))
	b.run(sandboxedJob+" --allow-write s --", role("connect", "s")...).ok()
	skipBeforeLandlock(t, 9)
	require.NotZero(t, b.run(sandboxedJob+" --", role("connect", "s")...).status)
}

func TestSandboxThatCannotBeHadStartsAndCreatesNothing(t *testing.T) {
	b := newSandboxBox(t)
	for _, wrap := range []string{sandboxedJob, sandboxedRun} {
		b.run(strings.TrimSuffix(wrap, "--sandbox")+"--allow-write . -- echo ran").refused(1, "--allow-write needs --sandbox")
		b.run(wrap+" --allow-write missing -- echo ran").refused(1, b.path("missing"), "does not exist")
		b.with("TMPDIR=/missing").run(wrap+" -- echo ran").refused(1, "temporary directory", "/missing")
		words := role("refusing", append([]string{"landlock", b.bin}, strings.Fields(wrap+" -- echo ran")...)...)
		b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).refused(1, "needs Landlock")
	}
	b.requireEmpty()
}

func TestSandboxAllowsWhatWasGrantedEvenIfALinkChanges(t *testing.T) {
	b := newSandboxBox(t)
	b.script("touch v1 v2; ln -s v1 link").ok()
	// The link changes during the takeover, after the grant of v1 and before the sandbox is made.
	b.greet(b.start("run --file link --", sh(`trap 'ln -sfn v2 link; exit' TERM; `+announce+`read _`)...)).orphan(t)
	b.run("claim --file v2 --ttl 1h").ok()
	b.run("run --sandbox --file link --", sh(`echo >v1 && ! echo >v2`)...).exits(0, "v2: Permission denied")
}
