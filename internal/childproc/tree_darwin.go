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
