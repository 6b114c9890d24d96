package process

import (
	"errors"
	"syscall"

	"github.com/fencepost/fencepost/internal/sys/xnu"
)

func space() string { return "darwin" }

// inspect returns the start time of a process that is alive.
func inspect(pid int) (started uint64, _ life) {
	if errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
		return 0, dead
	}
	switch p, err := xnu.Find(pid); {
	case err != nil:
		return 0, unknown
	case p.Zombie:
		return 0, dead
	default:
		return p.Started, alive
	}
}

// Parent returns 0 if it cannot tell.
func Parent(pid int) int {
	p, _ := xnu.Find(pid)
	return p.Parent
}

// Program returns the name of the executable, which for a script is its interpreter's.
func Program(pid int) string {
	p, err := xnu.Find(pid)
	if err != nil {
		return ""
	}
	return baseName(p.Name)
}

// Arguments returns nil if it cannot tell.
func Arguments(pid int) []string {
	args, _, _ := xnu.Arguments(pid)
	return args
}
