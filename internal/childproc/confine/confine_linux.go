package confine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
)

// devices are what ordinary programs open for writing. /dev/shm is where the C library
// keeps semaphores, which Python's multiprocessing needs.
var devices = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm"}

// InSandbox calls start on a thread whose children can write only to the given paths, the
// devices, and the files that are open at the given descriptors. That thread ends with the call.
// This process's main thread must be taken, as it is while init functions run.
func InSandbox(writable []string, inherited []int, start func() error) error {
	rules, err := newRuleset()
	if err != nil {
		return err
	}
	defer rules.close()
	if err := allow(rules, writable, inherited); err != nil {
		return fmt.Errorf("make the sandbox: %w", err)
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that Go ends the thread
		if err := rules.restrictThread(); err != nil {
			result <- fmt.Errorf("enter the sandbox: %w", err)
		} else {
			result <- start()
		}
	}()
	return <-result
}

func allow(rules *ruleset, writable []string, inherited []int) error {
	for _, path := range writable {
		if err := rules.allowPath(path); err != nil {
			return err
		}
	}
	for _, path := range devices {
		if err := rules.allowPath(path); err != nil && !pin.Refused(err) {
			return err
		}
	}
	for _, fd := range inherited {
		if err := rules.allowReopening(fd); err != nil {
			return err
		}
	}
	return nil
}

// CheckIsolation returns nil, since this system has PID namespaces. Only InNamespace can find
// out whether this process may make one.
func CheckIsolation() error { return nil }

// InNamespace calls start with the attributes of a first process in a new PID namespace. If this
// process lacks the right to that, it tries again inside a new user namespace.
func InNamespace(user *Credential, start func(syscall.SysProcAttr) error) error {
	const own = syscall.CLONE_NEWPID | syscall.CLONE_NEWNS
	err := start(syscall.SysProcAttr{Cloneflags: own})
	if errors.Is(err, syscall.EPERM) {
		if user != nil {
			return errors.New("for a command that runs as another user, that needs CAP_SYS_ADMIN")
		}
		uid, gid := os.Geteuid(), os.Getegid()
		err = start(syscall.SysProcAttr{
			Cloneflags:  own | syscall.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
			AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN}, // to mount /proc
		})
	}
	switch {
	case errors.Is(err, syscall.ENOSPC):
		return errors.New("no further namespace is allowed here; see the limits in /proc/sys/user")
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("that needs CAP_SYS_ADMIN or a user namespace, and neither is allowed here (%w)", err)
	case err != nil:
		return fmt.Errorf("start an init: %w", err)
	}
	return nil
}

// PrepareNamespace is for the first process of a new PID namespace. It gives the namespace its
// own /proc, and has it end when the thread that started this process does.
func PrepareNamespace() error {
	// The keeper learns the command's pid through a pidfd.
	pidfd, err := unix.PidfdOpen(1, 0)
	if err != nil {
		return fmt.Errorf("that needs the pidfds of Linux 5.3 or later (%w)", err)
	}
	_ = unix.Close(pidfd)
	if err := mountProc(); err != nil {
		return fmt.Errorf("it cannot be given a /proc of its own (%w); a container, a sandbox or AppArmor may forbid that", err)
	}
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0))
}

// mountProc covers /proc with one that shows this namespace.
func mountProc() error {
	var old unix.Statfs_t
	if err := unix.Statfs("/proc", &old); err != nil {
		return err
	}
	// A user namespace may not change how access times are kept.
	flags := uintptr(old.Flags)&(unix.MS_NOATIME|unix.MS_NODIRATIME) | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	if old.Flags&(unix.ST_RELATIME|unix.ST_NOATIME) == 0 {
		flags |= unix.MS_STRICTATIME
	}
	// If mounts are shared, as under systemd, the new one would cover everybody's /proc.
	if err := unix.Mount("", "/proc", "", unix.MS_SLAVE, ""); err != nil {
		return err
	}
	return unix.Mount("proc", "/proc", "proc", flags, "")
}

// KeepCapabilitiesFromChildren empties this thread's inheritable set, and with it the
// ambient one, by which the init got its right to mount.
func KeepCapabilitiesFromChildren() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return os.NewSyscallError("capset", unix.Capset(&header, &sets[0]))
}
