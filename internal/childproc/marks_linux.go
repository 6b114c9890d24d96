package childproc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// FollowsDescendants reports whether a keeper sees the end of every process
// that its command starts.
const FollowsDescendants = true

// A limit between these bounds is a mark. Below the floor there are too few
// values to rule out that a bystander has the same one.
const (
	markFloor   = 1 << 52
	markCeiling = 1 << 63
)

func isMark(limit uint64) bool { return limit >= markFloor && limit < markCeiling }

var errNoLimitMark = errors.New("the limit on file locks can carry no mark: a sandbox forbids setting it, or `ulimit -Hx` is low")

// takesMark reports whether this process's present limit can be replaced with a mark.
// gVisor lets a process read that limit but not set it, even to the same value.
func takesMark(limit unix.Rlimit) bool {
	return limit.Max >= 2*markFloor && unix.Setrlimit(unix.RLIMIT_LOCKS, &limit) == nil
}

// NewMarks returns marks for a tree that this process is about to start.
func NewMarks() Marks {
	m := Marks{PIDNamespace: pidNamespace()}
	m.Machine, m.Boot = machineAndBoot()
	top := uint64(markCeiling)
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) == nil && takesMark(limit) {
		m.Sticky = true
		top = min(top, limit.Max)
		if isMark(limit.Cur) && limit.Cur >= 2*markFloor {
			top = limit.Cur // so that the outer mark can become the hard limit
		}
	}
	m.ID = top - 1 - rand.Uint64N(top/8)
	return m
}

// variables returns what a keeper's environment needs. It restores the outer
// tree's variable, which `env -i` may have dropped, since Apply is about to
// replace that tree's soft limit.
func (m Marks) variables() []string {
	vars := []string{markVariable(m.ID)}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_LOCKS, &limit) == nil && isMark(limit.Cur) {
		vars = append(vars, markVariable(limit.Cur))
	}
	return vars
}

// Apply makes this process the root of the marked tree: it and all that it
// starts carry the marks, and every orphan among them becomes its child.
//
// Linux does not enforce RLIMIT_LOCKS, and hands it down through exec, setsid
// and a cleared environment. The outermost tree's mark moves to the hard limit.
func (m Marks) Apply() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); errors.Is(err, unix.EINVAL) {
		noSubreaper.Store(true)
	} else if err != nil {
		return fmt.Errorf("become a subreaper: %w", err)
	}
	if !m.Sticky {
		return nil
	}
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit)
	if err == nil {
		if isMark(limit.Cur) && limit.Cur > m.ID && !isMark(limit.Max) {
			limit.Max = limit.Cur
		}
		limit.Cur = m.ID
		err = unix.Setrlimit(unix.RLIMIT_LOCKS, &limit)
	}
	if err != nil {
		return fmt.Errorf("mark the process tree: %w", err)
	}
	return nil
}

// nearby returns nil if the tree's pids mean here what they meant there.
func (m Marks) nearby() error {
	switch boot, masked := bootclock.BootID(); {
	case m.fromAnotherBoot() && masked && !m.masked():
		// This is no ErrOutOfSight, which allows a weaker proof: there is a place that gives a real one.
		return errMaskedBoot
	case m.Boot == "" || boot == "":
		return fmt.Errorf("%w: the boot id is hidden here, or was where it ran", ErrOutOfSight)
	case m.Boot != boot:
		return fmt.Errorf("%w: it ran under another boot id", ErrOutOfSight)
	case pidNamespace() == "":
		return fmt.Errorf("%w: %w", ErrOutOfSight, errForeignProc)
	case m.PIDNamespace != pidNamespace():
		return fmt.Errorf("%w: it ran in another PID namespace, which only a command outside every sandbox and container can search", ErrOutOfSight)
	}
	return nil
}

// conclusive returns nil if a scan that finds nothing means there is nothing.
func (m Marks) conclusive() error {
	if !m.Sticky {
		return fmt.Errorf("%w: where it ran, %w", ErrOutOfSight, errNoLimitMark)
	}
	if _, err := procfs.Read(1, "stat"); err != nil || procfs.HidesProcesses() {
		return fmt.Errorf("%w: /proc hides processes", ErrOutOfSight)
	}
	return nil
}

// pidNamespace is empty if /proc is missing or shows another namespace's pids.
func pidNamespace() string {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return ""
	}
	name, _ := os.Readlink("/proc/self/ns/pid")
	return name
}

func firstLine(path string) string {
	data, _ := procfs.ReadFile(path)
	line, _, _ := strings.Cut(string(data), "\n")
	return line
}
