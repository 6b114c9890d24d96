package reexec

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// A Child is a process that Start has started.
type Child struct {
	Pid int

	process *os.Process
}

// Signal can send only KILL.
func (c *Child) Signal(sig syscall.Signal) { _ = c.process.Signal(sig) }

// Resume does nothing: no signal stops a process on Windows.
func (*Child) Resume() {}

// Wait returns once the child has ended, and reports whether it exited with 0.
func (c *Child) Wait() (succeeded bool) {
	state, err := c.process.Wait()
	return err == nil && state.Success()
}

func start(s Spec) (*Child, error) {
	var link []uintptr
	sys := new(syscall.SysProcAttr)
	for _, f := range s.Link {
		handle := syscall.Handle(f.Fd())
		if err := syscall.SetHandleInformation(handle, syscall.HANDLE_FLAG_INHERIT, syscall.HANDLE_FLAG_INHERIT); err != nil {
			return nil, err
		}
		link, sys.AdditionalInheritedHandles = append(link, f.Fd()), append(sys.AdditionalInheritedHandles, handle)
	}
	process, err := os.StartProcess(s.Program, s.args(), &os.ProcAttr{Env: s.environ(link), Files: s.Files, Sys: sys})
	if err != nil {
		return nil, err
	}
	return &Child{process.Pid, process}, nil
}

func adopt(handle uintptr) *os.File {
	syscall.CloseOnExec(syscall.Handle(handle))
	return os.NewFile(handle, "link")
}

func executable() (string, error) { return os.Executable() }

func restoreName() {}

// privileged is false: on Windows a program runs with its caller's rights.
func privileged() bool { return false }

// ReleasePipe does nothing: on Windows a keeper keeps its handles.
func ReleasePipe(*os.File) {}

func currentUmask() int { return -1 }

func setUmask(int) {}

// Become runs another program in this one's place, as nearly as Windows allows, and returns its status.
func Become(path string, args []string) (status int, err error) {
	cmd := exec.Command(path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // the console sends Ctrl-C to both
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode(), nil
	}
	return 0, err
}
