package childproc

import "syscall"

var forwarded = []syscall.Signal{syscall.SIGINT, syscall.SIGTERM}

// inForeground is true: Ctrl-C reaches every process on the console.
func inForeground() bool { return true }

// EchoInterrupt has nothing to do: Windows has no death by signal.
func EchoInterrupt(int) {}
