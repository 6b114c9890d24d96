package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A sandbox is made with Landlock. One thread is restricted, and the command is forked from it, so
// the keeper stays free. The usual library, go-landlock, can only restrict a whole process.

// The versions of Landlock's interface that added what this package uses.
const (
	stopsTruncation = 3 // Linux 6.2
	hasScopes       = 6
	stopsSockets    = 9
)

const (
	// onFile are the rights that a rule on something other than a directory can give.
	onFile = unix.LANDLOCK_ACCESS_FS_WRITE_FILE | unix.LANDLOCK_ACCESS_FS_TRUNCATE | unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	// onDirectory are those that a rule on a directory gives.
	onDirectory = onFile | unix.LANDLOCK_ACCESS_FS_REFER |
		unix.LANDLOCK_ACCESS_FS_REMOVE_DIR | unix.LANDLOCK_ACCESS_FS_REMOVE_FILE |
		unix.LANDLOCK_ACCESS_FS_MAKE_DIR | unix.LANDLOCK_ACCESS_FS_MAKE_REG | unix.LANDLOCK_ACCESS_FS_MAKE_SYM |
		unix.LANDLOCK_ACCESS_FS_MAKE_SOCK | unix.LANDLOCK_ACCESS_FS_MAKE_FIFO
	// nowhere are given by no rule: root could reach any disk through a device file of its own.
	nowhere = unix.LANDLOCK_ACCESS_FS_MAKE_CHAR | unix.LANDLOCK_ACCESS_FS_MAKE_BLOCK
)

// CheckSandbox returns nil if this kernel can stop every way of changing a file's content.
// Otherwise the error matches [errors.ErrUnsupported].
func CheckSandbox() error {
	_, err := restrictions(kernelVersion())
	return err
}

func kernelVersion() (int, unix.Errno) {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return int(version), errno
}

// restrictions returns all that a kernel which gave this answer is to refuse.
func restrictions(version int, errno unix.Errno) (refused unix.LandlockRulesetAttr, err error) {
	switch {
	case errno == unix.EOPNOTSUPP:
		return refused, fmt.Errorf("%w: a sandbox needs Landlock, which is turned off in this kernel; add it to the boot parameter lsm=", errors.ErrUnsupported)
	case errno != 0:
		return refused, fmt.Errorf("%w: a sandbox needs Landlock, which this kernel or container does not offer (%s)", errors.ErrUnsupported, errno.Error())
	case version < stopsTruncation:
		return refused, fmt.Errorf("%w: this kernel's Landlock (version %d) cannot keep a file from being truncated; a sandbox needs Linux 6.2 or later", errors.ErrUnsupported, version)
	}
	refused.Handled_access_fs = onDirectory | nowhere
	if version < stopsSockets {
		refused.Handled_access_fs &^= unix.LANDLOCK_ACCESS_FS_RESOLVE_UNIX
	}
	if version >= hasScopes {
		refused.Scoped = unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET | unix.LANDLOCK_SCOPE_SIGNAL
	}
	return refused, nil
}

// A ruleset lists the places that stay writable.
type ruleset struct {
	fd      int
	refused uint64
}

// newRuleset returns rules that allow no write. The caller must close them.
func newRuleset() (*ruleset, error) {
	refused, err := restrictions(kernelVersion())
	if err != nil {
		return nil, err
	}
	fd, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&refused)), unsafe.Sizeof(refused), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("landlock_create_ruleset", errno)
	}
	return &ruleset{int(fd), refused.Handled_access_fs}, nil
}

// close frees the rules. It lifts no restriction.
func (r *ruleset) close() { _ = unix.Close(r.fd) }

// allowPath allows writes to the file that path leads to, or to all beneath that directory.
func (r *ruleset) allowPath(path string) error {
	// Closing any other kind of descriptor would drop this process's locks on the file.
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err == nil {
		err = r.allow(fd)
		_ = unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "allow writes to", Path: path, Err: err}
	}
	return nil
}

// allowReopening lets a file that is open for writing be opened again, as through
// /dev/stdout. It does nothing for any other descriptor.
func (r *ruleset) allowReopening(fd int) error {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || flags&unix.O_ACCMODE == unix.O_RDONLY {
		return os.NewSyscallError("fcntl", err)
	}
	// A pipe or a socket has no place in a directory, and so needs no rule.
	if err := r.allow(fd); err != nil && !errors.Is(err, unix.EBADFD) {
		return fmt.Errorf("allow writes to descriptor %d: %w", fd, err)
	}
	return nil
}

func (r *ruleset) allow(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: onFile & r.refused, Parent_fd: int32(fd)}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		rule.Allowed_access = onDirectory & r.refused
	}
	_, _, errno := unix.Syscall6(unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// restrictThread binds the calling thread for good, and every process that it starts. The
// caller must be locked to that thread, and must never unlock it.
//
// It refuses the main thread. A signal to a process is checked against that one, so the
// children could signal their parent.
func (r *ruleset) restrictThread() error {
	if unix.Gettid() == unix.Getpid() {
		return errors.New("the main thread cannot start a sandbox")
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0, 0); errno != 0 {
		return os.NewSyscallError("landlock_restrict_self", errno)
	}
	return nil
}
