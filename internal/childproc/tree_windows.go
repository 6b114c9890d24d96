package childproc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

// A Tree is a command and all that it starts, kept together in a job object.
type Tree struct {
	job           windows.Handle
	command       proctree.Process
	exit          Exit
	exited, empty chan struct{}
}

// Start starts the command. A *StartError means that it could not be executed.
func Start(c Command) (*Tree, error) {
	p, err := c.Program.locate()
	if err != nil {
		return nil, err
	}
	t := &Tree{exited: make(chan struct{}), empty: make(chan struct{})}
	if t.job, err = windows.CreateJobObject(nil, nil); err == nil {
		err = t.setLimits(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
	}
	if err != nil {
		return nil, fmt.Errorf("create a job object: %w", err)
	}
	// The command starts suspended, so that it starts nothing outside the job.
	process, err := os.StartProcess(p.Path, p.Args, &os.ProcAttr{
		Dir: p.Dir, Env: p.Env, Files: c.Streams[:],
		Sys: &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED},
	})
	if err != nil {
		return nil, startError(p.Args[0], err)
	}
	if err := t.enlist(process.Pid); err != nil {
		return nil, errors.Join(fmt.Errorf("put the command in a job object: %w", err), process.Kill())
	}
	t.command = proctree.Process{Pid: process.Pid, Command: p.Args[0] + ", or what it started"}
	go func() {
		t.exit = Exit{Status: 1, Signaled: true}
		if state, err := process.Wait(); err == nil {
			t.exit = Exit{Status: state.ExitCode()}
		}
		t.followLeftovers()
	}()
	return t, nil
}

// lookPath uses this process's own PATH.
func lookPath(name, _ string) (string, error) {
	path, err := exec.LookPath(name)
	// The user's shell looks in the working directory too.
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", startError(name, err)
	}
	return path, nil
}

func (t *Tree) enlist(pid int) error {
	const access = windows.PROCESS_SET_QUOTA | windows.PROCESS_TERMINATE | windows.PROCESS_SUSPEND_RESUME
	process, err := windows.OpenProcess(access, false, uint32(pid))
	if err != nil {
		return err
	}
	defer func() { _ = windows.CloseHandle(process) }()
	if err := windows.AssignProcessToJobObject(t.job, process); err != nil {
		return err
	}
	// os.StartProcess keeps no handle on the first thread, which ResumeThread needs.
	if status, _, _ := windows.NewLazySystemDLL("ntdll.dll").NewProc("NtResumeProcess").Call(uintptr(process)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}

func (t *Tree) setLimits(flags uint32) error {
	info := new(windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION)
	info.BasicLimitInformation.LimitFlags = flags
	var pin runtime.Pinner
	pin.Pin(info)
	defer pin.Unpin()
	_, err := windows.SetInformationJobObject(t.job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(info)), uint32(unsafe.Sizeof(*info)))
	return err
}

// jobAccounting is JOBOBJECT_BASIC_ACCOUNTING_INFORMATION.
type jobAccounting struct {
	_      [4]int64
	_      [2]uint32
	active uint32
	_      uint32
}

func (t *Tree) active() (bool, error) {
	info := new(jobAccounting)
	var pin runtime.Pinner
	pin.Pin(info)
	defer pin.Unpin()
	err := windows.QueryInformationJobObject(t.job, windows.JobObjectBasicAccountingInformation,
		uintptr(unsafe.Pointer(info)), uint32(unsafe.Sizeof(*info)), nil)
	return info.active > 0, err
}

// IsProvenEmpty is false: only attempts need the proof, and Windows has none.
func (*Tree) IsProvenEmpty() bool { return false }

// Pid returns the command's process id.
func (t *Tree) Pid() int { return t.command.Pid }

// Suspended is false: Windows has no job control.
func (t *Tree) Suspended() bool { return false }

