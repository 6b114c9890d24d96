// Package reexec starts this program again in a role: as a keeper, as the init of an isolated
// tree, or as the witness of a terminal's signals. [Start] and [Serve] are the only way in.
//
// It also looks after the descriptors that such a process inherits on a command's behalf.
package reexec

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// roleVariable holds a child's role and the numbers of its Link, as "role:5:6". Arguments alone
// make no child, so whoever controls only a program's arguments cannot have it run a command.
const roleVariable = "FENCEPOST_KEEPER"

// A keeper runs whatever it is told to, so it must have no more rights than its caller.
var errPrivileged = fmt.Errorf("%w in a program that is set-user-id, set-group-id or has file capabilities", errors.ErrUnsupported)

// A Spec says how to start this program again.
type Spec struct {
	Role string
	// Program, unless it is empty, is started in place of this one.
	Program string
	// Shown is the command that ps shows after a keeper's own arguments. Without one, the whole
	// command line is the role.
	Shown []string
	Env   []string
	// Files are the child's descriptors from 0 on; a nil one is closed. The child also gets
	// those that this process has inherited, under the same numbers.
	Files []*os.File
	// Link is what [Serve] passes on. No child of the child inherits it.
	Link []*os.File
	// NewSession gives the child a session of its own. Windows has neither that nor any use for Sys.
	NewSession bool
	Sys        syscall.SysProcAttr
}

// Start starts a child, whose program must call Serve for the role.
func Start(s Spec) (*Child, error) {
	if privileged() {
		return nil, errPrivileged
	}
	if s.Program == "" {
		var err error
		if s.Program, err = executable(); err != nil {
			return nil, err
		}
	}
	return start(s)
}

func (s Spec) args() []string {
	if s.Shown == nil {
		return []string{s.Role}
	}
	return append([]string{os.Args[0], proctree.KeeperArg, s.Role, "--"}, s.Shown...)
}

// environ takes the numbers that the Link has in the child.
func (s Spec) environ(link []uintptr) []string {
	variable := roleVariable + "=" + s.Role
	for _, fd := range link {
		variable += fmt.Sprint(":", fd)
	}
	return append([]string{variable}, s.Env...) // of two with one name, Go takes the first
}

// Serve belongs in an init function. If this process was started for the role, Serve calls main
// with the Link, and exits with the status that it returns.
func Serve(role string, main func(link []*os.File) (status int)) {
	numbers, ok := strings.CutPrefix(os.Getenv(roleVariable), role+":")
	if !ok || !proctree.IsKeeper(os.Args) && !slices.Equal(os.Args, []string{role}) || privileged() {
		return
	}
	var link []*os.File
	for number := range strings.SplitSeq(numbers, ":") {
		fd, err := strconv.ParseUint(number, 10, 32)
		if err != nil {
			syscall.Exit(1)
		}
		link = append(link, adopt(uintptr(fd)))
	}
	_ = os.Unsetenv(roleVariable)
	restoreName()
	syscall.Exit(main(link)) // under the race detector, os.Exit would first sleep for a second
}

// A Setting is what a child inherits and hands on to a command, and what the program's other
// init functions can change before Serve is reached. So the parent also sends it over the Link.
type Setting struct {
	Dir   string // empty if it has no name
	Umask int    // -1 if it is not known
}

// CurrentSetting returns that of this process.
func CurrentSetting() Setting {
	dir, _ := syscall.Getwd()
	return Setting{dir, currentUmask()}
}

// Restore undoes what init functions have changed.
func (s Setting) Restore() error {
	if s.Umask >= 0 {
		setUmask(s.Umask)
	}
	// A process can inherit a directory that it may not enter by its path.
	if dir, _ := syscall.Getwd(); s.Dir == "" || dir == s.Dir {
		return nil
	}
	return os.Chdir(s.Dir)
}
