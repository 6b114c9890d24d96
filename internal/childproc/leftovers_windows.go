package childproc

import (
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Windows has no sessions of the Unix kind. A process that is still attached to the keeper's
// console is the command's own work, and any other is not followed beyond the command's exit.

var (
	kernel32              = windows.NewLazySystemDLL("kernel32.dll")
	getConsoleProcessList = kernel32.NewProc("GetConsoleProcessList")
	isProcessInJob        = kernel32.NewProc("IsProcessInJob")
)

// Leftovers returns the processes of the job that are attached to this console.
func (t *Tree) Leftovers() (alive []Process) {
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

func (t *Tree) member(pid uint32) (Process, bool) {
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_INFORMATION, false, pid)
	if err != nil {
		return Process{}, false
	}
	defer func() { _ = windows.CloseHandle(process) }()
	var inJob int32
	_, _, _ = isProcessInJob.Call(uintptr(process), uintptr(t.job), uintptr(unsafe.Pointer(&inJob)))
	name, size := make([]uint16, windows.MAX_PATH), uint32(windows.MAX_PATH)
	_ = windows.QueryFullProcessImageName(process, 0, &name[0], &size)
	return Process{Pid: int(pid), Command: windows.UTF16ToString(name)}, inJob != 0 && int(pid) != t.command.Pid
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
func (*Tree) StopWork(time.Duration) bool { return false }
