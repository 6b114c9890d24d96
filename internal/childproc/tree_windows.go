package childproc

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// EndsWithKeeper reports whether the system ends a tree when its keeper dies.
const EndsWithKeeper = true

// A Tree is a command and all that it starts, kept together in a job object.
type Tree struct {
	job           windows.Handle
	command       Process
	exit          Exit
	exited, empty chan struct{}
}

// Start starts the command. A *StartError means that it could not be executed.
func Start(c Command) (*Tree, error) {
	path, err := c.path()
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
	process, err := os.StartProcess(path, c.Args, &os.ProcAttr{
		Dir: c.Dir, Env: c.environ(), Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{CreationFlags: windows.CREATE_SUSPENDED},
	})
	if err != nil {
		return nil, startError(c.Args[0], err)
	}
	if err := t.enlist(process.Pid); err != nil {
		return nil, errors.Join(fmt.Errorf("put the command in a job object: %w", err), process.Kill())
	}
	t.command = Process{Pid: process.Pid, Command: c.Args[0] + ", or what it started"}
	go func() {
		t.exit = Exit{Status: 1, Signaled: true}
		if state, err := process.Wait(); err == nil {
			t.exit = Exit{Status: state.ExitCode()}
		}
		t.followLeftovers()
	}()
	return t, nil
}

func lookPath(name string) (string, error) {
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
func (t *Tree) Forward(Signal) (toLeftovers bool) { return false }

// Stop ends the job at once, since Windows has no TERM to grant a grace period to.
// Unless it sees the job empty, its error names the command, to stand for what is left.
func (t *Tree) Stop(time.Duration) error {
	stopErr := windows.TerminateJobObject(t.job, 1)
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		active, err := t.active()
		if err == nil && !active {
			return nil
		}
		if err != nil || stopErr != nil || time.Now().After(deadline) {
			return fmt.Errorf("cannot stop %s", Describe([]Process{t.command}))
		}
	}
}

// InitWasKilled is false: Windows has no Namespace.
func (t *Tree) InitWasKilled() bool { return false }

// LeftoverFailure is 0: Windows hands no orphan to the keeper.
func (t *Tree) LeftoverFailure() int { return 0 }

// LeftoverDismissed is false, for the same reason.
func (t *Tree) LeftoverDismissed() bool { return false }

// Leave lets what the command left behind outlive the keeper.
func (t *Tree) Leave() { _ = t.setLimits(0) }
