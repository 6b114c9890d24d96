// Package childproc starts a command from its keeper, and stays with all that the command starts:
// it reaps the processes, sorts those that are left, signals them and stops them.
//
// The packages beneath it find and stop a tree by its marks (proctree), confine it (confine),
// catch signals on its behalf (signals), and start the keeper itself (reexec).
package childproc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/redact"
)

// A Program is what to start, and as whom.
type Program struct {
	// Path is relative to Dir. If it is empty, Args[0] is looked up in SearchPath, from the
	// keeper's own directory.
	Path, SearchPath string
	Args             []string
	Dir              string
	Env              []string // the whole environment
	// Sandbox lets the program write only to Writable, and to what it inherits open.
	Sandbox    bool
	Writable   []string
	Credential *confine.Credential // nil for the keeper's own
	// OwnGroup gives the program a new process group. One that starts in the keeper's session needs
	// that, or its `kill -9 0` would end the keeper.
	OwnGroup bool
}

// Streams are a command's stdin, stdout and stderr.
type Streams [3]*os.File

// A Command is what a keeper starts. It also gets the descriptors that the keeper inherited.
type Command struct {
	Program Program
	Streams Streams
	Share   *os.File       // if set, inherited at descriptor 100 or above
	Marks   proctree.Marks // which the keeper carries
	// Namespace, unless it is nil, is where the command starts.
	Namespace *Namespace
}

// An Exit is how a command ended.
type Exit struct {
	Status   int // as a shell reports it
	Signaled bool
	LeftSome bool // other processes were alive at that time
}

// An Aftermath is what became of the processes that outlived a command. It is final once the
// tree is empty.
type Aftermath struct {
	// Failure is the status of the first that outlived both the command and its own parent, and
	// then failed, or 0. Nobody else can have seen that status.
	Failure int
	// Dismissed says that such a process ended at TERM, INT, HUP or PIPE.
	Dismissed bool
	// Signalled says that such a process died of a signal other than PIPE, or exited with the
	// status that stands for one.
	Signalled bool
	// InitWasKilled says that the tree is empty because its namespace was ended, and not because
	// each process had finished.
	InitWasKilled bool

	// Reaped is the usage of every process that has been waited for, the command included.
	Reaped Usage
	// Touched is the size of the pages that the command faulted in. It stands in for the peak of one
	// that was too small and too brief to be measured.
	Touched int64
}

// Remains are the processes that a command has left running, but for the helpers that
// tools start for their own later use, and all that those have started.
type Remains struct {
	// Work is still in the session in which the command started. It is what a shell's
	// `wait` would wait for.
	Work []proctree.Process
	// Detached has left that session, as a daemon does.
	Detached []proctree.Process
}

const statusCannotExecute, statusNotFound = 126, 127

// A StartError says that the command itself is at fault, as a shell would.
type StartError struct {
	Status int // 127 if it was not found, else 126
	err    error
}

func (e *StartError) Error() string { return e.err.Error() }

// startFailure says that the program called name cannot be started, and why.
func startFailure(status int, name, why string) *StartError {
	// A whole command line that was quoted as one word may hold a password.
	return &StartError{status, fmt.Errorf("%s: %s", redact.Args([]string{name})[0], why)}
}

func startError(name string, err error) *StartError {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return startFailure(statusNotFound, name, "command not found")
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return startFailure(statusCannotExecute, name, "cannot execute: "+err.Error())
}

// SearchPath returns the directories in which this process looks for programs.
func SearchPath() string {
	if dirs, set := os.LookupEnv("PATH"); set {
		return dirs
	}
	return "/bin:/usr/bin" // where execvp looks after `env -i`
}

// locate returns p with its Path filled in.
func (p Program) locate() (_ Program, err error) {
	if p.Path != "" {
		return p, nil
	}
	if p.Path, err = lookPath(p.Args[0], p.SearchPath); err == nil && p.Dir != "" {
		p.Path, err = filepath.Abs(p.Path)
	}
	return p, err
}

// WithVariables adds each NAME=value of vars to env, in place of any earlier value.
func WithVariables(env, vars []string) []string {
	for _, v := range vars {
		name, _, _ := strings.Cut(v, "=")
		env = slices.DeleteFunc(env, func(old string) bool {
			oldName, _, _ := strings.Cut(old, "=")
			return oldName == name || runtime.GOOS == "windows" && strings.EqualFold(oldName, name)
		})
		env = append(env, v)
	}
	return env
}

// Exited is closed when the command has ended.
func (t *Tree) Exited() <-chan struct{} { return t.exited }

func (t *Tree) announceExit() {
	t.exit.LeftSome = !t.IsEmpty()
	close(t.exited)
}

// WasOutlived reports whether the command has ended, and had left processes then.
func (t *Tree) WasOutlived() bool { return closed(t.exited) && t.exit.LeftSome }

// Exit is valid once Exited is closed.
func (t *Tree) Exit() Exit { return t.exit }

// IsEmpty reports whether Empty is closed.
func (t *Tree) IsEmpty() bool { return closed(t.Empty()) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
