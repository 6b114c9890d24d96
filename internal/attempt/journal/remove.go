package journal

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// trashPrefix starts the name of an attempt that is being removed.
const trashPrefix = ".gone-"

// Remove deletes settled attempts, and finishes any removal that was cut short.
// latest is a result of Latest. It may itself be the last of the epochs, which are in order, only
// if the run's id is never used again.
func (r Run) Remove(epochs []int, latest int) (err error) {
	switch {
	case len(epochs) == 0 || latest == 1:
	case epochs[len(epochs)-1] == latest:
		// Without a head, Latest goes by the epochs that are left.
		if err = removeFlat(filepath.Join(r.dir, headDir)); err == nil {
			err = dirsync.Sync(r.dir)
		}
	default:
		err = r.secureHead(latest)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// An attempt leaves in one step. With only some of its files, it would read as damaged.
	for _, epoch := range epochs {
		r.Attempt(epoch).removeFromIndex() // Whoever settled it may have died first.
		err := os.Rename(r.Attempt(epoch).Dir, filepath.Join(r.dir, trashPrefix+rand.Text()))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return r.emptyTrash()
}

// secureHead durably raises the head to latest. Latest counts up from the head, and would otherwise
// stop at the gap that a removal leaves.
func (r Run) secureHead(latest int) error {
	if err := dirsync.Sync(r.dir); err != nil {
		return err
	}
	if err := r.setHead(latest); err != nil {
		return err
	}
	head := filepath.Join(r.dir, headDir)
	if r.CheckOwner() != nil { // root collects for a user, who must be able to go on
		storedir.Share(head)
		storedir.Share(filepath.Join(head, strconv.Itoa(latest)))
	}
	return errors.Join(dirsync.Sync(head), dirsync.Sync(r.dir))
}

func (r Run) emptyTrash() error {
	names, err := list(r.dir)
	if err != nil {
		return err
	}
	synced := false
	for _, name := range names {
		if !strings.HasPrefix(name, trashPrefix) {
			continue
		}
		if !synced {
			if err := dirsync.Sync(r.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			synced = true
		}
		trash := Attempt{Dir: filepath.Join(r.dir, name)}
		if err := trash.DiscardFence(); err != nil {
			return err
		}
		if err := removeFlat(trash.Dir); err != nil && !inUse(err) {
			return err
		}
	}
	return nil
}

// RemoveIfEmpty deletes the directory of a run that has no attempt left, with what it remembers.
func (r Run) RemoveIfEmpty() error {
	names, err := list(r.dir)
	isAttempt := func(name string) bool {
		return name[0] >= '0' && name[0] <= '9' || strings.HasPrefix(name, trashPrefix)
	}
	if err != nil || slices.ContainsFunc(names, isAttempt) { // One in the trash may not be durably there yet.
		return err
	}
	for _, name := range names {
		err = errors.Join(err, removeAll(filepath.Join(r.dir, name)))
	}
	if err = cmp.Or(err, removeIfThere(r.dir)); !inUse(err) {
		return err
	}
	return nil
}

func (j Journal) trashDir() string { return filepath.Join(j.Store(), j.perUser("forgotten")) }

// Forget takes the attempt's whole run out of the journal, durably and in one step. The attempt must be
// the run's last, and the caller must hold its fence.
func (a Attempt) Forget() error {
	j := a.Journal()
	if err := ensureDir(j.trashDir()); err != nil {
		return err
	}
	if err := os.Rename(a.Run().dir, filepath.Join(j.trashDir(), rand.Text())); err != nil {
		return err
	}
	a.removeFromIndex()
	return dirsync.Sync(j.dir)
}

// EmptyTrash deletes the runs that were forgotten.
func (j Journal) EmptyTrash() error {
	names, err := list(j.trashDir())
	if len(names) > 0 {
		err = dirsync.Sync(j.dir) // Whoever moved a run here may have died before its sync.
	}
	for _, name := range names {
		if err == nil {
			err = removeAll(filepath.Join(j.trashDir(), name))
		}
	}
	return err
}

// removeAll deletes a file or a directory of the journal's own. A rival may be deleting it too, or adding to it.
func removeAll(path string) error {
	err := removeIfThere(path)
	if inUse(err) {
		var parent *os.File
		if parent, err = os.Open(filepath.Dir(path)); err == nil {
			defer func() { _ = parent.Close() }()
			err = pin.RemoveTree(int(parent.Fd()), filepath.Base(path), nil)
		}
	}
	if errors.Is(err, fs.ErrNotExist) || inUse(err) {
		return nil
	}
	return err
}
