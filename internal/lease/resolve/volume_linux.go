package resolve

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// casefoldFlag is FS_CASEFOLD_FL, set on a directory by chattr +F.
const casefoldFlag = 0x40000000

func foldsCase(p realpath.Place) bool {
	fd, err := unix.Open(p.Dir(), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return answersToOtherCase(p.Existing)
	}
	defer func() { _ = unix.Close(fd) }()
	var volume unix.Statfs_t
	_ = unix.Fstatfs(fd, &volume) // on failure the type is unknown, and is probed
	switch uint32(volume.Type) {
	case unix.MSDOS_SUPER_MAGIC, unix.EXFAT_SUPER_MAGIC:
		return true
	case unix.EXT4_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC:
		flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
		return err == nil && flags&casefoldFlag != 0
	}
	return answersToOtherCase(p.Existing) || answersToOtherCase(anyEntry(p.Dir()))
}

// answersToOtherCase reports whether a file is also found under its name in the other case. It is
// for volumes that do not say whether they ignore case, such as a Windows or macOS disk that is
// seen from a virtual machine.
func answersToOtherCase(path string) bool {
	dir, name := filepath.Split(path)
	other := strings.ToUpper(name)
	if other == name {
		other = strings.ToLower(name)
	}
	if other == name {
		return false
	}
	b, err := os.Lstat(dir + other)
	if err != nil {
		return false
	}
	a, err := os.Lstat(path)
	return err == nil && os.SameFile(a, b)
}

// anyEntry returns the path of an entry of dir that has a letter in its name, or "".
func anyEntry(dir string) string {
	f, err := os.Open(dir)
	if err != nil {
		return ""
	}
	defer func() { _ = f.Close() }()
	names, _ := f.Readdirnames(16)
	for _, name := range names {
		if strings.ToUpper(name) != strings.ToLower(name) {
			return filepath.Join(dir, name)
		}
	}
	return ""
}
