package childproc

import (
	"os"
	"syscall"
)

func spawnKeeper(link Link, command, env []string) (wait func(), err error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ends := []syscall.Handle{syscall.Handle(link.In.Fd()), syscall.Handle(link.Out.Fd())}
	for _, end := range ends {
		if err := syscall.SetHandleInformation(end, syscall.HANDLE_FLAG_INHERIT, syscall.HANDLE_FLAG_INHERIT); err != nil {
			return nil, err
		}
	}
	process, err := os.StartProcess(path, keeperArgs(uintptr(ends[0]), uintptr(ends[1]), command), &os.ProcAttr{
		Env: env, Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys: &syscall.SysProcAttr{AdditionalInheritedHandles: ends},
	})
	return func() { _, _ = process.Wait() }, err
}

func adoptLink(in, out uintptr) Link {
	syscall.CloseOnExec(syscall.Handle(in))
	syscall.CloseOnExec(syscall.Handle(out))
	return Link{os.NewFile(in, "from the wrapper"), os.NewFile(out, "to the wrapper")}
}
