package trees

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/lease/presence"
)

// A container that is killed takes the keeper with it, so the record stays, and from the next
// container no scan can show that the tree has gone. But when process 1 dies, the kernel kills
// all the others. So a wrapper that is process 1 keeps a beacon, named by its tree's id.
const initsDir = "inits"

func inits(store string) presence.Dir { return presence.Dir(filepath.Join(store, initsDir)) }

// TieToContainer lights that beacon, if this process is process 1. It stays lit until the
// process ends, and a later wrapper removes it. Without it there is only one proof fewer.
func TieToContainer(store string, marks childproc.Marks) {
	if os.Getpid() != 1 {
		return
	}
	inits(store).Sweep(func(id uint64) error {
		files, err := List(store)
		if slices.ContainsFunc(files, func(f File) bool { r, _ := f.Read(); return r.Marks.ID == id }) {
			return errors.New("a record still needs this proof")
		}
		return err
	})
	_ = inits(store).Beacon(marks.ID).Light()
}

// containerHasEnded is false in a copy of the store, where the beacon is only a copy too.
func (f File) containerHasEnded(r Record) bool {
	life, _ := inits(f.Store).Probe(r.Marks.ID, nil)
	return life == presence.Dead && r.StoreInode == inodeOf(f.Store)
}
