package procfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Path returns the path of one of a process's files.
func Path(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

// Read returns one of a process's files.
func Read(pid int, name string) ([]byte, error) { return ReadFile(Path(pid, name)) }

// ReadFile is os.ReadFile in half the system calls. A scan reads many files, and an
// agent's hook has little time.
func ReadFile(path string) ([]byte, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	var data []byte
	for {
		data = slices.Grow(data, 512)
		n, err := unix.Read(fd, data[len(data):cap(data)])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		case n == 0:
			return data, nil
		default:
			data = data[:len(data)+n]
		}
	}
}

// ShowsOurPids is false if /proc is missing, or was mounted for another PID namespace.
func ShowsOurPids() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
}

// HidesProcesses reports whether /proc may keep some processes from this one. With the mount
// option hidepid it shows only those that this process could trace, which leaves out even the
// same user's set-user-id programs.
func HidesProcesses() bool {
	mounts, err := ReadFile("/proc/self/mounts")
	hides := err != nil
	for line := range strings.Lines(string(mounts)) {
		// A later mount covers an earlier one. The kernel lists hidepid only if it is on.
		if fields := strings.Fields(line); len(fields) > 3 && fields[1] == "/proc" {
			hides = strings.Contains(fields[3], "hidepid=")
		}
	}
	return hides && !mayTraceAll()
}

// mayTraceAll is true of the machine's own root. The root of a user namespace has its
// capabilities only over that namespace.
func mayTraceAll() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	users, _ := ReadFile("/proc/self/uid_map")
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_PTRACE) != 0 && slices.Equal(strings.Fields(string(users)), []string{"0", "0", "4294967295"})
}
