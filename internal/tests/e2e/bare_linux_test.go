package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func init() {
	// signal-numbers says the number of each signal that it gets, until its input ends.
	roles["signal-numbers"] = func([]string) error {
		caught := make(chan os.Signal, 64)
		signal.Notify(caught)
		testhelpers.Say(fmt.Sprint(os.Getppid(), " ", os.Getpid()))
		go testhelpers.Hear()
		for sig := range caught {
			if sig != syscall.SIGURG {
				testhelpers.Say(fmt.Sprintf("%d", sig))
			}
		}
		return nil
	}
}

// startDetached starts a wrapper in a process group of its own. With session it has no
// terminal, even if the tests do, but the kernel lets no TSTP stop it.
func (b *box) startDetached(session bool, wrap string, command ...string) worker {
	b.t.Helper()
	cmd := b.command(b.bin, append(strings.Fields(wrap+" --"), command...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: session, Setpgid: !session}
	return b.greet(testhelpers.StartCmd(b.t, cmd))
}

// awaitJobControl waits until a wrapper catches TSTP, the last of the signals that it adds
// in the background.
func awaitJobControl(t *testing.T, wrapper int) {
	t.Helper()
	testhelpers.Until(t, "the wrapper catches TSTP", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", wrapper))
		_, mask, _ := strings.Cut(string(status), "SigCgt:")
		var caught uint64
		_, _ = fmt.Sscanf(mask, "%x", &caught)
		return caught&(1<<(syscall.SIGTSTP-1)) != 0
	})
}

func TestEverySignalThatCanBeIsForwardedQuietly(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		job := b.startDetached(true, wrap, role("signal-numbers")...)
		awaitJobControl(t, job.Pid())
		signals := []syscall.Signal{
			syscall.SIGABRT, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGSYS, 16,
			syscall.SIGALRM, syscall.SIGWINCH, syscall.SIGXCPU, syscall.SIGVTALRM, syscall.SIGIO, syscall.SIGPWR, syscall.SIGCONT,
		}
		for sig := syscall.Signal(35); sig <= 64; sig++ {
			signals = append(signals, sig)
		}
		for _, sig := range signals {
			require.NoError(t, syscall.Kill(job.keeper, sig))
			job.Signal(sig)
			job.Expect(strconv.Itoa(int(sig)))
		}
		require.Empty(t, b.finish(job.Child).ok())

		job = b.startDetached(true, wrap, sh("ulimit -c 0; "+announce+"read _")...)
		job.Signal(syscall.SIGABRT)
		require.Equal(t, 134, job.Wait())
		require.Empty(t, job.Stderr())
	})
}

func TestOnlyAFatalSignalEndsAWait(t *testing.T) {
	b := newBox(t)
	for _, wrap := range []string{"attempt run --run-id job", "run --lock job"} {
		holder := b.startWorker(wrap + " --")
		term := b.openTerminal()
		term.press(`sh -c 'echo pid $$; exec fencepost ` + wrap + ` --wait 1h -- true'` + "\n")
		waiter := b.adopt(term.await(`pid (\d+)`)[1])
		term.await("waiting: ")
		require.NoError(t, syscall.Kill(waiter, syscall.SIGWINCH))
		require.NoError(t, syscall.Kill(waiter, syscall.SIGCONT))
		require.NoError(t, syscall.Kill(waiter, 40))
		term.requireStatus("168")
		b.finish(holder.Child).ok()
	}
}

func TestSignalEndsAWaitForTheIdentity(t *testing.T) {
	job := newBox(t).start("fence hold - -- true")
	awaitJobControl(t, job.Pid())
	job.Signal(syscall.SIGTERM)
	require.Equal(t, 143, job.Wait())
}

func TestStopAndContinueReachTheCommandThroughItsWrapper(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		term := b.openTerminal()
		_, pid := term.launch("fencepost "+wrap, "work")
		wrapper, err := syscall.Getpgid(pid)
		require.NoError(t, err)
		awaitJobControl(t, wrapper)
		require.NoError(t, syscall.Kill(wrapper, syscall.SIGTSTP))
		term.await("Stopped.*prompt> ")
		testhelpers.Until(t, "the command stops", func() bool { return testhelpers.Stopped(pid) })
		term.press("fg\n")
		testhelpers.Until(t, "the command goes on", func() bool { return !testhelpers.Stopped(pid) })
		term.press("8\n")
		term.requireStatus("8")

		job := b.startDetached(false, wrap, role("echo")...)
		awaitJobControl(t, job.Pid())
		job.Signal(syscall.SIGTSTP)
		testhelpers.Until(t, "both stop", func() bool { return testhelpers.Stopped(job.pid) && testhelpers.Stopped(job.Pid()) })
		job.Signal(syscall.SIGCONT)
		job.Send("awake")
		job.Expect("awake")
		b.finish(job.Child).ok()
	})
}

