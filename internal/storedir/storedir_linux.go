package storedir

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// sharedKind names the kind of file system at path if other kernels may share it, and otherwise
// returns "".
func sharedKind(path string) (string, error) {
	var volume unix.Statfs_t
	if err := unix.Statfs(path, &volume); err != nil {
		return "", err
	}
	if volume.Type == unix.V9FS_MAGIC && inGVisor() {
		return sandboxMount, nil
	}
	if volume.Type == unix.FUSE_SUPER_MAGIC {
		return networkFUSE(path), nil
	}
	return networkName(uint32(volume.Type)), nil
}

// networkFUSE names the FUSE file system at path, if it is one of those that are known to
// reach other machines. All share one magic number, so only the table of mounts tells.
func networkFUSE(path string) string {
	var stat unix.Stat_t
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil || unix.Stat(path, &stat) != nil {
		return ""
	}
	device := fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	for line := range strings.Lines(string(mounts)) {
		mount, source, _ := strings.Cut(line, " - fuse.")
		if fields := strings.Fields(mount); len(fields) < 3 || fields[2] != device {
			continue
		}
		switch name, _, _ := strings.Cut(source, " "); name {
		case "sshfs", "rclone", "s3fs", "gcsfuse", "glusterfs", "ceph-fuse", "juicefs":
			return name
		}
	}
	return ""
}

// inGVisor reports whether the kernel is gVisor's, which keeps file locks to itself. It gives
// a fixed date for its build, and newer versions also give their name.
func inGVisor() bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && (strings.Contains(unix.ByteSliceToString(name.Version[:]), "Sun Jan 10 15:06:54 PST 2016") ||
		strings.Contains(unix.ByteSliceToString(name.Release[:]), "gvisor"))
}

func networkName(magic uint32) string {
	// <linux/magic.h> lacks these. They are Lustre's LL_SUPER_MAGIC, GPFS's
	// GPFS_SUPER_MAGIC, and VBOXSF_SUPER_MAGIC in the kernel's fs/vboxsf/super.c.
	const lustre, gpfs, vboxsf = 0x0bd00bd0, 0x47504653, 0x786f4256
	switch magic {
	case lustre:
		return "Lustre"
	case gpfs:
		return "GPFS"
	case vboxsf:
		return "a VirtualBox shared folder"
	case unix.NFS_SUPER_MAGIC:
		return "NFS"
	case unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC:
		return "SMB"
	case unix.AFS_SUPER_MAGIC, unix.AFS_FS_MAGIC, unix.CEPH_SUPER_MAGIC:
		return "a network file system"
	}
	return ""
}

// renameNew is a rename that replaces nothing.
func renameNew(from, to string) error {
	return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
}
