package childproc

import "syscall"

var forwarded = []syscall.Signal{syscall.SIGINT, syscall.SIGTERM}

// inForeground is true: Ctrl-C reaches every process on the console.
func inForeground() bool { return true }
