//go:build unix

package childproc

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// noFile, in the Files of a ProcAttr, closes that descriptor in the child.
const noFile = ^uintptr(0)

func spawnKeeper(k *Keeper, link Link, command, env []string, files []*os.File) error {
	path, err := executable()
	if err != nil {
		return err
	}
	args, fds := keeperCall(link, command, files)
	pid, err := syscall.ForkExec(path, args, &syscall.ProcAttr{Env: env, Files: fds})
	k.pid = pid
	k.resume = func() { _ = syscall.Kill(pid, syscall.SIGCONT) }
	k.wait = func() { awaitChild(pid) }
	return err
}

// keeperCall returns the arguments and the Files with which to start a keeper. It puts the
// link at the lowest descriptors that the command will not need. In this process the link
// stays close-on-exec, so no other child can inherit it.
func keeperCall(link Link, command []string, files []*os.File) (args []string, fds []uintptr) {
	for _, f := range files {
		fds = append(fds, f.Fd()) // noFile for a nil file
	}
	var at [2]uintptr
	for i, end := range []*os.File{link.In, link.Out} {
		for survivesExec(len(fds)) {
			fds = append(fds, uintptr(len(fds)))
		}
		at[i], fds = uintptr(len(fds)), append(fds, end.Fd())
	}
	return keeperArgs(at[0], at[1], command), spareInherited(withRoom(fds))
}

func awaitChild(pid int) {
	for err := error(syscall.EINTR); errors.Is(err, syscall.EINTR); {
		_, err = syscall.Wait4(pid, nil, 0, nil)
	}
}

func survivesExec(fd int) bool {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return err == nil && flags&unix.FD_CLOEXEC == 0
}

// withRoom lengthens the Files of a ProcAttr, so that the child's table of descriptors
// grows past its first 64 entries while the child has one thread. Later, when the keeper
// makes the command's descriptor 100, Linux would pause it for about 10 ms to do that.
func withRoom(fds []uintptr) []uintptr {
	const firstTable = 64
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || limit.Cur < 4*firstTable {
		return fds
	}
	for fd := len(fds); fd < firstTable; fd++ {
		if survivesExec(fd) {
			fds = append(fds, uintptr(fd))
		} else {
			fds = append(fds, noFile)
		}
	}
	return fds
}

// spareInherited lengthens the Files of a ProcAttr where that is needed to keep an
// inherited descriptor. To arrange the files, ForkExec overwrites the descriptors just
// above the highest one that it is given.
func spareInherited(fds []uintptr) []uintptr {
	highest, room := len(fds), len(fds)+3
	for _, fd := range fds {
		if fd != noFile {
			highest = max(highest, int(fd))
		}
	}
	for fd := highest + 1; fd <= highest+room; fd++ {
		if !survivesExec(fd) {
			continue
		}
		for highest = fd + 1; len(fds) <= fd; {
			if next := len(fds); survivesExec(next) {
				fds = append(fds, uintptr(next))
			} else {
				fds = append(fds, noFile)
			}
		}
	}
	return fds
}

func adoptLink(in, out uintptr) Link {
	restoreName()
	syscall.CloseOnExec(int(in))
	syscall.CloseOnExec(int(out))
	return Link{os.NewFile(in, "from the wrapper"), os.NewFile(out, "to the wrapper")}
}

// privileged reports whether this program has rights that its caller lacks.
func privileged() bool {
	return os.Getuid() != os.Geteuid() || os.Getgid() != os.Getegid() || secureExec()
}
