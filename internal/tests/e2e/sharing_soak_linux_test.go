package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

// The kernel is the judge here. Each command locks files as its lease entitles it to, and
// keeps them until it is dead, so a lock that is refused shows two commands side by side.
func init() {
	// occupy takes "shared:FILE" or "exclusive:FILE" for each lock, and then acts as work does.
	roles["occupy"] = func(locks []string) error {
		for _, lock := range locks {
			mode, name, _ := strings.Cut(os.ExpandEnv(lock), ":")
			how := map[string]int{"shared": unix.LOCK_SH, "exclusive": unix.LOCK_EX}[mode]
			fd, err := unix.Open(name, unix.O_CREAT|unix.O_RDWR, 0o600)
			if err != nil {
				return err
			}
			if err := unix.Flock(fd, how|unix.LOCK_NB); err != nil {
				return os.WriteFile("clash", fmt.Appendf(nil, "%s under token %s: %v", name, os.Getenv("FENCEPOST_TOKEN"), err), 0o600)
			}
		}
		testhelpers.Say(fmt.Sprint(os.Getppid(), " ", os.Getpid()))
		testhelpers.Hear()
		return nil
	}
}

// A contestant is one `run`, and what it has told of its processes.
type contestant struct {
	cmd             *exec.Cmd
	leave           func() error // lets the command end
	keeper, command *os.Process
}

// enter starts a `run` and sends it to started, once its command runs or it has given up.
func (b *box) enter(flags string, locks []string, started chan<- *contestant) {
	cmd := b.command(b.bin, append(strings.Fields("run --ttl 200ms --grace 10ms --wait 1m "+flags+" --"), role("occupy", locks...)...)...)
	in, stdin, err := os.Pipe()
	require.NoError(b.t, err)
	stdout, out, err := os.Pipe()
	require.NoError(b.t, err)
	cmd.Stdin, cmd.Stdout = in, out
	require.NoError(b.t, cmd.Start())
	_, _ = in.Close(), out.Close()
	c := &contestant{cmd: cmd, leave: stdin.Close}
	b.t.Cleanup(func() {
		_, _, _ = c.leave(), cmd.Process.Kill(), cmd.Wait()
	})
	go func() {
		defer func() { _ = stdout.Close() }()
		var keeper, command int
		if _, err := fmt.Fscan(stdout, &keeper, &command); err == nil {
			c.keeper, c.command = b.ownProcess(keeper), b.ownProcess(command)
		}
		started <- c
	}()
}

// ownProcess returns a handle that can only reach a process which runs in the box,
// whatever has happened to its pid, or nil.
func (b *box) ownProcess(pid int) *os.Process {
	p, err := os.FindProcess(pid)
	if dir, _ := os.Readlink(filepath.Join("/proc", strconv.Itoa(pid), "cwd")); err != nil || dir != b.dir {
		return nil
	}
	return p
}

func signalEach(sig syscall.Signal, processes ...*os.Process) {
	for _, p := range processes {
		if p != nil {
			_ = p.Signal(sig)
		}
	}
}

// soak keeps several runs at the lock, and deals each command that starts a random fate.
// pick returns a run's flags, and the files that its command may lock.
func (b *box) soak(pick func(*rand.Rand) (flags string, locks []string)) {
	const atOnce = 5
	random := rand.New(rand.NewPCG(testhelpers.Seed(b.t), 0))
	total := testhelpers.Size(30, 500)
	started := make(chan *contestant, total)
	var ran int
	var frozen []*contestant
	for entered, seen := 0, 0; seen < total; seen++ {
		for ; entered < total && entered-seen < atOnce; entered++ {
			flags, locks := pick(random)
			b.enter(flags, locks, started)
		}
		c := <-started
		if clash, err := os.ReadFile(b.path("clash")); err == nil {
			b.t.Fatalf("two commands ran side by side: %s", clash)
		}
		if c.command == nil {
			continue // its lease ran out on a busy machine, and it was refused or stopped
		}
		ran++
		b.t.Cleanup(func() { signalEach(syscall.SIGKILL, c.keeper, c.command) })
		switch random.IntN(7) {
		case 0: // only the command is left
			signalEach(syscall.SIGSTOP, c.cmd.Process)
			signalEach(syscall.SIGKILL, c.keeper, c.cmd.Process)
		case 1:
			signalEach(syscall.SIGKILL, c.keeper)
		case 2:
			signalEach(syscall.SIGSTOP, c.keeper)
			frozen = append(frozen, c)
		case 3:
			signalEach(syscall.SIGSTOP, c.keeper, c.command, c.cmd.Process)
			frozen = append(frozen, c)
		case 4:
			signalEach(syscall.SIGKILL, c.command)
		default:
			time.AfterFunc(time.Duration(random.IntN(40))*time.Millisecond, func() { _ = c.leave() })
		}
		if len(frozen) > 0 && random.IntN(4) == 0 {
			woken := frozen[0]
			frozen = frozen[1:]
			signalEach(syscall.SIGCONT, woken.keeper, woken.command, woken.cmd.Process)
			time.AfterFunc(50*time.Millisecond, func() { _ = woken.leave() })
		}
	}
	require.Greater(b.t, ran, total/3, "too few commands ran to show anything")
}

