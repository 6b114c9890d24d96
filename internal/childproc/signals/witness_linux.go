package signals

import (
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/reexec"
)

// A terminal signals a whole process group, so the command has Ctrl-C already, whereas an
// INT that kill sends to the wrapper must be forwarded. Go does not say who sent a signal.
// So a wrapper that has a terminal keeps an idle process in its group, the witness, and
// asks whether that got the signal too. The kernel signals the newest member of a group first, so
// the witness has the signal by the time the wrapper asks.

const (
	// witnessRole is the witness's whole command line, which `pkill fencepost` must not match.
	witnessRole = "signal-witness"
	witnessWait = time.Second
)

// witnessed are the signals that a terminal or a shell's fg sends.
var witnessed = []syscall.Signal{unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP, unix.SIGWINCH, unix.SIGCONT}

// witness is this process's end of the socket to its witness, if it has one that answers.
var witness struct {
	sync.Mutex
	socket *os.File
}

// startWitness starts a witness if this process has a terminal. Without one that works,
// reachedGroup has to guess.
func startWitness() (stop func()) {
	stop = func() {}
	tty, err := openTerminal()
	if err != nil {
		return stop
	}
	_ = unix.Close(tty)
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return stop
	}
	theirs := os.NewFile(uintptr(ends[1]), "wrapper")
	process, err := reexec.Start(reexec.Spec{Role: witnessRole, Env: os.Environ(), Files: make([]*os.File, 3), Link: []*os.File{theirs}})
	_ = theirs.Close()
	if err != nil {
		_ = unix.Close(ends[0])
		return stop
	}
	witness.Lock()
	defer witness.Unlock()
	witness.socket = os.NewFile(uintptr(ends[0]), "witness")
	// The witness would end by itself after us, but an outer wrapper might first see it, and report
	// it as a process that we left running.
	return func() {
		process.Signal(unix.SIGKILL)
		process.Wait()
	}
}

// reachedGroup reports whether a signal that this process caught went to its whole group.
func reachedGroup(sig syscall.Signal) bool {
	if !slices.Contains(witnessed, sig) {
		return false
	}
	witness.Lock()
	defer witness.Unlock()
	if witness.socket == nil {
		return probablyFromTerminal(sig)
	}
	message := []byte{byte(sig)}
	_ = witness.socket.SetDeadline(time.Now().Add(witnessWait))
	_, err := witness.socket.Write(message)
	if err == nil {
		_, err = witness.socket.Read(message)
	}
	if err != nil {
		_ = witness.socket.Close() // a late answer would pass for the next one
		witness.socket = nil
		return probablyFromTerminal(sig)
	}
	return message[0] != 0
}

func init() { reexec.Serve(witnessRole, serveWitness) }

// serveWitness answers its wrapper until that is gone. The question is a signal's number. The
// answer is the same, or 0 if that signal has not come since it was last asked about.
func serveWitness(link []*os.File) int {
	wrapper := link[0]
	seen := map[syscall.Signal]chan os.Signal{}
	for _, sig := range witnessed {
		seen[sig] = make(chan os.Signal, 1)
		notify(seen[sig], []syscall.Signal{sig})
	}
	Catch() // the other signals to the group are not meant for this process
	reexec.ReleasePipes()
	for message := []byte{0}; ; {
		if _, err := wrapper.Read(message); err != nil {
			return 0
		}
		Await()
		select {
		case <-seen[syscall.Signal(message[0])]:
		default:
			message[0] = 0
		}
		_, _ = wrapper.Write(message)
	}
}
