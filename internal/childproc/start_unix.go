//go:build unix

package childproc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/reexec"
	"github.com/fencepost/fencepost/internal/childproc/signals"
)

const shell = "/bin/sh"

// Start starts the command. This process then moves to a session of its own, and lets go of the
// pipes that it inherited, but not of c.Streams. A *StartError means that the command could not
// be executed.
func Start(c Command) (t *Tree, err error) {
	if c.Program, err = c.Program.locate(); err != nil {
		return nil, err
	}
	if user := c.Program.Credential; user != nil {
		lendPipes(c.Streams, int(user.UID))
	}
	if c.Namespace != nil {
		t, err = c.Namespace.start(c)
	} else if t, err = c.start(nil); err == nil {
		go t.reap(t.suspended.Store)
	}
	if err == nil {
		leaveJob(unix.Stdin, unix.Stdout, unix.Stderr) // which may be c.Streams
	}
	return t, err
}

// start starts the command as a child of this process. beforeFork, unless it is nil, is called
// on the thread that does so.
func (c Command) start(beforeFork func() error) (*Tree, error) {
	p := c.Program
	attr := &syscall.ProcAttr{Dir: p.Dir, Env: p.Env, Sys: p.Credential.Attr()}
	attr.Sys.Setpgid = p.OwnGroup
	if c.Share != nil {
		fd, err := inheritable(c.Share)
		if err != nil {
			return nil, err
		}
		shares = append(shares, fd)
		defer syscall.CloseOnExec(fd)
	}
	var streams []int
	for _, f := range c.Streams {
		attr.Files, streams = append(attr.Files, f.Fd()), append(streams, int(f.Fd()))
	}
	attr.Files = reexec.SpareInherited(attr.Files)

	var pid int
	fork := func() (err error) {
		if beforeFork != nil {
			if err := beforeFork(); err != nil {
				return err
			}
		}
		pid, err = execute(p.Path, p.Args, attr)
		return err
	}
	err := c.Marks.StartInCgroup(attr.Sys, func() error {
		if p.Sandbox {
			return confine.InSandbox(p.Writable, append(streams, reexec.Inherited()...), fork)
		}
		return fork()
	})
	if err != nil {
		return nil, err
	}
	return newTree(c.Marks, pid, 0), nil
}

// lendPipes lets another user open its streams again, as /dev/stdout. Linux allows that only to
// the owner of a pipe. A named pipe and a file are not ours to give away.
func lendPipes(streams Streams, uid int) {
	for _, f := range streams {
		if target, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", f.Fd())); strings.HasPrefix(target, "pipe:") {
			_ = f.Chown(uid, -1)
		}
	}
}

// shares are this process's copies of each Command.Share. They stay open, because closing any
// descriptor of a file drops every POSIX lock that the process has on it.
var shares []int

// CloseShares is for a keeper that has released its hold, and goes on to close the fence.
// It drops every POSIX lock that this process has on a file that was shared.
func CloseShares() {
	for _, fd := range shares {
		_ = syscall.Close(fd)
	}
	shares = nil
}

// inheritable copies f to a descriptor that survives exec, high enough to be
// out of the way of `3>file` and of programs that close the low ones.
func inheritable(f *os.File) (int, error) {
	fd, err := unix.FcntlInt(f.Fd(), unix.F_DUPFD, 100)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EMFILE) { // `ulimit -n` is that low
		fd, err = unix.FcntlInt(f.Fd(), unix.F_DUPFD, 10)
	}
	return fd, os.NewSyscallError("copy a descriptor", err)
}

// leaveJob is for a keeper or an init whose command has started. It lets go of the inherited
// pipes that are not in keep.
//
// The command stays in the wrapper's process group, and so can use the terminal. This process
// moves to a new session, so that a kill or a Ctrl-Z of that group does not reach it. A new group
// in the same session would not do. The kernel would take this process for the group's shell, and
// if the command ended while a member was suspended, it would send HUP to the whole group, the
// wrapper's caller included. A keeper that was started in a session of its own stays there.
func leaveJob(keep ...int) {
	_, _ = unix.Setsid()
	reexec.ReleasePipes(keep...)
}

