//go:build unix

package publish

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// mostRounds bounds how often a process starts again because a rival was quicker.
const mostRounds = 200

var (
	errRivals    = errors.New("other processes kept taking its output; recover again with fewer of them")
	errWithdrawn = errors.New("an earlier try to put the output in place failed")
	errElsewhere = errors.New("the output has left the workspace, but is not at the path now; something has replaced or removed it")
)

// Complete puts a staged output in the path's place, unless that has been done or cannot be.
// With a nil error the outcome is durable, and no process will ever move the output again.
// After an error the publication is still pending.
func (p Publication) Complete(output ID, condition Condition) (Outcome, error) {
	var moved bool
	var refusal error
	err := p.untilOver(func(waiting string) error {
		found, err := describe(waiting)
		switch {
		case err != nil:
			return err
		case moved || found.ID != output:
			return p.retire(waiting)
		}
		waiting, refusal = p.replace(waiting, found, condition)
		moved = refusal == nil
		if moved || lostRace(refusal) {
			return refusal
		}
		return p.retire(waiting)
	})
	if err != nil {
		return Outcome{}, err
	}
	if lostRace(refusal) {
		refusal = nil
	}
	return p.outcome(output, moved, refusal)
}

// outcome finds out how a publication that is over has ended. moved and refusal are what
// this process did itself.
func (p Publication) outcome(output ID, moved bool, refusal error) (Outcome, error) {
	kept, err := describe(p.kept())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Outcome{}, err
	}
	now, err := describe(p.Path)
	switch {
	case moved || err == nil && now.ID == output:
	case kept.ID == output:
		return Outcome{Refusal: cmp.Or(refusal, errWithdrawn)}, nil
	case err == nil || pin.Refused(err):
		return Outcome{Refusal: errElsewhere}, nil
	default:
		return Outcome{}, err
	}
	var published Outcome
	if kept.kind != "" && kept.ID != output {
		published.Previous, published.OwnerChanged = p.kept(), now.ID == output && now.owner != kept.owner
	}
	// Whoever made the rename may have died before these syncs.
	return published, errors.Join(dirsync.Sync(filepath.Dir(p.Path)), dirsync.Sync(p.staging()))
}

// replace tries once to put the output, whose name is waiting, in the path's place. It
// returns the name that the output had last.
func (p Publication) replace(waiting string, output file, condition Condition) (string, error) {
	old, err := inspect(p.Path)
	switch {
	case err != nil:
	case old == nil:
		err = condition(nil)
	case old.kind != output.kind:
		err = fmt.Errorf("the output is %s, and cannot take the place of %s", output.kind, old.kind)
	default:
		if err = p.ask(condition, waiting, old.ID); err == nil {
			// This slow sync comes before the reservation, to leave rivals less time to take the
			// reserved name from us.
			err = p.inheritAccess(waiting, output.ID)
		}
	}
	if err != nil {
		return waiting, err
	}

	reserved := filepath.Join(p.staging(), reservedPrefix+rand.Text())
	if err := rename(waiting, reserved); err != nil {
		return waiting, explain("reserve the output", err)
	}
	// A rival that had the old name may have made its swap since we looked, and left the old result under it.
	if found, err := describe(reserved); err != nil {
		return reserved, err
	} else if found.ID != output.ID {
		return reserved, fs.ErrNotExist
	}
	return reserved, p.putInPlace(reserved, old)
}

func (p Publication) ask(condition Condition, waiting string, oldID ID) error {
	old, err := SurveyOf(p.Path)
	if err != nil {
		return err
	}
	replacement := Replacement{OldID: oldID, Old: old}
	err = walk(waiting, func(st *unix.Stat_t) bool {
		replacement.OutputBytes += bytesOf(st)
		return replacement.OutputBytes <= old.Bytes/100
	})
	if err != nil {
		return err
	}
	return condition(&replacement)
}

// putInPlace gives the output the path's name, and leaves what was there in the staging directory.
func (p Publication) putInPlace(reserved string, old *file) error {
	if old == nil {
		// Whatever has come to the path since we looked must be judged, and kept, like any old result.
		if err := renameNew(reserved, p.Path); !isUnsupported(err) {
			return explain("rename the output", err)
		}
	} else if err := swap(reserved, p.Path); old.kind == directory || !isUnsupported(err) {
		return explain("swap the output with the old result", err)
	} else if err := unix.Link(p.Path, p.kept()); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("keep the old file, on a file system that cannot swap: %w", err)
	}
	return explain("rename the output", rename(reserved, p.Path))
}

// Withdraw ends a publication where it stands: if the output has not taken the path's place
// yet, it never will. It does nothing if no output was staged.
func (p Publication) Withdraw() error {
	err := p.untilOver(p.retire)
	if pin.Refused(err) {
		return nil
	}
	return err
}

// Tidy removes the staging directory if it is empty, and any spare copy of the output.
// Call it once the outcome is on record.
func (p Publication) Tidy() error {
	if err := p.removeDrafts(); err != nil {
		return err
	}
	err := pin.Retry(func() error { return unix.Rmdir(p.staging()) })
	if err == nil || pin.Refused(err) || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return &fs.PathError{Op: "rmdir", Path: p.staging(), Err: err}
}

// untilOver calls step with the name that can be reserved, until there is none.
func (p Publication) untilOver(step func(waiting string) error) error {
	for range mostRounds {
		waiting, err := p.reservable()
		if waiting == "" {
			return err
		}
		if err := step(waiting); lostRace(err) {
			time.Sleep(mathrand.N(5 * time.Millisecond)) // so that the rival can finish
		} else if err != nil {
			return err
		}
	}
	return errRivals
}

// lostRace is true of an error that means that a name came or went since it was looked at.
func lostRace(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrExist) }

// reservable returns the path of the name that can be reserved, or "". The staging directory has only one
// entry, so the kernel lists it in one step, and no rename can hide it. A missing staging directory is an
// error, and does not mean that the publication is over: another process may still be able to see it.
func (p Publication) reservable() (string, error) {
	dir, err := pin.OpenDir(p.staging())
	if err != nil {
		return "", err
	}
	defer func() { _ = dir.Close() }()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if name == stagedName || strings.HasPrefix(name, reservedPrefix) {
			return filepath.Join(p.staging(), name), nil
		}
	}
	return "", err
}

// retire gives what is waiting a name that cannot be reserved.
func (p Publication) retire(waiting string) error {
	if err := rename(waiting, p.kept()); err != nil {
		return &fs.PathError{Op: "rename", Path: waiting, Err: err}
	}
	return nil
}

func (p Publication) kept() string { return filepath.Join(p.staging(), keptName) }

// WasStaged reports whether the workspace has a staging directory, and so may keep a result.
func (p Publication) WasStaged() bool {
	_, err := os.Lstat(p.staging())
	return err == nil
}

// DropPrevious deletes the result that the publication replaced, and nothing else of the
// workspace. Call it only once the output is on record as published. It is safe to repeat.
func (p Publication) DropPrevious() error {
	workspace, err := pin.OpenDir(p.Workspace)
	if err != nil {
		return err
	}
	defer func() { _ = workspace.Close() }()
	// A directory loses its name first, so that half of one never passes for the old result.
	if kept, err := describe(p.kept()); err == nil && kept.kind == directory {
		if err = rename(p.kept(), filepath.Join(p.staging(), droppedName)); err == nil {
			err = dirsync.Sync(p.staging())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return pin.RemoveTree(int(workspace.Fd()), filepath.Base(p.staging()), nil)
}
