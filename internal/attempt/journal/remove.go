package journal

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// trashPrefix starts the name of an attempt that is being removed.
const trashPrefix = ".gone-"

// Remove deletes settled attempts, and finishes any removal that was cut short.
// latest is a result of Latest. It may itself be among the epochs only if it is 1
// and the run's id is never used again.
func (r Run) Remove(epochs []int, latest int) error {
	if len(epochs) > 0 && latest > 1 {
		if err := r.secureHead(latest); err != nil {
			return err
		}
	}
	// An attempt leaves in one step. With only some of its files, it would read as damaged.
	for _, epoch := range epochs {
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

// RemoveIfEmpty deletes the directory of a run that has no attempt left.
func (r Run) RemoveIfEmpty() error {
	if err := removeIfThere(r.dir); !inUse(err) {
		return err
	}
	return nil
}