// Forward does nothing: the console gives its events to the command itself.
func (t *Tree) Forward(signals.Signal) (toLeftovers bool) { return false }

// Stop ends the job at once, since Windows has no TERM to grant a grace period to.
// Unless it sees the job empty, its error names the command, to stand for what is left.
func (t *Tree) Stop(time.Duration, func([]proctree.Process)) error {
	stopErr := windows.TerminateJobObject(t.job, 1)
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		active, err := t.active()
		if err == nil && !active {
			return nil
		}
		if err != nil || stopErr != nil || time.Now().After(deadline) {
			return fmt.Errorf("cannot stop %s", proctree.Describe([]proctree.Process{t.command}))
		}
	}
}

// Leave lets what the command left behind outlive the keeper.
func (t *Tree) Leave() { _ = t.setLimits(0) }

// Aftermath is empty: Windows hands no orphan to the keeper.
func (*Tree) Aftermath() Aftermath { return Aftermath{} }

// Empty is closed when no process of the job is left on the console.
func (t *Tree) Empty() <-chan struct{} { return t.empty }

// CloseShares has nothing to close: Windows shares no descriptor.
func CloseShares() {}

// Windows has no sessions of the Unix kind. A process that is still attached to the keeper's
// console is the command's own work, and any other is not followed beyond the command's exit.

var (
	kernel32              = windows.NewLazySystemDLL("kernel32.dll")
	getConsoleProcessList = kernel32.NewProc("GetConsoleProcessList")
	isProcessInJob        = kernel32.NewProc("IsProcessInJob")
)

// Leftovers returns the processes of the job that are attached to this console.
func (t *Tree) Leftovers() (alive []proctree.Process) {
	pids := make([]uint32, 64)
	for {
		n, _, _ := getConsoleProcessList.Call(uintptr(unsafe.Pointer(&pids[0])), uintptr(len(pids)))
		if int(n) <= len(pids) {
			pids = pids[:n]
			break
		}
		pids = make([]uint32, 2*n)
	}
	for _, pid := range slices.Backward(pids) {
		if p, ok := t.member(pid); ok {
			alive = append(alive, p)
		}
	}
	return alive
}

func (t *Tree) member(pid uint32) (proctree.Process, bool) {
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_INFORMATION, false, pid)
	if err != nil {
		return proctree.Process{}, false
	}
	defer func() { _ = windows.CloseHandle(process) }()
	var inJob int32
	_, _, _ = isProcessInJob.Call(uintptr(process), uintptr(t.job), uintptr(unsafe.Pointer(&inJob)))
	name, size := make([]uint16, windows.MAX_PATH), uint32(windows.MAX_PATH)
	_ = windows.QueryFullProcessImageName(process, 0, &name[0], &size)
	return proctree.Process{Pid: int(pid), Command: windows.UTF16ToString(name)}, inJob != 0 && int(pid) != t.command.Pid
}

// Remains takes every leftover for work.
func (t *Tree) Remains() Remains { return Remains{Work: t.Leftovers()} }

// followLeftovers is called once the command has ended. It closes Exited and Empty.
func (t *Tree) followLeftovers() {
	if len(t.Leftovers()) == 0 {
		close(t.empty)
		t.announceExit()
		return
	}
	t.announceExit()
	for len(t.Leftovers()) > 0 {
		time.Sleep(20 * time.Millisecond)
	}
	close(t.empty)
}

// SpareDaemons does nothing, since Windows forwards no signal.
func (*Tree) SpareDaemons() {}

// StopWork reports false: only the whole job can be stopped.
func (*Tree) StopWork(time.Duration, func([]proctree.Process)) bool { return false }

// IsHelper is false: no daemon is known here.
func IsHelper(proctree.Process) bool { return false }

// Meter does nothing. Only attempts are measured, and Windows has none.
func (*Tree) Meter() {}

// Usage is empty, for the same reason.
func (*Tree) Usage() Usage { return Usage{} }
