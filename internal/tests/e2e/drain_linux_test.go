package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

// A slowServer works on the request "work" until the test ends that. Like a database, it does not
// read from that connection meanwhile.
type slowServer struct {
	t                *testing.T
	network, address string
	// requests has each connection on which work has begun, and hangUps each that a client has closed.
	requests, hangUps chan net.Conn
	finish            func()
}

func (b *box) slowServer(network string) slowServer {
	address := "127.0.0.1:0"
	if network == "unix" {
		address = b.path("server.sock")
	}
	listener, err := net.Listen(network, address)
	require.NoError(b.t, err)
	finished := make(chan struct{})
	s := slowServer{b.t, network, listener.Addr().String(), make(chan net.Conn, 1024), make(chan net.Conn, 1024), sync.OnceFunc(func() { close(finished) })}
	b.t.Cleanup(func() {
		s.finish()
		_ = listener.Close()
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer func() { _ = conn.Close() }()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					if lines.Text() == "work" {
						s.requests <- conn
						<-finished
					}
					_, _ = fmt.Fprintln(conn, lines.Text())
				}
				s.hangUps <- conn
			}()
		}
	}()
	return s
}

func (s slowServer) await(what string, events chan net.Conn) net.Conn {
	s.t.Helper()
	testhelpers.Until(s.t, what, func() bool { return len(events) > 0 })
	return <-events
}

// client returns a command that connects, announces itself, takes the steps, and sleeps.
func (s slowServer) client(steps ...string) []string {
	return role("client", append([]string{s.network, s.address}, steps...)...)
}

// working starts a wrapper, and returns once the server is at work for its command.
func (s slowServer) working(b *box, line string, steps ...string) worker {
	s.t.Helper()
	w := b.greet(b.start(line+" --", s.client(append([]string{"work"}, steps...)...)...))
	s.await("the server is at work", s.requests)
	return w
}

func init() {
	roles["client"] = func(args []string) error {
		conn, err := net.Dial(args[0], args[1])
		asked := make(chan os.Signal, 1)
		if strings.Contains(strings.Join(args[2:], " "), "term") {
			signal.Notify(asked, syscall.SIGTERM)
		}
		testhelpers.Say(fmt.Sprint(os.Getppid(), " ", os.Getpid(), " ", os.Getenv("FENCEPOST_TOKEN")))
		for _, step := range args[2:] {
			if err != nil {
				return err
			}
			switch step {
			case "work":
				_, err = fmt.Fprintln(conn, "work")
			case "term":
				<-asked
			case "close":
				err = conn.Close()
			case "connect":
				conn, err = net.Dial(args[0], args[1])
			case "shut": // as MariaDB's client library and .NET do before they close
				raw, _ := conn.(syscall.Conn).SyscallConn()
				err = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
			case "impatient": // so that TCP gives up at once on a server that has vanished
				raw, _ := conn.(syscall.Conn).SyscallConn()
				err = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 300) })
			case "echo":
				for answers := bufio.NewScanner(conn); err == nil; {
					if _, err = fmt.Fprintln(conn, testhelpers.Hear()); answers.Scan() {
						testhelpers.Say(answers.Text())
					}
				}
			case "exit":
				return nil
			}
		}
		time.Sleep(time.Hour)
		return conn.Close()
	}
	// server announces itself and its address, and keeps every connection.
	roles["server"] = func([]string) error {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		testhelpers.Say(fmt.Sprint(os.Getppid(), " ", os.Getpid(), " ", listener.Addr()))
		for {
			conn, err := listener.Accept()
			if err != nil {
				return err
			}
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	}
}

// requireDraining requires that the run "job" is held by a connection to the server, and by nothing else.
func (s slowServer) requireDraining(b *box, flags ...string) {
	s.t.Helper()
	r := b.recoverJob(3, flags...)
	require.Equal(s.t, "held", r.State)
	require.Empty(s.t, r.Processes)
	require.Len(s.t, r.Connections, 1)
	require.Equal(s.t, s.address, r.Connections[0].Peer)
	require.Contains(s.t, r.Reason, s.address)
}

const runBriefly = "attempt run --run-id job --grace 0s"

