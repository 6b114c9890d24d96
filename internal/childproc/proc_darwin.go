package childproc

import (
	"os"
	"slices"
	"syscall"

	"github.com/fencepost/fencepost/internal/sys/xnu"
)

func fromRow(row xnu.Process) Process {
	return Process{Pid: row.Pid, Started: row.Started, Command: row.Name, parent: row.Parent}
}

// row returns false once p has ended. A start time is a date, so it also tells p from a
// process of another boot.
func (p Process) row() (xnu.Process, bool) {
	row, err := xnu.Find(p.Pid)
	return row, err == nil && !row.Zombie && p.is(fromRow(row))
}

// named replaces the kernel's short name with the command line, if that can be read.
func (p Process) named() Process {
	args, _, _ := xnu.Arguments(p.Pid)
	if len(args) == 0 {
		return p
	}
	p.keeper = IsKeeper(args)
	if p.keeper {
		args = []string{"fencepost", "keeper"}
	}
	p.args, p.Command = args, CommandLine(args)
	return p
}

// Self describes this process.
func Self() Process {
	row, _ := xnu.Find(os.Getpid())
	return Process{Pid: os.Getpid(), Started: row.Started}
}

// Find looks up a process that was recorded beside these marks.
func (m Marks) Find(p Process) (Process, bool) {
	row, alive := p.row()
	if !alive || m.fromAnotherBoot() {
		return Process{}, false
	}
	return fromRow(row).named(), true
}

// Resume continues a process that was recorded beside these marks, if a signal has
// stopped it. It reports whether it did.
func (m Marks) Resume(p Process) bool {
	row, alive := p.row()
	return alive && row.Stopped && !m.fromAnotherBoot() && p.signal(syscall.SIGCONT) == nil
}

// signal checks the start time first. To reach a stranger, the kernel would have to go
// through all its pids between the two calls.
func (p Process) signal(sig syscall.Signal) error {
	if _, alive := p.row(); !alive {
		return syscall.ESRCH
	}
	return syscall.Kill(p.Pid, sig)
}

// lineage returns the pids of this process and its ancestors.
func lineage() []int {
	pids := []int{os.Getpid()}
	for pid := os.Getppid(); pid > 0 && !slices.Contains(pids, pid); {
		pids = append(pids, pid)
		row, _ := xnu.Find(pid)
		pid = row.Parent
	}
	return pids
}
