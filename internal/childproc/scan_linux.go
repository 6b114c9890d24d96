package childproc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Survivors returns the live processes that carry the marks, and their
// descendants. No process and no error is proof that there is none.
func (m Marks) Survivors() ([]Process, error) { return m.survivors(nil) }

// Stop ends the tree, and returns the processes that it could not end.
func (m Marks) Stop(grace time.Duration) ([]Process, error) {
	return stop(m.survivors, grace, true)
}

// Signal sends sig to the tree, as far as it can be seen.
func (m Marks) Signal(sig Signal) { signalAll(m.survivors, sig, unix.Getpgrp()) }

// members lists the tree for the keeper, which wears the marks.
func (m Marks) members(known []Process) ([]Process, error) { return m.survivors(known) }

func (m Marks) survivors(known []Process) ([]Process, error) {
	if err := m.nearby(); err != nil {
		return nil, err
	}
	// A sweep trusts that pids rise and are not reused while it runs. The second
	// one covers the moment at which they wrap around.
	for range 2 {
		if found, err := m.sweep(known); err != nil || len(found) > 0 {
			return found, err
		}
	}
	return nil, m.conclusive()
}

// sweep looks at every process. One listing of /proc is not enough:
//
//  1. The listing shows the marked process A.
//  2. A forks B and exits.
//  3. We look at A and find it gone. B is in no listing that we have.
//
// So it lists again until all that a listing adds could be looked at alive.
func (m Marks) sweep(known []Process) ([]Process, error) {
	const mostListings = 2000
	seen := map[int]bool{}
	var roots, others []Process
	for range mostListings {
		pids, err := listPids()
		if err != nil {
			return nil, err
		}
		complete := true
		for _, pid := range pids {
			if seen[pid] {
				continue
			}
			seen[pid] = true
			marked, markErr := m.carriedBy(pid)
			stat, err := readStat(pid)
			if err == nil {
				err = markErr
			}
			switch {
			case errors.Is(err, fs.ErrPermission): // conclusive reports a /proc that hides
			case vanished(err) || err == nil && stat.dead:
				complete = false
			case err != nil:
				return nil, fmt.Errorf("scan for marked processes: %w", err)
			case marked || slices.ContainsFunc(known, stat.is):
				roots = append(roots, stat.Process)
			default:
				others = append(others, stat.Process)
				complete = complete && !stat.exiting
			}
		}
		if complete || len(roots) > 0 {
			found := withDescendants(roots, others)
			for i := range found {
				found[i] = found[i].named()
			}
			return found, nil
		}
	}
	return nil, errors.New("scan for marked processes: processes come and go too fast to rule any out")
}

func listPids() ([]int, error) {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	var pids []int
	// The newest come first: they are the likeliest to be gone in a moment.
	for _, name := range slices.Backward(names) {
		if pid, err := strconv.Atoi(name); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func (m Marks) carriedBy(pid int) (bool, error) {
	if marked, err := m.inLimit(pid); marked || err != nil {
		return marked, err
	}
	env, err := readProc(pid, "environ")
	// Kernel threads and zombies have no environment, and another user's is private.
	if vanished(err) || errors.Is(err, fs.ErrPermission) {
		return false, nil
	}
	return bytes.Contains(append([]byte{0}, env...), []byte("\x00"+markVariable(m.ID)+"\x00")), err
}

func (m Marks) inLimit(pid int) (bool, error) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		return limit.Cur == m.ID || limit.Max == m.ID, nil
	}
	// The file, unlike the call, also answers for another user's process.
	limits, err := readProc(pid, "limits")
	_, row, found := strings.Cut(string(limits), "Max file locks")
	if err == nil && !found {
		err = unix.ESRCH // the file is empty once the process is gone
	}
	row, _, _ = strings.Cut(row, "\n")
	return slices.Contains(strings.Fields(row), strconv.FormatUint(m.ID, 10)), err
}
