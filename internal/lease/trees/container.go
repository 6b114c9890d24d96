package trees

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/presence"
)

// When a container is killed, its keeper dies too and leaves its record behind, and a scan from the
// next container cannot show that the tree has gone. But the kernel kills every process of a
// container when process 1 dies. So a wrapper that is process 1 keeps a lock file here, named by
// its tree's id, and an unlocked file proves that the tree is gone.
const initsDir = "inits"

func inits(store string) presence.Dir { return presence.Dir(filepath.Join(store, initsDir)) }

// TieToContainer takes that lock, if this process is process 1. The lock is held until the process
// ends, and a later wrapper removes the file. A failure is ignored, since it costs only this one
// proof.
func TieToContainer(store string, marks proctree.Marks) {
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
	_ = inits(store).LockFile(marks.ID).Lock()
}

// containerHasEnded reports whether that lock is free. It says no in a copy of the store, because a
// copied lock file is never locked.
func (f File) containerHasEnded(r Record) bool {
	life, _ := inits(f.Store).Probe(r.Marks.ID, nil)
	return life == presence.Dead && r.StoreInode == inodeOf(f.Store)
}
