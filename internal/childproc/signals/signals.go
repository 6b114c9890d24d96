// Package signals catches the signals that a wrapper receives on its command's behalf, and
// tells those that a terminal has sent to the command too from those that must be forwarded. A
// wrapper is the process that the user starts, such as `fencepost run`.
package signals

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Highest is the highest number that a signal can have.
const Highest = 64

// A Signal is one that a wrapper received on its command's behalf. It is an [os.Signal].
type Signal struct {
	Number syscall.Signal
	// FromTerminal is set for a signal that the wrapper's whole process group got,
	// as it does those that a terminal sends.
	FromTerminal bool
}

func (s Signal) Signal()        {}
func (s Signal) String() string { return s.Number.String() }

// Reached takes the wrapper's process group. It returns that if the whole group has had the
// signal, and otherwise 0.
func (s Signal) Reached(wrapperGroup int) int {
	if s.FromTerminal {
		return wrapperGroup
	}
	return 0
}

// AsksToEnd is false for the signals whose meaning is the command's to choose.
func (s Signal) AsksToEnd() bool {
	return slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGABRT}, s.Number)
}

// Fatal reports whether the signal ends a program that does not handle it.
func (s Signal) Fatal() bool { return s.Number > 0 && !slices.Contains(harmless, s.Number) }

// signalDelay is how long a signal gets to reach its channel where that cannot be seen.
const signalDelay = 5 * time.Millisecond

// catching counts the goroutines that are adding signals. Each signal costs two switches between threads,
// so a process does its other work meanwhile.
var catching sync.WaitGroup

// Catch delivers to the channel the signals that would end this process or make it
// print its stacks, and USR1 and USR2. It has taken effect once [AwaitCaught] returns.
func Catch() chan os.Signal {
	caught := make(chan os.Signal, 128)
	catching.Go(func() { notify(caught, common) })
	return caught
}

// AwaitCaught returns once every earlier Catch and StandIn has taken effect. No command may start before that.
func AwaitCaught() { catching.Wait() }

func notify(caught chan<- os.Signal, signals []syscall.Signal) {
	for _, sig := range signals {
		// Catching an ignored signal would undo nohup for the command.
		if !signal.Ignored(sig) {
			signal.Notify(caught, sig)
		}
	}
}

// AwaitFatal returns the first signal from caught that is Fatal, or false once ctx ends.
func AwaitFatal(ctx context.Context, caught <-chan os.Signal) (Signal, bool) {
	for {
		select {
		case <-ctx.Done():
			return Signal{}, false
		case received, open := <-caught:
			if sig := Received(received); !open || sig.Fatal() {
				return sig, open
			}
		}
	}
}

// Received describes a signal that was caught. Call it once for each.
func Received(sig os.Signal) Signal {
	if described, ok := sig.(Signal); ok {
		return described
	}
	number, _ := sig.(syscall.Signal)
	return Signal{Number: number, FromTerminal: reachedGroup(number)}
}

// StandIn makes this whole process stand in for the command that it is about to wrap, so
// it is for a main program and never for a library. It returns the signals to forward.
// Call [StepBack] once the command runs, and done before exiting.
func StandIn() (signals <-chan os.Signal, done func()) {
	standsIn.Store(true)
	// A reader that has gone away must not end the wrapper at its next message.
	// Ignoring the signal would not do: the command would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	passOnSockets()
	caught := Catch()
	return caught, catchTheRest(caught)
}

var standsIn atomic.Bool

// StandsIn reports whether StandIn has been called, and so whether this program is one of ours.
func StandsIn() bool { return standsIn.Load() }
