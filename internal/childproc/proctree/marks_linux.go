package proctree

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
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

// ErrNoLimitMark says why a tree carries only its variable, and so is not [Marks.Sticky].
var ErrNoLimitMark = errors.New("the limit on file locks can carry no mark: a sandbox forbids setting it, or `ulimit -Hx` is low")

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

// Variables returns what a keeper's environment needs. It restores the outer
// tree's variable, which `env -i` may have dropped, since Apply is about to
// replace that tree's soft limit.
func (m Marks) Variables() []string {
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

// restoringMarks wraps a Lister for a stop. It puts the mark back in the limit of each process
// that has lost it, as one that su starts has. Otherwise this could happen:
//
//  1. The stop finds such a process by its marked parent.
//  2. The parent ends at TERM, and the process takes longer.
//  3. Another scan finds nothing, and takes that for proof.
func (m Marks) restoringMarks(list Lister) Lister {
	if !m.Sticky {
		return list
	}
	return func(known []Process, found func(Process)) ([]Process, error) {
		tree, err := list(known, found)
		for _, p := range tree {
			m.restoreMark(p)
		}
		return tree, err
	}
}

// restoreMark leaves alone a process that has another tree's mark, or whose limit we may not set.
func (m Marks) restoreMark(p Process) {
	var old unix.Rlimit
	if unix.Prlimit(p.Pid, unix.RLIMIT_LOCKS, nil, &old) != nil || isMark(old.Cur) || old.Max <= m.ID || !p.stillHasItsPid() {
		return
	}
	// A limit can be set only by pid. If the pid has just gone to another process, undo the change.
	if unix.Prlimit(p.Pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: m.ID, Max: old.Max}, nil) == nil && !p.stillHasItsPid() {
		_ = unix.Prlimit(p.Pid, unix.RLIMIT_LOCKS, &old, nil)
	}
}

func (p Process) stillHasItsPid() bool {
	stat, err := readStat(p.Pid)
	return err == nil && stat.process().is(p)
}

// CheckSubreaper returns nil if a keeper can adopt the orphans of its tree. This process
// must have no descendants.
func CheckSubreaper() error {
	if err := (Marks{}).Apply(); err != nil {
		return err
	}
	return os.NewSyscallError("become a subreaper", unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0))
}

// CheckLimitMark returns nil if a new tree would carry its mark in a limit.
func CheckLimitMark() error {
	if !NewMarks().Sticky {
		return ErrNoLimitMark
	}
	return nil
}

// RemoveTempDir deletes the tree's temporary directory, if it has one. It is for when the
// tree is gone. The path may come from a record, so it deletes only a directory that is
// named after these marks and belongs to this user.
func (m Marks) RemoveTempDir() error {
	if m.TempDir == "" {
		return nil
	}
	err := m.removeTempDir()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot delete the command's temporary directory %s: %w", m.TempDir, err)
	}
	return nil
}

func (m Marks) removeTempDir() error {
	if filepath.Base(m.TempDir) != m.name() {
		return errors.New("it is not named after the command")
	}
	parent, err := pin.Open(filepath.Dir(m.TempDir), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(parent) }()
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, m.name(), &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if int(stat.Uid) != os.Geteuid() {
		return errors.New("it belongs to another user")
	}
	return pin.RemoveTree(parent, m.name(), nil)
}

// WithRoster returns m: only on macOS does a keeper list its tree in a file.
func (m Marks) WithRoster(string) Marks { return m }
