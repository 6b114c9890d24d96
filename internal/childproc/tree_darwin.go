package childproc

import (
	"errors"
	"syscall"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/sys/xnu"
)

// waitOptions asks for no stops: see isStopped.
const waitOptions = 0

// isStopped asks the kernel, because wait4 does not wake when a child is continued
// (bsd/kern/kern_sig.c).
func (t *Tree) isStopped() bool {
	row, err := xnu.Find(t.Pid())
	return err == nil && row.Stopped
}

// hasEnded is true from the command's end on, whether or not it has been reaped.
func (t *Tree) hasEnded() bool {
	row, err := xnu.Find(t.Pid())
	if err != nil { // a sandbox can hide a child that lives
		return errors.Is(syscall.Kill(t.Pid(), 0), syscall.ESRCH)
	}
	return row.Zombie
}

func (*Namespace) start(Command) (*Tree, error) { return nil, confine.CheckIsolation() }

// Meter does nothing: on macOS the usage is that of the processes that were waited for.
func (*Tree) Meter() {}

// Usage returns what the tree has used so far.
func (t *Tree) Usage() Usage { return t.Aftermath().Reaped }

// notePeak takes the memory of a process that has been reaped, which macOS gives in bytes.
func (a *Aftermath) notePeak(used *syscall.Rusage, _ bool) {
	a.Reaped.PeakBytes = max(a.Reaped.PeakBytes, used.Maxrss)
}
