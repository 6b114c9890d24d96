package process

import (
	"errors"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// space is read once, since a process with threads cannot change either namespace.
var space = sync.OnceValue(readSpace)

// readSpace includes the offsets of the time namespace, which shift the start times that
// /proc shows. That namespace's number would not do: it can end while the process
// lives on, and its number then goes to another.
func readSpace() string {
	pids, err := os.Readlink("/proc/self/ns/pid")
	if err != nil {
		return ""
	}
	offsets, _ := procfs.ReadFile("/proc/self/timens_offsets") // older kernels have none
	return strings.Join(append([]string{pids}, strings.Fields(string(offsets))...), " ")
}

// inspect returns the start time of a process that is alive.
func inspect(pid int) (started uint64, _ life) {
	// A process that /proc does not list may only be hidden.
	if errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
		return 0, dead
	}
	if !procfs.ShowsOurPids() {
		return 0, unknown
	}
	switch stat, err := procfs.StatOf(pid); {
	case err != nil:
		return 0, unknown
	case stat.Dead:
		return 0, dead
	default:
		return stat.Started, alive
	}
}

// Parent returns 0 if it cannot tell.
func Parent(pid int) int {
	stat, _ := procfs.StatOf(pid)
	return stat.Parent
}

// Program prefers the executable to the process's name, which for a shell is its script's.
func Program(pid int) string {
	if path, err := os.Readlink(procfs.Path(pid, "exe")); err == nil {
		return baseName(path)
	}
	name, _ := procfs.Read(pid, "comm")
	return baseName(strings.TrimSpace(string(name)))
}

// Arguments returns nil if it cannot tell.
func Arguments(pid int) []string {
	data, _ := procfs.Read(pid, "cmdline")
	if len(data) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
}
