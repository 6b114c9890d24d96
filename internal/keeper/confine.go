package keeper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unicode/utf8"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/landlock"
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
		if err := childproc.CheckIsolation(); err != nil {
			return c, err
		}
	}
	if !c.Sandbox {
		if len(c.Writable) > 0 {
			return c, errors.New("paths are allowed for writing, but there is no sandbox")
		}
		return c, nil
	}
	if err := landlock.Check(); err != nil {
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
func (c Confinement) NewMarks() childproc.Marks {
	marks := childproc.NewMarks()
	marks.Isolated = c.Isolate
	if c.Sandbox {
		marks = marks.WithTempDirIn(c.tempParent)
	}
	return marks
}

// The rest of this file runs in the keeper's process.

// isolate makes the namespace. That comes before the order, so that a refusal comes before
// the duty has changed anything.
func (k *Keeper) isolate() error {
	timer, err := bootclock.NewKillTimer()
	if err != nil {
		return Failure(errors.ErrUnsupported, "cannot isolate the command: "+err.Error())
	}
	k.hard = &hardDeadline{timer: timer, endBy: never, timeout: never}
	k.namespace, err = k.Marks.NewNamespace()
	return err
}

// startConfined starts the command as its Confinement says.
func (k *Keeper) startConfined(command childproc.Command) (*childproc.Tree, error) {
	if k.Sandbox {
		if err := os.Mkdir(k.Marks.TempDir, 0o700); err != nil && !k.madeTempDir {
			return nil, fmt.Errorf("make the sandbox's temporary directory: %w", err)
		}
		k.madeTempDir = true
		command.Sandbox, command.Writable = true, append(Convert[string](k.Writable), k.Marks.TempDir)
		command.Env = append(command.Env, "TMPDIR="+k.Marks.TempDir)
	}
	if k.namespace == nil {
		return childproc.Start(command)
	}
	if err := k.arm(); err != nil {
		return nil, err
	}
	command.Namespace = k.namespace
	tree, err := childproc.Start(command)
	if err != nil {
		k.disarm()
		return nil, err
	}
	go func() {
		<-tree.Empty()
		k.disarm()
	}()
	return tree, nil
}

// endConfinement cleans up once the duty is done.
func (k *Keeper) endConfinement() {
	if k.namespace != nil && k.Tree == nil {
		k.namespace.Close()
	}
	if !k.madeTempDir {
		return
	}
	if err := k.Marks.RemoveTempDir(); err != nil {
		k.Warn(err.Error())
	}
}
