package process

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/windows"
)

// space is the computer's name, because a container has its own, and sees few of its host's processes.
func space() string {
	name, _ := os.Hostname()
	return name
}

// inspect returns the start time of a process that is alive.
func inspect(pid int) (started uint64, _ life) {
	h, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION|windows.SYNCHRONIZE, false, uint32(pid))
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) {
		return 0, dead
	} else if err != nil {
		return 0, unknown
	}
	defer func() { _ = windows.CloseHandle(h) }()
	if event, err := windows.WaitForSingleObject(h, 0); err == nil && event == windows.WAIT_OBJECT_0 {
		return 0, dead
	}
	var created, exited, kernel, user windows.Filetime
	if windows.GetProcessTimes(h, &created, &exited, &kernel, &user) != nil {
		return 0, unknown
	}
	return uint64(created.Nanoseconds()), alive
}

func query[T any](pid int, ask func(windows.Handle) T) (answer T) {
	h, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, uint32(pid))
	if err != nil {
		return answer
	}
	defer func() { _ = windows.CloseHandle(h) }()
	return ask(h)
}

// Parent returns 0 if it cannot tell.
func Parent(pid int) int {
	parent := query(pid, func(h windows.Handle) int {
		var info windows.PROCESS_BASIC_INFORMATION
		if windows.NtQueryInformationProcess(h, windows.ProcessBasicInformation, unsafe.Pointer(&info), uint32(unsafe.Sizeof(info)), nil) != nil {
			return 0
		}
		return int(info.InheritedFromUniqueProcessId)
	})
	// Windows keeps the pid of a parent that has ended, and may give it to a younger process.
	child, _ := Find(pid)
	if p, ok := Find(parent); !ok || p.Started > child.Started {
		return 0
	}
	return parent
}

// Program returns the name of the executable, or "".
func Program(pid int) string {
	return query(pid, func(h windows.Handle) string {
		path := make([]uint16, windows.MAX_LONG_PATH)
		size := uint32(len(path))
		if windows.QueryFullProcessImageName(h, 0, &path[0], &size) != nil {
			return ""
		}
		return baseName(windows.UTF16ToString(path[:size]))
	})
}

// Arguments returns nil: on Windows they are in the other process's memory.
func Arguments(int) []string { return nil }