func TestNoWriterRunsBesideAReaderUnderKillsAndFreezes(t *testing.T) {
	testhelpers.Slow(t, "a storm of readers and writers")
	newBox(t).soak(func(random *rand.Rand) (string, []string) {
		if random.IntN(3) == 0 {
			return "--file data", []string{"exclusive:data"}
		}
		return "--file data --shared", []string{"shared:data"}
	})
}

func TestNoSlotHasTwoCommandsUnderKillsAndFreezes(t *testing.T) {
	testhelpers.Slow(t, "a storm of slots")
	b := newBox(t).in("slots")
	b.soak(func(random *rand.Rand) (string, []string) {
		if random.IntN(10) == 0 {
			return "--lock gpu", []string{"exclusive:all"}
		}
		return "--lock gpu --slots 3", []string{"shared:all", "exclusive:slot$FENCEPOST_SLOT"}
	})
	// With one command to a number, three numbers mean three commands at most.
	used, err := filepath.Glob(b.path("slot*"))
	require.NoError(t, err)
	require.Subset(t, []string{b.path("slot0"), b.path("slot1"), b.path("slot2")}, used)
	require.Greater(t, len(used), 1)
}

// A reader leaves only once the next has started or queued.
// So the file is never free unless the queue holds new readers back.
func TestAStreamOfReadersDoesNotStarveAWriterUnderKillsAndFreezes(t *testing.T) {
	testhelpers.Slow(t, "a storm of readers")
	b := newBox(t)
	random := rand.New(rand.NewPCG(testhelpers.Seed(t), 0))
	read := func() *testhelpers.Child {
		return b.start("run --file data --shared --owner reader --ttl 1h --grace 10ms --wait 1m --", role("work")...)
	}
	inLine := func(count int) {
		testhelpers.Until(t, fmt.Sprint(count, " wait"), func() bool {
			store, err := lease.Open(b.path("store"))
			require.NoError(t, err)
			defer func() { _ = store.Close() }()
			status, err := store.Status(t.Context())
			require.NoError(t, err)
			require.LessOrEqual(t, len(status.Leases), 2, "a reader overtook the writer")
			return len(status.Waiters) == count
		})
	}
	readers := []worker{b.greet(read()), b.greet(read())}
	for range testhelpers.Size(3, 50) {
		writer := b.start("run --file data --ttl 1h --grace 10ms --wait 1m --", role("work")...)
		inLine(1)
		var next []*testhelpers.Child
		for _, reader := range readers {
			next = append(next, read())
			inLine(1 + len(next))
			switch random.IntN(3) {
			case 0:
				reader.orphan(t)
			case 1:
				reader.freezeAll(t)
				b.run("renew --ttl 100ms", reader.token).ok()
			default:
				reader.Send("0")
			}
		}
		granted := b.greet(writer)
		for _, reader := range readers {
			require.False(t, testhelpers.Alive(reader.pid))
		}
		granted.Send("0")
		for i, c := range next {
			readers[i] = b.greet(c)
			requireRising(t, granted.token, readers[i].token)
		}
	}
}