func TestAnAttemptThatIsStoppedIsHeldUntilItsServerHangsUp(t *testing.T) {
	t.Parallel()
	forward := func(sig syscall.Signal) func(*box, worker) { return func(_ *box, w worker) { w.Signal(sig) } }
	for name, c := range map[string]struct {
		network, flags string
		steps          []string
		stop           func(*box, worker)
		status         int
	}{
		"TERM":      {"tcp", "--log", nil, forward(syscall.SIGTERM), 143},
		"INT":       {"unix", "--isolate", nil, forward(syscall.SIGINT), 130},
		"--kill":    {"tcp", "", nil, func(b *box, _ worker) { b.recoverJob(3, "--kill") }, 143},
		"shut, TCP": {"tcp", "", []string{"term", "shut", "exit"}, forward(syscall.SIGTERM), 1},
		"shut":      {"unix", "", []string{"term", "shut", "exit"}, forward(syscall.SIGTERM), 1},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			if c.flags == "--isolate" {
				unshare(t, "--pid --fork")
			}
			s := b.slowServer(c.network)
			wrapper := b.start(runBriefly+" "+c.flags+" --", s.client(append([]string{"work"}, c.steps...)...)...)
			s.await("the server is at work", s.requests)
			c.stop(b, worker{Child: wrapper})
			b.finish(wrapper).exits(c.status, "is held", s.address)

			s.requireDraining(b)
			require.Contains(t, b.run("attempt list job").ok(), "waits for the server at "+s.address)
			s.finish()
			r := b.recoverJob(0, "--wait", "1m", "--strict")
			require.Equal(t, "interrupted", r.State)
			require.Empty(t, append(r.Connections, r.GivenUp...))
		})
	}
}

func TestARetryWaitsForItsLastTrysServerAndSaysSo(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	script := `[ $FENCEPOST_EPOCH = 2 ] && exec touch retried; exec "$@"`
	wrapper := b.start(runBriefly+" --timeout 2s --retries 1 --backoff 0s --", sh(script, s.client("work")...)...)
	s.await("the server is at work", s.requests)
	testhelpers.Until(t, "the retry says why it waits", func() bool { return strings.Contains(wrapper.Stderr(), "the retry waits") })
	require.NoFileExists(t, b.path("retried"))
	b.run(runBriefly+" -- echo ran").refused(3, s.address, "--wait", "attempt abandon job")
	s.finish()
	b.finish(wrapper).exits(0, s.address, "retry 1 of 1")
	require.FileExists(t, b.path("retried"))
}

func TestAConnectionThatIsClosedInTheGraceIsSeenToClose(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	w := b.greet(b.start(runBriefly+" --", s.client("term", "close")...))
	b.start("attempt recover job --kill --grace 1h")
	s.await("the server sees the close", s.hangUps)
	require.True(t, testhelpers.Alive(w.pid))
}

func TestAConnectionFromTheGraceIsDrainedToo(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	b.greet(b.start(runBriefly+" --", s.client("term", "connect", "work")...))
	s.requireDraining(b, "--kill", "--grace", "3s")
}

func TestASignalThatACommandTakesAsARequestLeavesItsConnectionsAlone(t *testing.T) {
	b := newBox(t).through("heeding.sh", "env", "--default-signal=HUP") // The tests may run under nohup.
	s := b.slowServer("tcp")
	script := `trap 'echo usr1' USR1; trap 'echo hup' HUP; exec 3<>/dev/tcp/${0/://}; echo work >&3; echo $$; until [ -e done ]; do sleep 0.02; done`
	wrapper := b.start(runBriefly+" --", testhelpers.Need(t, "bash"), "-c", script, s.address)
	b.adopt(wrapper.Line())
	wrapper.Signal(syscall.SIGUSR1)
	wrapper.Expect("usr1")
	require.NoFileExists(t, b.path("store/attempts/job/1/connections"))
	wrapper.Signal(syscall.SIGHUP)
	wrapper.Expect("hup")
	testhelpers.Until(t, "the copy is dropped", func() bool {
		_, err := os.Stat(b.path("store/attempts/job/1/connections"))
		return err == nil && len(b.latest().Connections) == 0
	})
	b.write("done", "")
	b.finish(wrapper).ok()
}

func TestACommandThatSurvivesItsSignalKeepsItsConnection(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	w := b.greet(b.start("run --lock job --", s.client("term", "echo")...))
	w.Signal(syscall.SIGTERM)
	for i := range 200 {
		w.Send(fmt.Sprint(i))
		w.Expect(fmt.Sprint(i))
	}
	require.Empty(t, s.hangUps)
}

