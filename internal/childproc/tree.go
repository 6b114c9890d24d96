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

	"github.com/fencepost/fencepost/internal/redact"
)

// A Command is what a keeper starts. It also gets the keeper's standard streams and
// inherited descriptors.
type Command struct {
	// Path is the program, relative to Dir. If it is empty, Args[0] is looked up from the
	// keeper's own directory and PATH.
	Path string
	Args []string
	Dir  string
	// Env is added to the keeper's environment or, with ClearEnv, to just its marks.
	Env      []string
	ClearEnv bool
	Marks    Marks    // which the keeper wears
	Share    *os.File // if set, inherited at descriptor 100 or above
	// Sandbox lets the command write only to Writable, and to what it inherits open.
	Sandbox  bool
	Writable []string
	// Namespace, unless it is nil, is where the command starts.
	Namespace *Namespace
}

// An Exit is how a command ended.
type Exit struct {
	Status   int // as a shell reports it
	Signaled bool
	LeftSome bool // other processes were alive at that time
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

func (c Command) path() (string, error) {
	if c.Path != "" {
		return c.Path, nil
	}
	path, err := lookPath(c.Args[0])
	if err != nil || c.Dir == "" {
		return path, err
	}
	return filepath.Abs(path)
}

// markPrefix starts the name of each variable that marks a tree.
const markPrefix = "FENCEPOST_TREE_"

func (c Command) environ() []string {
	env := os.Environ()
	if c.ClearEnv {
		env = slices.DeleteFunc(env, func(v string) bool { return !strings.HasPrefix(v, markPrefix) })
	}
	return withVariables(env, c.Env)
}

// withVariables adds each NAME=value of vars to env, in place of any earlier value.
func withVariables(env, vars []string) []string {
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

// Exit is valid once Exited is closed.
func (t *Tree) Exit() Exit { return t.exit }

// WasOutlived reports whether the command has ended, and had left processes then.
func (t *Tree) WasOutlived() bool { return closed(t.exited) && t.exit.LeftSome }

// Empty is closed when the keeper knows of no process that is left: with
// FollowsDescendants, when the whole tree is gone. If the command leaves nothing behind, it is
// closed before Exited.
func (t *Tree) Empty() <-chan struct{} { return t.empty }

// IsEmpty reports whether Empty is closed.
func (t *Tree) IsEmpty() bool { return closed(t.empty) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
