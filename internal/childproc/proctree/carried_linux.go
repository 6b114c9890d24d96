package proctree

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/sys/procfs"
)

// errUnreadable means that a process's environment cannot be read just now, as in
// the middle of an exec. It may or may not be marked.
var errUnreadable = errors.New("its environment cannot be read")

// A markReader tells whether a process carries a tree's marks.
type markReader struct {
	id       uint64
	variable []byte // with a zero byte on each side
	buf      []byte
}

func newMarkReader(id uint64) markReader {
	return markReader{id: id, variable: []byte("\x00" + markVariable(id) + "\x00"), buf: make([]byte, 32<<10)}
}

// carriedBy reports whether a process carries a mark. stat must have been read just before.
func (r *markReader) carriedBy(stat procStat) (bool, error) {
	if stat.Kernel {
		return false, nil
	}
	if marked, err := r.inLimit(stat.pid); marked || err != nil {
		return marked, err
	}
	if !stat.Exiting {
		return r.inEnvironment(stat.pid, "")
	}
	if stat.Threads <= 1 {
		return false, unix.ESRCH // it will run no more of its program
	}
	// The first thread has ended, and only the others still lead to the memory.
	threads, err := threadDirs(stat.pid)
	if err != nil {
		return false, err
	}
	for _, thread := range threads {
		marked, err := r.inEnvironment(stat.pid, thread)
		if !vanished(err) && !errors.Is(err, errUnreadable) {
			return marked, err
		}
	}
	return false, errUnreadable
}

func (r *markReader) inLimit(pid int) (bool, error) {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		return limit.Cur == r.id || limit.Max == r.id, nil
	}
	// The file, unlike the call, also answers for another user's process.
	limits, err := procfs.Read(pid, "limits")
	_, row, found := strings.Cut(string(limits), "Max file locks")
	if err == nil && !found {
		err = unix.ESRCH // the file is empty once the process is gone
	}
	row, _, _ = strings.Cut(row, "\n")
	return slices.Contains(strings.Fields(row), strconv.FormatUint(r.id, 10)), err
}

// inEnvironment looks for the variable through one thread's directory, or with ""
// through the process's own. An environment also reads as empty while an exec
// replaces it, so the stat file has to confirm an empty one.
func (r *markReader) inEnvironment(pid int, thread string) (bool, error) {
	var before procfs.Stat
	for range 4 {
		env, readErr := r.readEnvironment(procfs.Path(pid, thread+"environ"))
		denied := errors.Is(readErr, fs.ErrPermission)
		if len(env) > 1 || readErr != nil && !denied && !vanished(readErr) {
			return bytes.Contains(env, r.variable), readErr
		}
		stat, err := procfs.ReadStat(procfs.Path(pid, thread+"stat"))
		switch {
		case err != nil:
			return false, err
		case stat.Exiting, !stat.Loaded && statShowsLoading():
		case stat.EmptyEnv:
			return false, nil
		case before.Loaded && before.Faults == stat.Faults, before.Loaded && denied:
			// No exec explains it. The process has unmapped its environment, or we may not read it.
			return false, nil
		}
		before = stat
	}
	return false, errUnreadable
}

// statShowsLoading is false in sandboxes that leave every address in a stat file at 0.
var statShowsLoading = sync.OnceValue(func() bool {
	stat, err := readStat(os.Getpid())
	return err != nil || stat.Loaded
})

// readEnvironment returns a zero byte and then the file. It makes a single read,
// because an exec between two would pass for the end of the file.
func (r *markReader) readEnvironment(path string) ([]byte, error) {
	for {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		n := 0
		if err == nil {
			n, err = unix.Read(fd, r.buf[1:])
			_ = unix.Close(fd)
		}
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		case 1+n < len(r.buf):
			return r.buf[:1+n], nil
		default:
			r.buf = make([]byte, 4*len(r.buf))
		}
	}
}