func TestOnlyAStoppedCommandsConnectionsToOutsideServersAreWaitedFor(t *testing.T) {
	t.Parallel()
	const patiently = "attempt run --run-id job --grace 1h"
	requireOver := func(b *box, w worker, status int) {
		require.Equal(b.t, status, w.Wait(), w.Stderr())
		require.Contains(b.t, []string{"interrupted", "finished"}, b.latest().State)
		require.Empty(b.t, b.latest().GivenUp)
	}
	for name, test := range map[string]func(*box, slowServer){
		"an idle server": func(b *box, s slowServer) {
			w := b.greet(b.start(patiently+" --", s.client()...))
			w.Signal(syscall.SIGTERM)
			requireOver(b, w, 143)
		},
		"a reset": func(b *box, s slowServer) {
			w := b.greet(b.start(patiently+" --", s.client("work")...))
			conn := s.await("the server is at work", s.requests).(*net.TCPConn)
			w.Signal(syscall.SIGTERM)
			awaitEnd(b.t, w.pid)
			require.NoError(b.t, conn.SetLinger(0))
			require.NoError(b.t, conn.Close())
			requireOver(b, w, 143)
		},
		"a job that ends by itself": func(b *box, s slowServer) {
			requireOver(b, worker{Child: b.start(patiently+" --", s.client("work", "exit")...)}, 0)
			require.NoFileExists(b.t, b.path("store/attempts/job/1/connections"))
		},
		"--drain 0": func(b *box, s slowServer) {
			w := s.working(b, patiently+" --drain 0")
			w.Signal(syscall.SIGTERM)
			requireOver(b, w, 143)
		},
		"a socket that the caller passed in": func(b *box, s slowServer) {
			conn, err := net.Dial("tcp", s.address)
			require.NoError(b.t, err)
			defer func() { _ = conn.Close() }()
			file, err := conn.(*net.TCPConn).File()
			require.NoError(b.t, err)
			defer func() { _ = file.Close() }()
			cmd := b.command(b.bin, append(strings.Fields(patiently+" --"), role("work")...)...)
			cmd.ExtraFiles = []*os.File{file}
			w := b.greet(testhelpers.StartCmd(b.t, cmd))
			w.Signal(syscall.SIGTERM)
			requireOver(b, w, 143)
			requireEcho(b.t, conn)
		},
		"a client of the job": func(b *box, _ slowServer) {
			w := b.greet(b.start(patiently+" --", role("server")...))
			conn, err := net.Dial("tcp", w.token)
			require.NoError(b.t, err)
			defer func() { _ = conn.Close() }()
			requireEcho(b.t, conn)
			w.Signal(syscall.SIGTERM)
			requireOver(b, w, 143)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			test(b, b.slowServer("tcp"))
		})
	}
}

func requireEcho(t *testing.T, conn net.Conn) {
	t.Helper()
	_, err := fmt.Fprintln(conn, "hello")
	require.NoError(t, err)
	answer, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "hello\n", answer)
}

func TestAConnectionThatIsGivenUpOnIsRecordedAndStrictRefusesIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags, why string
		enter      func(*box) *box
	}{
		"--drain":          {"--drain 100ms", "had not hung up after 100ms", nil},
		"a killed keeper":  {"", "keeper was killed", nil},
		"no right to copy": {"", "cannot be copied", func(b *box) *box { return b.refusing("pidfd_getfd") }},
		"--drain, and etcd": {"--drain 100ms", "had not hung up", func(b *box) *box {
			ann, _ := b.twoHosts(testhelpers.StartEtcd(b.t, newestEtcd(b.t), "http"))
			return ann
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			if c.enter != nil {
				b = c.enter(b)
			}
			w := b.slowServer("tcp").working(b, runBriefly+" "+c.flags)
			w.Signal(syscall.SIGTERM)
			b.finish(w.Child).exits(143)
			if name == "a killed keeper" {
				kill(t, w.keeper)
			}
			r := b.recoverJob(0, "--wait", "1m")
			require.Len(t, r.GivenUp, 1)
			require.Contains(t, r.GivenUp[0].Why, c.why)
			b.run(runBriefly+" --strict -- echo ran").refused(5, c.why, "attempt abandon job")
			b.run("attempt abandon job --why checked").ok()
			b.run(runBriefly + " --strict -- true").ok()
		})
	}
}

