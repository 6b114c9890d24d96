package proctree

import (
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

// The stop flag tells a keeper that another process is stopping its tree; see stop_unix.go. macOS
// cannot set another process's limits, as Linux does for this. So the flag is a signal that nothing
// else sends to a Go program.
const flagSignal = syscall.SIGVTALRM

var timesFlagged atomic.Int64

func countFlags() {
	flags := make(chan os.Signal, 1)
	signal.Notify(flags, flagSignal)
	go func() {
		for range flags {
			timesFlagged.Add(1)
		}
	}()
}

func (p Process) setStopFlag() { _ = p.Signal(flagSignal) }

// StoppedFromOutside reports whether another process has ever begun to stop this keeper's tree.
func StoppedFromOutside() bool {
	if timesFlagged.Load() == 0 {
		time.Sleep(5 * time.Millisecond) // for a signal that is on its way
	}
	return timesFlagged.Load() > 0
}

// OutsideStopGoesOn reports whether another process is still stopping this keeper's tree. If one
// has begun to, it waits to find out, but not once done is closed.
func OutsideStopGoesOn(done <-chan struct{}) bool {
	if !StoppedFromOutside() {
		return false
	}
	before := timesFlagged.Load()
	return awaitStopFlag(done, func() bool { return timesFlagged.Load() > before })
}

// FlagKeepers makes sure that no keeper among procs takes its command's exit for
// success from now on.
func FlagKeepers(procs []Process) {
	for _, p := range procs {
		if p.keeper {
			p.setStopFlag()
		}
	}
}
