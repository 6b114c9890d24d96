package proctree

import (
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const copiesConnections = true

// drainingName is the kernel's short name for a keeper while it has copies. Any process can read that.
const drainingName = "fencepost-drain"

var isDraining atomic.Bool

// SetDraining tells other processes whether this keeper has copies of connections.
func SetDraining(draining bool) {
	name := "fencepost"
	if draining {
		name = drainingName
	}
	if isDraining.Swap(draining) != draining {
		_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	}
}

// Under Yama only an ancestor may copy a process's sockets, so another process must ask the keeper.
// As with the stop flag, it does so through a limit for which a keeper has no use, and it sends CONT
// to have the keeper look. The keeper answers by putting the limit back.
const (
	requestLimit = unix.RLIMIT_MSGQUEUE
	copyRequest  = 1
	// answerWait is how long a keeper gets. It may be frozen, or of a release that does not answer.
	answerWait = 2 * time.Second
)

// AnswerCopyRequests has copyAll called whenever another process is about to signal this keeper's tree.
func AnswerCopyRequests(copyAll func()) {
	var usual, now unix.Rlimit
	_ = unix.Getrlimit(requestLimit, &usual)
	if usual.Cur == copyRequest { // The request has come before we could hear it.
		usual.Cur = usual.Max
	}
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	go func() {
		for range continued {
			if unix.Getrlimit(requestLimit, &now) == nil && now.Cur == copyRequest {
				copyAll()
				_ = unix.Setrlimit(requestLimit, &usual)
			}
		}
	}()
}

// AskKeepersToCopy returns once each keeper among procs has copied its tree's connections.
func AskKeepersToCopy(procs []Process) {
	var limit unix.Rlimit
	asked := slices.DeleteFunc(slices.Clone(procs), func(p Process) bool {
		if !p.keeper || p.init || p.Pid == os.Getpid() || !p.stillHasItsPid() || unix.Prlimit(p.Pid, requestLimit, nil, &limit) != nil {
			return true
		}
		limit.Cur = copyRequest
		return unix.Prlimit(p.Pid, requestLimit, &limit, nil) != nil
	})
	pollUntil(answerWait, func() bool {
		asked = slices.DeleteFunc(asked, func(p Process) bool {
			stat, err := readStat(p.Pid)
			return err != nil || stat.Dead || unix.Prlimit(p.Pid, requestLimit, nil, &limit) != nil || limit.Cur != copyRequest || p.Signal(syscall.SIGCONT) != nil
		})
		return len(asked) == 0
	})
}

// awaitFrozen returns once the processes have acted on their STOP, or could not within a moment.
// Until one of its threads has, the others run on.
func awaitFrozen(procs []Process) {
	pollUntil(500*time.Millisecond, func() bool {
		return !slices.ContainsFunc(procs, func(p Process) bool {
			stat, _ := readStat(p.Pid)
			return stat.Running
		})
	})
}

func pollUntil(most time.Duration, done func() bool) {
	for pause, end := 100*time.Microsecond, time.Now().Add(most); !done() && time.Now().Before(end); pause = min(2*pause, 10*time.Millisecond) {
		time.Sleep(pause)
	}
}

// Handles reports whether p is seen to have a handler for a signal.
func (p Process) Handles(sig syscall.Signal) bool {
	stat, _ := readStat(p.Pid)
	return sig > 0 && stat.Handled>>(sig-1)&1 != 0
}

// WhileFrozen calls do with p stopped, and continues p afterwards. It does not stop one that is
// stopped already, or that handles CONT and so would get a signal which nobody has sent it.
func (p Process) WhileFrozen(do func()) {
	if stat, err := readStat(p.Pid); err == nil && !stat.Stopped && !p.Handles(syscall.SIGCONT) {
		var t thaw
		t.add(p)
		defer t.cancel()
		_ = p.Signal(syscall.SIGSTOP)
		defer func() { _ = p.Signal(syscall.SIGCONT) }()
		awaitFrozen([]Process{p})
	}
	do()
}