func TestAServerThatTCPGivesUpOnEndsTheWait(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	w := b.greet(b.start("attempt run --run-id job --grace 1h --", s.client("impatient", "work")...))
	raw, err := s.await("the server is at work", s.requests).(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { // From now on its socket gets no packet.
		dropAll := unix.SockFilter{Code: unix.BPF_RET}
		require.NoError(t, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &dropAll}))
	}))
	w.Signal(syscall.SIGTERM)
	b.finish(w.Child).exits(143, "gave up on "+s.address, "timed out")
}

func TestAbandonDropsTheConnectionsButNoProcess(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	w := s.working(b, runBriefly, "term")
	w.Signal(syscall.SIGTERM)
	testhelpers.Until(t, "the connection is copied", func() bool { return len(b.latest().Connections) > 0 })
	b.run("attempt abandon job --why impatient").exits(3)
	require.True(t, testhelpers.Alive(w.keeper))

	s.requireDraining(b, "--kill", "--grace", "0s")
	r := decode[report](b.run("attempt abandon job --json --why impatient").exits(0))
	require.Equal(t, "abandoned", r.State)
	require.Equal(t, s.address, r.GivenUp[0].Peer)
	require.False(t, testhelpers.Alive(w.keeper))
	b.run(runBriefly + " -- true").ok()
}

func TestALeaseStaysHeldUntilItsStoppedCommandsServerHangsUp(t *testing.T) {
	t.Parallel()
	for name, enter := range map[string]func(*testing.T) *box{
		"local": newBox,
		"etcd":  func(t *testing.T) *box { b, _ := newEtcdBox(t); return b.with("XDG_STATE_HOME=" + b.path("state")) },
	} {
		t.Run(name, func(t *testing.T) {
			b := enter(t)
			s := b.slowServer("tcp")
			w := s.working(b, "run --lock job --grace 0s")
			w.Signal(syscall.SIGTERM)
			b.finish(w.Child).exits(143, s.address, "the lease stays held")
			b.run("run --lock job -- echo ran").refused(3, "is held by", s.address)
			next := b.start("run --lock job --wait 1m -- echo ran")
			s.finish()
			require.Equal(t, "ran", b.finish(next).ok())
		})
	}
}

func TestATakeoverWaitsForTheServerNoLongerThanItsOwnWait(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"the server hangs up", "break"} {
		t.Run(end, func(t *testing.T) {
			b := newBox(t)
			s := b.slowServer("tcp")
			w := s.working(b, "run --lock job --ttl 1h --grace 0s")
			b.run("break --why stuck " + w.token).ok()
			b.run("run --lock job -- echo ran").refused(3, s.address, "--wait", "fencepost break "+w.token)
			b.finish(w.Child).exits(4, s.address)
			b.run("claim --lock job --wait 100ms").refused(3, s.address)

			next := b.start("run --lock job --wait 1m -- echo ran")
			if end == "break" {
				b.run("break --why checked " + w.token).exits(0)
			} else {
				s.finish()
			}
			require.Equal(t, "ran", b.finish(next).exits(0).stdout)
			awaitEnd(t, w.keeper)
		})
	}
}

func TestABareFenceStaysHeldUntilTheServerHangsUp(t *testing.T) {
	b := newBox(t).createFence()
	s := b.slowServer("unix")
	w := s.working(b, "fence hold id.json --grace 0s")
	w.Signal(syscall.SIGTERM)
	b.finish(w.Child).exits(143, s.address, "the fence stays held")
	b.run("fence try id.json").exits(3)
	s.finish()
	awaitEnd(t, w.keeper)
	b.run("fence try id.json").exits(0)
}

func TestStoppingAnOuterWrapperLeavesTheInnerOneHeldByItsServer(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	w := s.working(b, "attempt run --run-id outer --grace 0s -- "+b.bin+" "+runBriefly)
	b.run("attempt recover outer --kill").exits(3, s.address)
	b.finish(w.Child)
	s.requireDraining(b, "--wait", "2s") // A keeper that did not drain would have been killed by now.
	s.finish()
	b.run("attempt recover outer job --wait 1m --strict").exits(0)
}