func TestKillReachesACommandInATerminalsForeground(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		term := b.openTerminal()
		_, pid := term.launch("fencepost "+wrap, "signals")
		wrapper, err := syscall.Getpgid(pid)
		require.NoError(t, err)
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM} {
			require.NoError(t, syscall.Kill(wrapper, sig))
			term.await("got " + sig.String())
		}
		term.requireStatus("0")
		require.ErrorIs(t, syscall.Kill(-wrapper, 0), syscall.ESRCH, "a helper is left in the job")
	})
}

func TestHangupOfTheWrappersOwnTerminalReachesTheCommand(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		if signal.Ignored(syscall.SIGHUP) {
			t.Skip("under nohup the wrapper rightly leaves HUP ignored, so there is nothing to forward")
		}
		require.NoError(t, syscall.Mkfifo(b.path("fifo"), 0o600))
		cmd := b.command(b.bin, append(strings.Fields(wrap+" --"), sh(`trap 'exit 9' HUP; echo $$; read _ <> fifo`)...)...)
		master, err := pty.Start(cmd)
		require.NoError(t, err)
		line, err := bufio.NewReader(master).ReadString('\n')
		require.NoError(t, err)
		testhelpers.AwaitAsleep(t, b.adopt(strings.TrimSpace(line)))
		require.NoError(t, master.Close())
		awaitEnd(t, cmd.Process.Pid)
		require.EqualError(t, cmd.Wait(), "exit status 9")
	})
}

func TestCommandThatCannotStartGetsAShellsStatusAndItsCause(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		b.write("bin/orphaned", "#!/no/such/shell -e\n")
		b.write("bin/crlf", "#!/bin/sh\r\n")
		b.write("bin/foreign", "\x7fELF\x00\x00\x00")
		b.write("bin/folder/file", "")
		require.NoError(t, os.WriteFile(b.path("bin/data"), nil, 0o600))
		require.NoError(t, os.WriteFile(b.path("bin/true"), nil, 0o600))
		b = b.with("PATH=bin:" + os.Getenv("PATH"))
		b.run(wrap+" -- orphaned").exits(127, `interpreter "/no/such/shell" is missing`)
		b.run(wrap+" -- crlf").exits(127, "CRLF")
		b.run(wrap+" -- foreign").exits(126, "exec format error")
		b.run(wrap+" -- folder").exits(127, "bin/folder is a directory")
		b.run(wrap+" -- bin/folder").exits(126, "is a directory")
		b.run(wrap+" -- data").exits(126, "bin/data", "permission denied")
		b.run(wrap + " -- true").ok()
		require.NotContains(t, b.run(wrap+" --", "psql postgres://app:hunter2@db").exits(127).stderr, "hunter2")
	})
}

func TestCommandIsFoundAsAShellFindsIt(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		b.write("here", "echo found")
		for _, path := range []string{"", "/none:", "/none::/bin", "here:."} {
			require.Equal(t, "found", b.with("PATH="+path).run(wrap+" -- here").ok(), "PATH=%s", path)
		}
	})
}

// eachWayToStart is eachWrapper, and also each flag and store that starts the command by another path.
func eachWayToStart(t *testing.T, test func(t *testing.T, b *box, wrap string)) {
	eachWrapper(t, test)
	wraps := []string{"attempt run --log --isolate --sandbox", "run --lock job --isolate", "run --lock job --sandbox"}
	if testhelpers.Full() {
		wraps = append(wraps, "attempt run --log", "attempt run --isolate", "attempt run --sandbox")
	}
	for _, wrap := range wraps {
		t.Run(wrap, func(t *testing.T) {
			b := newBox(t)
			if r := b.run(wrap + " -- true"); r.status != 0 {
				testhelpers.Missing(t, wrap+": "+r.stderr)
			}
			test(t, b, wrap)
		})
	}
	for _, wrap := range []string{"attempt run --expire 1m", "run --lock job"} {
		t.Run(wrap+" on etcd", func(t *testing.T) {
			b, _ := newEtcdBox(t)
			test(t, b.with("XDG_STATE_HOME="+b.path("state")), wrap)
		})
	}
}

