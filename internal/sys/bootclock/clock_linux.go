package bootclock

import (
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// System returns this machine's clock.
func System() Clock {
	boot, masked := BootID()
	offset := ownOffset()
	return Clock{Boot: boot, Trusted: boot != "", Masked: masked, Now: func() time.Duration {
		var ts unix.Timespec
		// It never blocks, so the scheduler need not know. It fails only for an unknown clock.
		_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&ts)), 0)
		return time.Duration(ts.Nano()) - offset
	}}
}

// BootID returns the name of this boot, or "" if it cannot be read. See [Clock] for masked.
func BootID() (id string, masked bool) {
	fd, err := unix.Open("/proc/sys/kernel/random/boot_id", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", false
	}
	defer func() { _ = unix.Close(fd) }()
	var volume unix.Statfs_t
	var file unix.Statx_t
	masked = unix.Fstatfs(fd, &volume) == nil && volume.Type != unix.PROC_SUPER_MAGIC ||
		// Another of the kernel's files, such as random/uuid, may be mounted there.
		unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &file) == nil && file.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	var buf [128]byte
	n, _ := unix.Read(fd, buf[:])
	return strings.TrimSpace(string(buf[:max(n, 0)])), masked
}

// MachineID returns the name that this machine keeps from boot to boot, or "".
func MachineID() string {
	id, _, _ := strings.Cut(readFile("/etc/machine-id"), "\n")
	return id
}

// OnOwnDisk reports whether dir is on a kind of file system that only one kernel
// can have mounted. A folder that a virtual machine shares with its host is not.
func OnOwnDisk(dir string) bool {
	const zfsMagic = 0x2fc12fc1
	var volume unix.Statfs_t
	if unix.Statfs(dir, &volume) != nil {
		return false
	}
	switch uint32(volume.Type) {
	case unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
		unix.BCACHEFS_SUPER_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.TMPFS_MAGIC, zfsMagic:
		return true
	}
	return false
}

// MayBeShifted reports whether this process could be in a time namespace without knowing it.
// Its clock then says nothing about when the machine started.
func MayBeShifted() bool { return readFile("/proc/self/stat") == "" }

func ownOffset() time.Duration { return namespaceOffset(readFile("/proc/self/timens_offsets")) }

// namespaceOffset returns how far a time namespace has shifted the boot clock.
func namespaceOffset(offsets string) time.Duration {
	for line := range strings.Lines(offsets) {
		if f := strings.Fields(line); len(f) == 3 && f[0] == "boottime" {
			sec, _ := strconv.ParseInt(f[1], 10, 64)
			nsec, _ := strconv.ParseInt(f[2], 10, 64)
			return time.Duration(sec)*time.Second + time.Duration(nsec)
		}
	}
	return 0
}

// readFile returns "" for a file that cannot be read.
func readFile(path string) string {
	data, _ := procfs.ReadFile(path)
	return string(data)
}