func TestAnOuterAttemptDrainsWhatItsKilledInnerKeeperWasWaitingFor(t *testing.T) {
	b := newBox(t)
	unshare(t, "--pid --fork")
	s := b.slowServer("tcp")
	script := `fencepost attempt run --run-id inner --grace 0s --timeout 2s -- "$@" >/dev/null; echo stopped; exec sleep 1000`
	wrapper := b.start(runBriefly+" --isolate --", sh(script, s.client("work")...)...)
	wrapper.Expect("stopped")
	s.requireDraining(b, "--kill", "--grace", "0s") // The namespace has ended, and the inner keeper with it.
}

func TestAnIsolatedLeaseIsDrainedAlthoughItEndsWithinTheGrace(t *testing.T) {
	b := newBox(t)
	unshare(t, "--pid --fork")
	s := b.slowServer("tcp")
	wrapper := b.start("run --lock job --isolate --ttl 4s --grace 1h --", s.client("work", "term")...)
	token := strings.Fields(wrapper.Line())[2]
	s.await("the server is at work", s.requests)
	b.run("break --why stuck " + token).ok()
	b.run("claim --lock job --grace 1h").refused(3, s.address)
}

func TestASuccessorHearsOfAKeeperThatWasKilledInItsDrain(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	w := s.working(b, "run --lock job --grace 0s")
	w.Signal(syscall.SIGTERM)
	w.Wait()
	kill(t, w.keeper)
	b.run("run --lock job -- true").exits(0, s.address, "its keeper was killed")
}

func TestNoRetryFollowsAKillThatCameDuringTheDrain(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	w := s.working(b, runBriefly+" --timeout 2s --retries 1 --backoff 0s")
	testhelpers.Until(t, "its exit is on record", func() bool { return b.latest().ExitCode != nil && len(b.latest().Connections) > 0 })
	s.requireDraining(b, "--kill")
	s.finish()
	require.Equal(t, 124, w.Wait())
	require.Len(t, b.list(), 1)
}

func TestAbandonLeavesASuccessOneWhenItAcceptsWhatWasGivenUpOn(t *testing.T) {
	b := newBox(t)
	s := b.slowServer("tcp")
	const once = runBriefly + " --once --strict --linger 0 --drain 10ms --"
	wrapper := b.start(once, sh(`"$@" & read -r _; exit 0`, s.client("work")...)...)
	s.await("the server is at work", s.requests)
	b.finish(wrapper).exits(1, "is unresolved", s.address)
	b.run("attempt abandon job --why checked").exits(0)
	b.run(once+" echo ran").refused(0, "already finished")
}

func TestATreeIsNotLeftFrozenByAStopThatIsKilled(t *testing.T) {
	b := newBox(t)
	w := b.startWorker(runBriefly + " --")
	freezeAsDebugger(t, w.keeper) // It cannot answer, so the stop keeps the tree frozen.
	killer := b.start("attempt recover job --kill")
	testhelpers.Until(t, "the command is frozen", func() bool { return testhelpers.Stopped(w.pid) })
	killer.Kill()
	testhelpers.Until(t, "the command runs again", func() bool { return !testhelpers.Stopped(w.pid) })
}

func TestTheStopSignalTakesThePlaceOfTERMWhoeverStops(t *testing.T) {
	b := newBox(t)
	script := sh(`trap 'echo asked >>got; exit' USR2; ` + announce + `while :; do sleep 0.05; done`)
	for _, c := range []struct{ wrapper, stop string }{
		{"attempt run --run-id job --stop-signal usr2", "attempt recover job --kill"},
		{"attempt run --run-id job", "attempt recover job --kill --stop-signal SIGUSR2"},
		{"run --lock job --ttl 1h --stop-signal 12", "claim --lock job"},
	} {
		b.write("got", "")
		w := b.greet(b.start(c.wrapper+" --", script...))
		if w.token != "" {
			b.run("break --why stuck " + w.token).ok()
		}
		b.run(c.stop).exits(0)
		b.finish(w.Child)
		require.Equal(t, "asked\n", b.read("got"), c)
	}
	b.run("run --lock other --stop-signal ALRM --timeout 10ms --grace 1h --", sh(`trap '' TERM; sleep 1000`)...).exits(124)
	for _, bad := range []string{"STOP", "0", "65", "NOPE", "-1"} {
		b.run("run --lock other --stop-signal="+bad+" -- echo ran").refused(1, "--stop-signal")
	}
}