func TestCallersSettingsReachTheCommand(t *testing.T) {
	testhelpers.Slow(t, "each setting with each way to start")
	eachWayToStart(t, func(t *testing.T, b *box, wrap string) {
		wrap = strings.Replace(wrap, "id.json", b.path("id.json"), 1)
		if b = b.with("FEWEST=20"); strings.Contains(wrap, "--log") {
			b = b.with("FEWEST=30")
		}
		for _, script := range []string{
			`umask 027; nice -n 3 %s sh -c 'umask; nice; echo $0'`,
			`trap '' INT TSTP TTOU; %s grep SigIgn /proc/self/status`,
			`env --block-signal=USR1,ALRM,WINCH %s grep SigBlk /proc/self/status`,
			`%s sh -c 'echo $#' $(seq 50000)`,
			`mkdir gone; cd gone; rmdir ../gone; %s echo ran`,
			`for n in $FEWEST 101 102; do (ulimit -n $n; %s sh -c 'ulimit -n'); done`,
			`LISTEN_FDS=1 LISTEN_PID=$$ exec %s sh -c 'echo $((LISTEN_PID == $$)) $LISTEN_FDS; cat <&3' 3<<<socket`,
			`ulimit -Sn 200; ulimit -Ss 4096; %s sh -c 'ulimit -Sn; ulimit -Hn; ulimit -Ss'`,
			`%s sh -c 'cat <&7; cat /dev/fd/64; ls /proc/$$/fd; true' 7<<<seven 64<<<high | grep -vx 100`,
			`%s grep -E '^(Uid|Gid|Groups|Cap(Eff|Amb)|Cpus_allowed):' /proc/self/status`,
			`A=$'\xff' B= %s env | grep -av '^\(FENCEPOST_\|_=\|TMPDIR=\)' | sort`,
			`LISTEN_PID=1 %s printenv LISTEN_PID`,
		} {
			bare := b.script(fmt.Sprintf(script, "")).ok()
			require.Equal(t, bare, b.script(fmt.Sprintf(script, "fencepost "+wrap+" --")).ok(), script)
		}
	})
}

func TestOtherEndOfAPipeSeesTheCommandCloseIt(t *testing.T) {
	eachWayToStart(t, func(t *testing.T, b *box, wrap string) {
		ours, theirs := map[string]*os.File{}, map[string]*os.File{}
		var err error
		for _, name := range []string{"stdin", "control"} {
			theirs[name], ours[name], err = os.Pipe()
			require.NoError(t, err)
		}
		for _, name := range []string{"stdout", "extra"} {
			ours[name], theirs[name], err = os.Pipe()
			require.NoError(t, err)
		}
		cmd := b.command(b.bin, append(strings.Fields(wrap+" --"), sh(`exec <&- >&- 3>&-; read status <&4; exit $status`)...)...)
		cmd.Stdin, cmd.Stdout, cmd.ExtraFiles = theirs["stdin"], theirs["stdout"], []*os.File{theirs["extra"], theirs["control"]}
		require.NoError(t, cmd.Start())
		for name := range ours {
			require.NoError(t, theirs[name].Close())
			t.Cleanup(func() { _ = ours[name].Close() })
		}
		for _, name := range []string{"stdout", "extra"} {
			require.NoError(t, ours[name].SetDeadline(time.Now().Add(testhelpers.Patience)))
			_, err := io.ReadAll(ours[name])
			require.NoError(t, err, name)
		}
		testhelpers.Until(t, "the input has no reader", func() bool {
			_, err := ours["stdin"].WriteString("x")
			return err != nil
		})
		_, err = ours["control"].WriteString("7\n")
		require.NoError(t, err)
		require.EqualError(t, cmd.Wait(), "exit status 7")
	})
}

// Closing any descriptor of a fence would drop the closer's hold on it.
func TestWrapperAndKeeperLeaveInheritedFilesOpen(t *testing.T) {
	b := newBox(t).createFence()
	script := `exec fencepost fence hold id.json -- sh -c '` + announce + `read _' 5<id.json 6>&1`
	job := b.greet(testhelpers.StartCmd(t, b.command("sh", "-c", script)))
	for _, pid := range []int{job.Pid(), job.keeper} {
		// Descriptors are released in order, and the number may be used again.
		testhelpers.Until(t, "the pipe is released", func() bool {
			target, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/6", pid))
			return !strings.HasPrefix(target, "pipe:")
		})
		target, err := os.Readlink(fmt.Sprintf("/proc/%d/fd/5", pid))
		require.NoError(t, err)
		require.Equal(t, b.path("id.json"), target)
	}
}

func TestWrapperAsProcessOneReapsAndForwards(t *testing.T) {
	eachWrapper(t, func(t *testing.T, b *box, wrap string) {
		// The first sleep is the wrapper's own child, as an orphan of `docker exec` would be.
		b.write("job", `trap 'exit 9' TERM; kill $1; while test -e /proc/$1; do sleep 0.01; done; kill 1; while :; do sleep 0.01; done`)
		words := append(unshare(t, "--pid --fork --kill-child --mount-proc"), sh(`sleep 600 & exec fencepost `+wrap+` -- sh job $!`)...)
		b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).exits(9)
	})
}
