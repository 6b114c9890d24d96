package childproc

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// A procStat is a process, and what its stat file says.
type procStat struct {
	pid int
	procfs.Stat
}

func readStat(pid int) (procStat, error) {
	stat, err := procfs.StatOf(pid)
	return procStat{pid, stat}, err
}

func (s procStat) process() Process {
	return Process{Pid: s.pid, Started: s.Started, Command: s.Name, parent: s.Parent}
}

// threadDirs returns the directories of a process's threads, each as "task/TID/".
func threadDirs(pid int) ([]string, error) {
	names, err := readNames(procfs.Path(pid, "task"))
	for i, name := range names {
		names[i] = "task/" + name + "/"
	}
	return names, err
}

// named replaces the kernel's short name with the command line, if it has one.
func (p Process) named() Process {
	data, _ := procfs.Read(p.Pid, "cmdline")
	if len(data) == 0 {
		return p
	}
	args := strings.Split(strings.TrimRight(string(data), "\x00"), "\x00")
	p.keeper, p.init = IsKeeper(args), isInit(args)
	if p.init {
		args = []string{"fencepost", "namespace"}
	} else if p.keeper {
		args = []string{"fencepost", "keeper"}
	}
	p.args, p.Command = args, CommandLine(args)
	return p
}

// Self describes this process.
func Self() Process {
	stat, _ := readStat(os.Getpid())
	return Process{Pid: os.Getpid(), Started: stat.Started}
}

// Find looks up a process that was recorded beside these marks.
func (m Marks) Find(p Process) (Process, bool) {
	stat, err := readStat(p.Pid)
	if err != nil || stat.Dead || !stat.process().is(p) || m.nearby() != nil {
		return Process{}, false
	}
	return stat.process().named(), true
}

// signal reaches p and never a later process with its pid: the descriptor is
// opened first, so a start time that still matches vouches for it.
func (p Process) signal(sig syscall.Signal) error {
	pidfd, openErr := unix.PidfdOpen(p.Pid, 0)
	if openErr == nil {
		defer func() { _ = unix.Close(pidfd) }()
	}
	stat, err := readStat(p.Pid)
	switch {
	case err != nil:
		return err
	case !stat.process().is(p):
		return unix.ESRCH
	case openErr != nil:
		return unix.Kill(p.Pid, sig)
	}
	return sendSignal(pidfd, p.Pid, sig)
}

// lineage returns the pids of this process and its ancestors.
func lineage() []int {
	pids := []int{os.Getpid()}
	for pid := os.Getppid(); pid > 0 && !slices.Contains(pids, pid); {
		pids = append(pids, pid)
		stat, _ := readStat(pid)
		pid = stat.Parent
	}
	return pids
}

func vanished(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESRCH)
}

func readNames(path string) ([]string, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return dir.Readdirnames(0)
}
