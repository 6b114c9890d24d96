package proctree

import (
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// The stop flag tells a keeper that another process is stopping its tree; see stop_unix.go. A
// signal would not do, since the keeper might handle it only after its command's exit. So the flag
// is a value of the keeper's RLIMIT_RSS, which Linux does not enforce. It is in place by the time
// the call that sets it returns.
const (
	flagLimit = unix.RLIMIT_RSS
	flagSet   = 1 // no shell sets less than a KiB
	flagSeen  = 2 // the keeper has seen it, and waits for it to be set again
)

func setFlag(pid int, value uint64) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, flagLimit, nil, &limit) == nil {
		limit.Cur = value
		_ = unix.Prlimit(pid, flagLimit, &limit, nil)
	}
}

// flagOf returns 0 if the limit cannot be read. A pid of 0 means this process.
func flagOf(pid int) uint64 {
	var limit unix.Rlimit
	_ = unix.Prlimit(pid, flagLimit, nil, &limit)
	return limit.Cur
}

func isFlagged(pid int) bool {
	flag := flagOf(pid)
	return flag == flagSet || flag == flagSeen
}

func (p Process) setStopFlag() { setFlag(p.Pid, flagSet) }

// StoppedFromOutside reports whether another process has ever begun to stop this keeper's tree.
func StoppedFromOutside() bool { return isFlagged(0) }

// watchingFlag keeps one goroutine from resetting the flag that another waits for.
var watchingFlag sync.Mutex

// OutsideStopGoesOn reports whether another process is still stopping this keeper's tree. If one
// has begun to, it waits to find out, but not once done is closed.
func OutsideStopGoesOn(done <-chan struct{}) bool {
	if !StoppedFromOutside() {
		return false
	}
	watchingFlag.Lock()
	defer watchingFlag.Unlock()
	setFlag(0, flagSeen)
	return awaitStopFlag(done, func() bool { return flagOf(0) == flagSet })
}

// FlagKeepers makes sure that no keeper among procs takes its command's exit for a success
// from now on. It kills one that it may not flag, as when their groups differ.
func FlagKeepers(procs []Process) {
	for _, p := range procs {
		if !p.keeper {
			continue
		}
		if p.setStopFlag(); !isFlagged(p.Pid) {
			_ = p.Signal(syscall.SIGKILL)
		}
	}
}