// lookPath finds a program as a shell does. If there is only a file or a directory of that
// name that cannot be executed, the error names it.
func lookPath(name, dirs string) (string, error) {
	if strings.Contains(name, "/") {
		if _, err := exec.LookPath(name); err != nil {
			return "", startError(name, err)
		}
		return name, nil
	}
	failure := startError(name, exec.ErrNotFound)
	for dir := range strings.SplitSeq(dirs, ":") {
		if dir == "" {
			dir = "."
		}
		path := dir + "/" + name // not cleaned: "link/.." is not "."
		info, err := os.Stat(path)
		if err != nil || name == "" {
			continue
		}
		_, err = exec.LookPath(path)
		switch {
		case err == nil:
			return path, nil
		case failure.Status == statusCannotExecute:
		case info.IsDir():
			failure = startFailure(statusNotFound, name, "cannot execute: "+path+" is a directory")
		default:
			failure = startError(path, err)
		}
	}
	return "", failure
}

// execute starts the program at path. Its error is a *StartError if the program is at fault.
func execute(path string, args []string, attr *syscall.ProcAttr) (int, error) {
	program, programArgs := asListener(path, args, attr.Env)
	pid, err := syscall.ForkExec(program, programArgs, attr)
	if err == nil {
		return pid, nil
	}
	// These come from setgroups, setgid or setuid, as in a container that maps only one user.
	if user := attr.Sys.Credential; user != nil && (errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EINVAL)) {
		return 0, fmt.Errorf("%w: cannot run the command as user %d and group %d: %s", errors.ErrUnsupported, user.Uid, user.Gid, err.Error())
	}
	file := path
	if attr.Dir != "" && !filepath.IsAbs(path) {
		file = attr.Dir + "/" + path
	}
	info, statErr := os.Stat(file)
	switch {
	case statErr != nil:
	case info.IsDir():
		err = syscall.EISDIR
	case errors.Is(err, fs.ErrNotExist):
		return 0, startFailure(statusNotFound, args[0], "cannot execute: "+missingInterpreter(firstBytes(file)))
	case errors.Is(err, syscall.ENOEXEC) && !bytes.ContainsRune(firstBytes(file), 0): // a script without "#!"
		if pid, err = syscall.ForkExec(shell, append([]string{"sh", "--", path}, args[1:]...), attr); err == nil {
			return pid, nil
		}
	}
	return 0, startError(args[0], err)
}

// asListener returns what to execute so that the command finds its own pid in LISTEN_PID, if it
// should. Go runs no code between fork and exec, but a shell can.
func asListener(path string, args, env []string) (string, []string) {
	if !slices.Contains(env, signals.ListenerIsCommand) || unix.Access(shell, unix.X_OK) != nil {
		return path, args
	}
	return shell, append([]string{"sh", "-c", `LISTEN_PID=$$; exec "$0" "$@"`, path}, args[1:]...)
}

// firstBytes returns as much of a file's first line as the kernel reads.
func firstBytes(path string) []byte {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	start, _ := io.ReadAll(io.LimitReader(f, 256))
	line, _, _ := bytes.Cut(start, []byte("\n"))
	return line
}

// missingInterpreter explains why the kernel says "no such file" of a program that exists.
func missingInterpreter(firstLine []byte) string {
	rest, isScript := strings.CutPrefix(string(firstLine), "#!")
	words := strings.FieldsFunc(rest, func(r rune) bool { return r == ' ' || r == '\t' })
	switch {
	case !isScript || len(words) == 0:
		return "the loader that it needs is missing; it may be built for another system"
	case strings.HasSuffix(words[0], "\r"):
		return fmt.Sprintf("its interpreter %q is missing, because the script has CRLF line endings", words[0])
	}
	return fmt.Sprintf("its interpreter %q is missing", words[0])
}
