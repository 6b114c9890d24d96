//go:build unix

package reexec

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// A Child is a process that Start has started. Its pid is its own until Wait has returned.
type Child struct {
	Pid int

	reaped atomic.Bool
}

// Signal does nothing once Wait has returned.
func (c *Child) Signal(sig syscall.Signal) {
	if !c.reaped.Load() {
		_ = syscall.Kill(c.Pid, sig)
	}
}

// Resume continues a child that a signal has stopped.
func (c *Child) Resume() { c.Signal(syscall.SIGCONT) }

// Wait returns once the child has ended, and reports whether it exited with 0.
func (c *Child) Wait() (succeeded bool) {
	defer c.reaped.Store(true)
	for {
		// Any error but ECHILD says nothing about the child, so the wait is repeated.
		var status syscall.WaitStatus
		if _, err := syscall.Wait4(c.Pid, &status, 0, nil); err == nil || errors.Is(err, syscall.ECHILD) {
			return err == nil && status.Exited() && status.ExitStatus() == 0
		}
	}
}

// start puts the link at the lowest descriptors that a command will not need. In this process
// it stays close-on-exec, so no other child can inherit it. Package os cannot be used: it has
// no way to leave an inherited descriptor in its place.
func start(s Spec) (*Child, error) {
	var fds, link []uintptr
	for _, f := range s.Files {
		fds = append(fds, f.Fd()) // noFile for a nil file
	}
	for _, f := range s.Link {
		for survivesExec(len(fds)) {
			fds = append(fds, uintptr(len(fds)))
		}
		link, fds = append(link, uintptr(len(fds))), append(fds, f.Fd())
	}
	s.Sys.Setsid = s.NewSession
	pid, err := syscall.ForkExec(s.Program, s.args(), &syscall.ProcAttr{Env: s.environ(link), Files: SpareInherited(withRoom(fds)), Sys: &s.Sys})
	if err != nil {
		return nil, err
	}
	return &Child{Pid: pid}, nil
}

func adopt(fd uintptr) *os.File {
	syscall.CloseOnExec(int(fd))
	return os.NewFile(fd, "descriptor "+strconv.Itoa(int(fd)))
}

// executable names this very program: on Linux, even after an upgrade has replaced its file.
func executable() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// restoreName undoes the "exe" that the path above makes top and pgrep show.
func restoreName() {
	if runtime.GOOS == "linux" && proctree.IsKeeper(os.Args) {
		_ = os.WriteFile("/proc/self/comm", []byte("fencepost"), 0)
	}
}

// privileged reports whether this program has rights that its caller lacks.
func privileged() bool {
	const atSecure = 23 // by which Linux also tells of file capabilities
	vector, _ := unix.Auxv()
	return os.Getuid() != os.Geteuid() || os.Getgid() != os.Getegid() || slices.Contains(vector, [2]uintptr{atSecure, 1})
}

// currentUmask works only on Linux. The system call cannot read the mask without setting it,
// which would affect the files that other goroutines create.
func currentUmask() int {
	status, _ := os.ReadFile("/proc/self/status")
	_, row, _ := strings.Cut(string(status), "\nUmask:\t")
	row, _, _ = strings.Cut(row, "\n")
	mask, err := strconv.ParseUint(row, 8, 9)
	if err != nil {
		return -1
	}
	return int(mask)
}

func setUmask(mask int) { syscall.Umask(mask) }

// Become replaces this program with another, and so returns only an error.
func Become(path string, args []string) (status int, err error) {
	return 1, syscall.Exec(path, append([]string{path}, args...), os.Environ())
}
