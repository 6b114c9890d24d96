package journal

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// These files of an attempt are no records. They are never synced.

// LogPath is where the command's output is copied.
func (a Attempt) LogPath() string { return filepath.Join(a.Dir, "log") }

// CreateLog makes the empty log.
func (a Attempt) CreateLog() error {
	f, err := os.OpenFile(a.LogPath(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return f.Close()
}

// OpenLog opens the log with the flags of [os.OpenFile]. It refuses a link or a FIFO in
// its place.
func (a Attempt) OpenLog(flag int) (*os.File, error) {
	info, err := os.Lstat(a.LogPath())
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", a.LogPath())
	}
	return os.OpenFile(a.LogPath(), flag|syscall.O_NONBLOCK, 0)
}

// pidPrefix and the command's pid make up the name of an empty file. Unlike content, a name is
// never seen half written.
const pidPrefix = "pid-"

// NoteCommandPid lets other processes signal the attempt's command. No verdict depends on it, so
// a failure is ignored.
func (a Attempt) NoteCommandPid(pid int) {
	_ = os.WriteFile(filepath.Join(a.Dir, pidPrefix+strconv.Itoa(pid)), nil, 0o600)
}

// CommandPid returns what NoteCommandPid has noted. It waits a moment for a command that is just starting.
func (a Attempt) CommandPid() (int, error) {
	for pause := time.Millisecond; ; pause *= 2 {
		names, err := list(a.Dir)
		for _, name := range names {
			if pid, ok := strings.CutPrefix(name, pidPrefix); ok {
				return strconv.Atoi(pid)
			}
		}
		if err != nil || pause > time.Second {
			return 0, cmp.Or(err, errors.New("its pid is not on record"))
		}
		time.Sleep(pause)
	}
}

func (a Attempt) killedPath() string { return filepath.Join(a.Dir, "killed") }

// NoteKilled tells a controller that waits for its attempt's servers not to retry. It is for an
// attempt whose exit is on record already.
func (a Attempt) NoteKilled() error { return os.WriteFile(a.killedPath(), nil, 0o600) }

// WasKilled reports whether NoteKilled has been called.
func (a Attempt) WasKilled() bool {
	_, err := os.Lstat(a.killedPath())
	return err == nil
}

// RosterPath is where a keeper on macOS lists the attempt's processes.
func (a Attempt) RosterPath() string { return filepath.Join(a.Dir, "roster") }
