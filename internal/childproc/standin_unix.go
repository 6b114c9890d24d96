//go:build unix

package childproc

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// StepBack is for a process that has called [StandIn], once its command runs. It lets go
// of the pipes and sockets that it inherited, but for stderr. As process 1 it also begins
// to reap the orphans that it is given.
func StepBack() {
	releasePipes(unix.Stderr)
	if os.Getpid() == 1 {
		go reapOrphans()
	}
}

// reapOrphans may reap the keeper too, whose exit status nobody reads.
func reapOrphans() {
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	for {
		if pid, _ := unix.Wait4(-1, nil, unix.WNOHANG, nil); pid <= 0 {
			<-ended
		}
	}
}

// releasePipes lets go of each inherited pipe and socket that is not in keep, so that the
// other end notices when the command closes it. Every other file stays open: it could be
// a fence, and closing any descriptor of a file drops this process's POSIX locks on it.
func releasePipes(keep ...int) {
	for _, fd := range openDescriptors() {
		var stat unix.Stat_t
		if slices.Contains(keep, fd) || !survivesExec(fd) || unix.Fstat(fd, &stat) != nil {
			continue
		}
		switch kind := stat.Mode & unix.S_IFMT; {
		case kind != unix.S_IFIFO && kind != unix.S_IFSOCK:
		case fd > unix.Stderr:
			_ = unix.Close(fd)
		default:
			replaceWithNull(fd) // or the next file to be opened would become a standard stream
		}
	}
}

func replaceWithNull(fd int) {
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup2(null, fd)
		_ = unix.Close(null)
	}
}

// SetStderrAside keeps this process's stderr, even if it is a pipe that is let go of later. The
// function that it returns makes that both stdout and stderr, and the null device stdin.
func SetStderrAside() (use func() error, err error) {
	kept, err := unix.FcntlInt(uintptr(unix.Stderr), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	return func() error {
		replaceWithNull(unix.Stdin)
		return errors.Join(unix.Dup2(kept, unix.Stdout), unix.Dup2(kept, unix.Stderr), unix.Close(kept))
	}, os.NewSyscallError("copy a descriptor", err)
}

// Inherited returns the descriptors beyond the standard streams that a command gets from
// this process without being given them.
func Inherited() []int {
	return slices.DeleteFunc(openDescriptors(), func(fd int) bool { return fd <= unix.Stderr || !survivesExec(fd) })
}

// openDescriptors returns just the standard streams where there is no list.
func openDescriptors() []int {
	fds := []int{0, 1, 2}
	dir, err := os.Open(descriptorDir)
	if err != nil {
		return fds
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(0)
	for _, name := range names {
		if fd, _ := strconv.Atoi(name); fd > unix.Stderr {
			fds = append(fds, fd)
		}
	}
	return fds
}

// A service manager that hands over sockets names the process that they are for in
// listenVariable. A wrapper that is so named sets it to listenCommand, for its keeper.
const listenVariable, listenCommand = "LISTEN_PID", "command"

func passOnSockets() {
	if os.Getenv(listenVariable) == strconv.Itoa(os.Getpid()) {
		_ = os.Setenv(listenVariable, listenCommand)
	}
}

// asListener returns what to execute so that the command finds its own pid in
// listenVariable, if it should. Go runs no code between fork and exec, but a shell can.
func asListener(path string, args, env []string) (string, []string) {
	if !slices.Contains(env, listenVariable+"="+listenCommand) || unix.Access(shell, unix.X_OK) != nil {
		return path, args
	}
	return shell, append([]string{"sh", "-c", listenVariable + `=$$; exec "$0" "$@"`, path}, args[1:]...)
}
