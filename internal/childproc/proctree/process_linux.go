package proctree

import (
	"errors"
	"os"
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
	return Process{Pid: s.pid, Started: s.Started, Command: s.Name, parent: s.Parent, draining: s.Name == drainingName}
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
	return p.withArgs(strings.Split(strings.TrimRight(string(data), "\x00"), "\x00"))
}

// Self describes this process.
func Self() Process {
	stat, _ := readStat(os.Getpid())
	return Process{Pid: os.Getpid(), Started: stat.Started}
}

// Find looks up a process that was recorded beside these marks.
func (m Marks) Find(p Process) (Process, bool) {
	stat, err := readStat(p.Pid)
	if err != nil || stat.Dead || !stat.process().is(p) || m.checkSamePids() != nil {
		return Process{}, false
	}
	return stat.process().named(), true
}

// Resume continues a process that was recorded beside these marks, if a signal has
// stopped it. It reports whether it did.
func (m Marks) Resume(p Process) bool {
	stat, _ := procfs.StatOf(p.Pid)
	return stat.Stopped && m.checkSamePids() == nil && p.Signal(syscall.SIGCONT) == nil
}

// Signal reaches p, and never a later process with its pid. It opens a pidfd first, and checks the
// start time afterwards, so the pidfd must be p's. Without pidfds, package os goes by the pid.
func (p Process) Signal(sig syscall.Signal) error {
	handle, err := os.FindProcess(p.Pid)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if !p.stillHasItsPid() {
		return unix.ESRCH
	}
	return handle.Signal(sig)
}

// CheckPidfd returns nil if signals go by pidfd, and need not fall back on the pid.
func CheckPidfd() error {
	pidfd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer func() { _ = unix.Close(pidfd) }()
	return os.NewSyscallError("pidfd_send_signal", unix.PidfdSendSignal(pidfd, 0, nil, 0))
}

// IsWriting reports whether the process is seen to have path, or a file beneath it, open
// for writing. The path must be absolute, and free of links.
func (p Process) IsWriting(path string) bool {
	fds, _ := readNames(procfs.Path(p.Pid, "fd"))
	for _, fd := range fds {
		link := procfs.Path(p.Pid, "fd/"+fd)
		if target, _ := os.Readlink(link); !strings.HasPrefix(target+"/", path+"/") {
			continue
		}
		// The link's permissions show how the file was opened.
		if info, err := os.Lstat(link); err == nil && info.Mode()&0o200 != 0 {
			return true
		}
	}
	return false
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
