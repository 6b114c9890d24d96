package proctree

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// Where it can be had, a tree runs in a control group (version 2) beneath its wrapper's own. No
// process leaves that by changing its user, its environment or its limits. The keeper stays
// outside, so that it survives the group's kill. A process can be moved out, as pam_systemd does,
// so the group adds to the other marks and replaces none.
//
// The group is named after the tree's random id, and is identified by that name alone:
//
//   - The name shows in /proc/PID/cgroup from every cgroup namespace, so a scan finds the members
//     even where the group's directory is out of reach.
//   - A record says only where to look for that name. A damaged or forged record therefore
//     cannot make us kill some other group.
//   - An empty group may be removed by anybody at any time. A keeper makes it again as it starts
//     its command, and until then a scan finds the keeper. So nothing needs a lock, and each new
//     tree can sweep up the groups that killed keepers have left.

// WithCgroup returns marks that name a new control group, or m and the reason why there is none.
func (m Marks) WithCgroup() (Marks, error) {
	with := m
	var err error
	if with.Cgroup, err = ownCgroup(); err != nil {
		return m, err
	}
	path, err := with.cgroupPath()
	if err != nil {
		return m, err
	}
	// Only a real start shows that nothing refuses one: a seccomp filter, the group's type, or
	// the permissions of the group that we are in.
	var sys syscall.SysProcAttr
	if err := startIn(path, &sys, func() error { return tryFork(&sys) }); err != nil {
		removeCgroup(path)
		return m, err
	}
	sweepCgroups(path)
	return with, nil
}

// CheckCgroup returns nil if a new tree would run in a control group.
func CheckCgroup() error {
	m, err := NewMarks().WithCgroup()
	m.RemoveCgroup()
	return err
}

// tryFork finds out whether a child can be started with sys. The child fails to enter its
// directory, and so never executes anything.
func tryFork(sys *syscall.SysProcAttr) error {
	const noDirectory = "/proc/version"
	pid, err := syscall.ForkExec(noDirectory, nil, &syscall.ProcAttr{Dir: noDirectory, Sys: sys})
	if errors.Is(err, unix.ENOTDIR) {
		return nil
	} else if err == nil {
		_, _ = syscall.Wait4(pid, nil, 0, nil)
		err = errors.New("it was killed at once")
	}
	return fmt.Errorf("no process can be started in a control group: %w", err)
}

// StartInCgroup calls fork, having set sys up so that the child starts in the tree's control
// group, if it has one. It calls fork again if the group was removed just before.
func (m Marks) StartInCgroup(sys *syscall.SysProcAttr, fork func() error) error {
	if m.Cgroup == (Cgroup{}) {
		return fork()
	}
	path, err := m.cgroupPath()
	if err != nil {
		return err
	}
	return startIn(path, sys, fork)
}

func startIn(path string, sys *syscall.SysProcAttr, fork func() error) (err error) {
	const mostTries = 32
	for range mostTries {
		if err := makeCgroup(path); err != nil {
			return fmt.Errorf("make a control group: %w", err)
		}
		dir, openErr := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err = os.NewSyscallError("open a control group", openErr); err != nil {
			continue
		}
		sys.UseCgroupFD, sys.CgroupFD = true, dir
		err = fork()
		wasRemoved := err != nil && unix.Faccessat(dir, "cgroup.procs", unix.F_OK, 0) != nil
		if _ = unix.Close(dir); !wasRemoved {
			break
		}
	}
	return err
}

