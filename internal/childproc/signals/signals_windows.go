package signals

import (
	"os"
	"syscall"
	"time"
)

var (
	common   = []syscall.Signal{syscall.SIGINT, syscall.SIGTERM}
	harmless []syscall.Signal
)

// reachedGroup is true for Ctrl-C, which reaches every process on the console.
func reachedGroup(sig syscall.Signal) bool { return sig == syscall.SIGINT }

// OwnGroup returns 0: Windows has no process groups.
func OwnGroup() int { return 0 }

// IsTerminal is false: no command leaves its console.
func IsTerminal(*os.File) bool { return false }

// EchoInterrupt has nothing to do: Windows has no death by signal.
func EchoInterrupt(int) {}

// StepBack does nothing: on Windows a wrapper keeps its handles.
func StepBack() {}

func passOnSockets() {}

func catchTheRest(chan os.Signal) (stop func()) { return func() {} }

// Await gives the signals that were sent to this process time to reach their
// channels. Only Linux can tell when they have.
func Await() { time.Sleep(signalDelay) }

// Parse knows no name: a command is stopped without a signal here.
func Parse(string) (syscall.Signal, bool) { return 0, false }

// CheckStop accepts every signal, since none is sent.
func CheckStop(syscall.Signal) error { return nil }
