package doctor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// A trial is a scratch store, or the reason why there is none.
type trial struct {
	dir string
	err error
}

// beginTrial falls back on the temporary directory, and then says why it had to.
func beginTrial(storeDir string) (t trial, unwritable error) {
	t.dir, unwritable = makeScratch(storeDir)
	if unwritable != nil {
		t.dir, t.err = makeScratch(os.TempDir())
	}
	return t, unwritable
}

func (t trial) end() {
	if t.err == nil {
		_ = os.RemoveAll(t.dir)
	}
}

// attempt runs this program's help as an attempt, and returns the proof that it got.
func (t trial) attempt(ctx context.Context, runID string, opts attempt.Options) (attempt.Proof, error) {
	self, err := os.Executable()
	if err = cmp.Or(t.err, err); err != nil {
		return "", err
	}
	store, err := attempt.Open(t.dir)
	if err != nil {
		return "", err
	}
	report, err := store.Run(ctx, runID, exec.Command(self, "--help"), opts)
	return report.Proof, err
}

// guard returns nil if a hold can be handed to a command, which takes the guard's lock.
func (t trial) guard() error {
	if t.err != nil {
		return t.err
	}
	id, err := attemptfence.Create(filepath.Join(t.dir, "fence.sqlite"), attemptfence.Owner{RunID: "doctor", Epoch: 1, Worker: "doctor"})
	if err != nil {
		return err
	}
	hold, err := attemptfence.TryAcquire(id)
	if err != nil {
		return err
	}
	_, err = hold.Share()
	return errors.Join(err, hold.Release())
}

// tryScan returns nil if a scan can prove the absence of a tree that never started.
func tryScan() error {
	_, err := proctree.NewMarks().Survivors()
	return err
}

func checkBootID() error {
	switch clock := bootclock.System(); {
	case clock.Boot == "":
		return errors.New("it cannot be read")
	case clock.Masked:
		return errors.New("it is a container's own, and shows no restart")
	case !clock.Trusted:
		return errors.New("it may stay the same after a power cut")
	}
	return nil
}

// tryReboot returns nil if a tree of an earlier boot would be proven to have ended.
func tryReboot(storeDir string) error {
	place, err := realpath.Resolve(storeDir)
	if err != nil {
		return err
	}
	marks := proctree.NewMarks().StoredIn(place.Existing)
	marks.Boot = "an earlier boot"
	if !marks.EndedByReboot(place.Existing) {
		return errors.New("that needs the kernel's own boot id, a machine id, and a store on this machine's own disk")
	}
	return nil
}