// makeCgroup makes a group, unless it exists. If the parent is an outer tree's group, that may
// have been removed when its keeper left (see LeaveCgroup), and is made again too.
func makeCgroup(path string) error {
	err := os.Mkdir(path, 0o755)
	if errors.Is(err, fs.ErrNotExist) && isOurs(filepath.Dir(path)) {
		if err = makeCgroup(filepath.Dir(path)); err == nil {
			err = os.Mkdir(path, 0o755)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// isOurs reports whether a control group is named after some tree.
func isOurs(path string) bool {
	id, ok := strings.CutPrefix(filepath.Base(path), namePrefix)
	return ok && len(id) == 16 && strings.Trim(id, "0123456789abcdef") == ""
}

// A cgroupMount shows the hierarchy from the group root on. That path is as /proc/PID/cgroup has it.
type cgroupMount struct {
	point, root string
	stat        unix.Stat_t // of root
}

// lastMount is the one that was used last. The table of mounts can have thousands of lines.
var lastMount atomic.Pointer[cgroupMount]

// mountWithTop returns a mount that shows the hierarchy from the group with that inode on, or nil.
func mountWithTop(top uint64) *cgroupMount {
	var now unix.Stat_t
	if last := lastMount.Load(); last != nil && last.stat.Ino == top && unix.Stat(last.point, &now) == nil && now.Dev == last.stat.Dev && now.Ino == top {
		return last
	}
	for _, mount := range cgroupMounts() {
		if mount.stat.Ino == top {
			lastMount.Store(&mount)
			return &mount
		}
	}
	return nil
}

// cgroupMounts leaves out those that are covered by another mount.
func cgroupMounts() (mounts []cgroupMount) {
	table, _ := procfs.ReadFile("/proc/self/mountinfo")
	for line := range bytes.Lines(table) {
		if !bytes.Contains(line, []byte(" - cgroup2 ")) {
			continue
		}
		fields := strings.Fields(string(line))
		var stat unix.Stat_t
		if len(fields) > 4 && unix.Stat(fields[4], &stat) == nil && fields[2] == fmt.Sprint(unix.Major(stat.Dev), ":", unix.Minor(stat.Dev)) {
			mounts = slices.DeleteFunc(mounts, func(below cgroupMount) bool { return below.point == fields[4] })
			mounts = append(mounts, cgroupMount{point: fields[4], root: fields[3], stat: stat})
		}
	}
	return mounts
}

// cgroupOf returns the path of a process's control group, or "" if it has none of version 2.
func cgroupOf(pid int) (string, error) {
	table, err := procfs.Read(pid, "cgroup")
	_, path, _ := strings.Cut("\n"+string(table), "\n0::")
	return strings.TrimSuffix(path, "\n"), err
}

// ownCgroup returns the place for a group beneath that of this process.
func ownCgroup() (Cgroup, error) {
	own, _ := cgroupOf(os.Getpid())
	for _, mount := range cgroupMounts() {
		// A mount from outside our cgroup namespace has a root of "/..", which is no prefix of our path.
		rest, beneath := strings.CutPrefix(strings.TrimSuffix(own, "/")+"/", strings.TrimSuffix(mount.root, "/")+"/")
		parent := filepath.Clean(rest)
		if own != "" && beneath && filepath.IsLocal(parent) && utf8.ValidString(parent) {
			lastMount.Store(&mount)
			return Cgroup{Top: mount.stat.Ino, Parent: parent}, nil
		}
	}
	return Cgroup{}, errors.New("no cgroup v2 file system is mounted that shows this process's own group")
}

// cgroupPath returns the directory that the tree's control group has here, if it exists. A group
// cannot be renamed, and within a boot no two have one inode. So beneath a mount with the recorded
// top, the path means what it meant to the wrapper.
func (m Marks) cgroupPath() (string, error) {
	if m.Cgroup == (Cgroup{}) || m.fromAnotherBoot() {
		return "", errNoCgroup
	}
	mount := mountWithTop(m.Cgroup.Top)
	if mount == nil || !filepath.IsLocal(m.Cgroup.Parent) {
		return "", errNoCgroup
	}
	top, err := unix.Open(mount.point, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", os.NewSyscallError("open the control groups", err)
	}
	defer func() { _ = unix.Close(top) }()
	// Something that is mounted on the way would make the group look removed.
	path := filepath.Join(m.Cgroup.Parent, m.name())
	dir, err := unix.Openat2(top, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_BENEATH})
	if err == nil {
		_ = unix.Close(dir)
	} else if !errors.Is(err, unix.ENOENT) {
		return "", os.NewSyscallError("open a control group", err)
	}
	return filepath.Join(mount.point, path), nil
}

var errNoCgroup = errors.New("its control group cannot be reached from here")

// inCgroup reports whether a process is in the tree's control group, or in one beneath it.
func (m Marks) inCgroup(pid int) (bool, error) {
	if m.Cgroup == (Cgroup{}) {
		return false, nil
	}
	path, err := cgroupOf(pid)
	return strings.Contains(path+"/", "/"+m.name()+"/"), err
}

// isPopulated reports whether a live process is in a group or beneath it. One that is gone has none.
func isPopulated(path string) (bool, error) {
	events, err := procfs.ReadFile(path + "/cgroup.events")
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		return false, nil
	}
	return err == nil && !bytes.Contains(events, []byte("populated 0\n")), err
}

// CgroupIsEmpty reports whether the tree ran in a control group, and the kernel says that no
// process is in it, or has let it be removed. That proves something only once Survivors has found
// nothing: until then the keeper may be about to start its command.
func (m Marks) CgroupIsEmpty() bool {
	path, err := m.cgroupPath()
	if err != nil || !m.fromThisBoot() {
		return false
	}
	populated, err := isPopulated(path)
	return err == nil && !populated
}

// CgroupCPU returns the processor time of all that has run in the tree's control group, or 0.
func (m Marks) CgroupCPU() time.Duration {
	var microseconds int64
	if path, err := m.cgroupPath(); err == nil {
		stat, _ := procfs.ReadFile(path + "/cpu.stat")
		_, _ = fmt.Sscanf(string(stat), "usage_usec %d", &microseconds)
	}
	return time.Duration(microseconds) * time.Microsecond
}

// unseenInCgroup is for a scan that has found nothing. If the kernel says that the control group
// has processes all the same, it returns one entry with no pid to represent them. Otherwise it
// removes the group.
func (m Marks) unseenInCgroup(whyUnseen error) []Process {
	path, err := m.cgroupPath()
	if err != nil {
		return nil
	}
	// A process leaves its group a moment after it has begun to look dead.
	for pause := time.Millisecond; pause < longestPause; pause *= 2 {
		if populated, _ := isPopulated(path); !populated {
			removeCgroup(path)
			return nil
		}
		time.Sleep(pause)
	}
	return []Process{{Command: fmt.Sprintf("what is in its control group (%v)", cmp.Or(whyUnseen, ErrOutOfSight))}}
}

// cgroupKillFile returns the file by which this process can kill the tree's control group, or "", as
// before Linux 5.14. It is "" too if that would kill this process or an ancestor.
func (m Marks) cgroupKillFile() string {
	path, err := m.cgroupPath()
	if err != nil || unix.Access(path+"/cgroup.kill", unix.W_OK) != nil || slices.ContainsFunc(selfAndAncestors(), m.hasInCgroup) {
		return ""
	}
	return path + "/cgroup.kill"
}

func (m Marks) hasInCgroup(pid int) bool {
	member, _ := m.inCgroup(pid)
	return member
}

// RemoveCgroup removes the tree's control group, if it is empty.
func (m Marks) RemoveCgroup() {
	if path, err := m.cgroupPath(); err == nil {
		// An outer tree's group may have stayed only because this one was in it.
		for removeCgroup(path) && isOurs(filepath.Dir(path)) {
			path = filepath.Dir(path)
		}
	}
}

// removeCgroup reports whether the group is gone. If no process is beneath it, it also removes
// the groups that the tree has made there.
func removeCgroup(path string) bool {
	err := unix.Rmdir(path)
	if errors.Is(err, unix.EBUSY) {
		if populated, readErr := isPopulated(path); populated || readErr != nil {
			return false
		}
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			if entry.IsDir() {
				removeCgroup(filepath.Join(path, entry.Name()))
			}
		}
		err = unix.Rmdir(path)
	}
	return err == nil || errors.Is(err, unix.ENOENT)
}

// sweepCgroups removes the empty groups of other trees beside own. It tries only a few, so that
// a start costs no more among thousands of jobs.
func sweepCgroups(own string) {
	const most = 8
	parent := filepath.Dir(own)
	names, _ := readNames(parent)
	names = slices.DeleteFunc(names, func(name string) bool { return !isOurs(name) || name == filepath.Base(own) })
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	for _, name := range names[:min(len(names), most)] {
		removeCgroup(filepath.Join(parent, name))
	}
}

// LeaveCgroup is for processes that are meant to outlive their keeper. It moves them to the group
// that they would have been in without it, so that the tree's own can go. A nested tree stays where
// it is recorded.
func (m Marks) LeaveCgroup() {
	path, err := m.cgroupPath()
	const mostRounds = 8 // they may fork meanwhile
	for round := 0; err == nil && round < mostRounds; round++ {
		pids, _ := procfs.ReadFile(path + "/cgroup.procs")
		if len(pids) == 0 {
			return
		}
		for pid := range bytes.FieldsSeq(pids) {
			if string(pid) != "0" { // which stands for one that has no pid here, and would move us
				_ = os.WriteFile(filepath.Dir(path)+"/cgroup.procs", pid, 0)
			}
		}
	}
}
