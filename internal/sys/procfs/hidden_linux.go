package procfs

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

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
