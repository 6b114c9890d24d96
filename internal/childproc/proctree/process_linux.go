package proctree

import (
	"errors"
	"os"
	"strings"
	"sync"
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

func parentOf(pid int) int {
	stat, _ := readStat(pid)
	return stat.Parent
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
	if err != nil || stat.Dead || !stat.process().is(p) || m.nearby() != nil {
		return Process{}, false
	}
	return stat.process().named(), true
}

// Resume continues a process that was recorded beside these marks, if a signal has
// stopped it. It reports whether it did.
func (m Marks) Resume(p Process) bool {
	stat, _ := procfs.StatOf(p.Pid)
	return stat.Stopped && m.nearby() == nil && p.Signal(syscall.SIGCONT) == nil
}

// Signal reaches p and never a later process with its pid: the pidfd is opened first, so a
// start time that still matches vouches for it. Without pidfds, package os goes by the pid.
func (p Process) Signal(sig syscall.Signal) error {
	handle, err := os.FindProcess(p.Pid)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Release() }()
	if !p.hasItsPid() {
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

// Whoever stops a tree from outside first flags the keepers in it, which would otherwise take
// a polite exit for a success. A signal could be handled after that exit. So the flag is a
// resource limit that Linux ignores: it is in place by the time the call returns.
//
// The flag is set again each time the tree is listed, about ten times a second. That lets a
// keeper tell a stop that goes on from one that was interrupted.
const (
	flagLimit = unix.RLIMIT_RSS
	flagSet   = 1 // no shell sets less than a KiB
	flagSeen  = 2 // the keeper has seen it, and waits for it to be set again
)

func setFlag(pid int, value uint64) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, flagLimit, nil, &limit) == nil {
		limit.Cur = value
		_ = unix.Prlimit(pid, flagLimit, &limit, nil)
	}
}

// flagOf returns 0 if the limit cannot be read. A pid of 0 means this process.
func flagOf(pid int) uint64 {
	var limit unix.Rlimit
	_ = unix.Prlimit(pid, flagLimit, nil, &limit)
	return limit.Cur
}

func isFlagged(pid int) bool {
	flag := flagOf(pid)
	return flag == flagSet || flag == flagSeen
}

func (p Process) flagStop() { setFlag(p.Pid, flagSet) }

// StoppedFromOutside reports whether another process has ever begun to stop this keeper's tree.
func StoppedFromOutside() bool { return isFlagged(0) }

// watchingFlag keeps one goroutine from resetting the flag that another waits for.
var watchingFlag sync.Mutex

// OutsideStopGoesOn reports whether another process is still stopping this keeper's tree. If one
// has begun to, it waits to find out, but not once done is closed.
func OutsideStopGoesOn(done <-chan struct{}) bool {
	if !StoppedFromOutside() {
		return false
	}
	watchingFlag.Lock()
	defer watchingFlag.Unlock()
	setFlag(0, flagSeen)
	return awaitFlag(done, func() bool { return flagOf(0) == flagSet })
}

// ForestallSuccess makes sure that no keeper among procs takes its command's exit for a success
// from now on. It kills one that it may not flag, as when their groups differ.
func ForestallSuccess(procs []Process) {
	for _, p := range procs {
		if !p.keeper {
			continue
		}
		if p.flagStop(); !isFlagged(p.Pid) {
			_ = p.Signal(syscall.SIGKILL)
		}
	}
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
