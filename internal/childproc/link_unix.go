//go:build unix

package childproc

import (
	"errors"
	"os"
	"syscall"
)

// spawnKeeper hands the link down at high descriptors. Listing it in Files
// would put it at 3 and 4, in place of the caller's own.
func spawnKeeper(link Link, command, env []string) (wait func(), err error) {
	path, err := executable()
	if err != nil {
		return nil, err
	}
	var fds [2]int
	for i, end := range []*os.File{link.In, link.Out} {
		if fds[i], err = inheritable(end); err != nil {
			return nil, err
		}
		defer func() { _ = syscall.Close(fds[i]) }()
	}
	pid, err := syscall.ForkExec(path, keeperArgs(uintptr(fds[0]), uintptr(fds[1]), command), &syscall.ProcAttr{
		Env: env, Files: []uintptr{0, 1, 2},
	})
	return func() {
		for err := error(syscall.EINTR); errors.Is(err, syscall.EINTR); {
			_, err = syscall.Wait4(pid, nil, 0, nil)
		}
	}, err
}

func adoptLink(in, out uintptr) Link {
	restoreName()
	syscall.CloseOnExec(int(in))
	syscall.CloseOnExec(int(out))
	return Link{os.NewFile(in, "from the wrapper"), os.NewFile(out, "to the wrapper")}
}
