// Package confine has the kernel limit a command: where it may write, which processes it can
// see, and which user it is.
package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A Confinement says what the kernel is to keep a command from doing. The zero value is nothing.
type Confinement struct {
	// Sandbox lets the command write only to Writable and to a temporary directory of its own.
	Sandbox  bool
	Writable []string
	// Isolate runs the command in a PID namespace that ends with the keeper.
	Isolate bool

	tempParent string // set by Checked
}

// Checked returns c ready for use, or why it cannot be honoured. The error matches
// [errors.ErrUnsupported] if the system is the reason, and else it is about c.
func (c Confinement) Checked() (_ Confinement, err error) {
	if c.Isolate {
		if err := CheckIsolation(); err != nil {
			return c, err
		}
	}
	if !c.Sandbox {
		if len(c.Writable) > 0 {
			return c, errors.New("paths are allowed for writing, but there is no sandbox")
		}
		return c, nil
	}
	if err := CheckSandbox(); err != nil {
		return c, err
	}
	if c.tempParent, err = existing(os.TempDir()); err != nil {
		return c, fmt.Errorf("the sandbox needs a temporary directory in %q: %w", os.TempDir(), err)
	} else if !utf8.ValidString(c.tempParent) {
		return c, fmt.Errorf("the sandbox needs a temporary directory, and %q is not UTF-8", c.tempParent)
	}
	given := c.Writable
	c.Writable = make([]string, len(given))
	for i, path := range given {
		if c.Writable[i], err = existing(path); err != nil {
			return c, fmt.Errorf("cannot allow writes to %q: %w", path, err)
		}
	}
	return c, nil
}

// existing returns the canonical path of something that must exist.
func existing(path string) (string, error) {
	path, err := realpath.ExpandHome(path)
	if err == nil {
		_, err = os.Stat(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return "", errors.New("it does not exist; create it first")
	} else if err != nil {
		return "", err
	}
	return realpath.Of(path)
}

// NewMarks returns the marks for a tree under a confinement that has been checked.
func (c Confinement) NewMarks() proctree.Marks {
	marks := proctree.NewMarks()
	marks.Isolated = c.Isolate
	if c.Sandbox {
		marks = marks.WithTempDirIn(c.tempParent)
	}
	return marks
}

// A Credential is the user that a command runs as. Its keeper stays who it is, so it can keep
// records that the command cannot touch.
type Credential struct {
	UID, GID uint32
	// Groups replace the supplementary groups, unless KeepGroups is set.
	Groups     []uint32
	KeepGroups bool
}

// Check returns nil if c is nil, or if this process can start a command as that user, and stop
// it again. The error matches [errors.ErrUnsupported].
func (c *Credential) Check() error {
	if c == nil || os.Geteuid() == 0 || int(c.UID) == os.Geteuid() && int(c.GID) == os.Getegid() && c.KeepGroups {
		return nil
	}
	return fmt.Errorf("%w: only root can run a command as another user, or with other groups", errors.ErrUnsupported)
}

// MakeTempDir makes the temporary directory of a sandbox, and returns the path that the command
// is to use. For another user that is a subdirectory: the one that the marks name stays ours,
// since no other is ever deleted.
func MakeTempDir(marks proctree.Marks, user *Credential) (string, error) {
	if err := os.Mkdir(marks.TempDir, 0o700); err != nil || user == nil {
		return marks.TempDir, err
	}
	theirs := filepath.Join(marks.TempDir, "u")
	return theirs, errors.Join(os.Mkdir(theirs, 0o700), os.Lchown(theirs, int(user.UID), int(user.GID)), os.Chmod(marks.TempDir, 0o711))
}
