package doctor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/childproc/confine"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// Platform says what Fencepost can promise where this process runs. Inside a sandbox
// that can be less than on the machine around it.
type Platform struct {
	Name       string      `json:"name"`
	Guarantees []Guarantee `json:"guarantees"`
	// Layers are the means that the guarantees and proofs rest on.
	Layers []Finding `json:"layers"`
	// Proofs are those that an attempt can get which runs and is recovered here.
	Proofs []Finding `json:"proofs"`
}

// A Guarantee is one promise that not every platform can keep.
type Guarantee struct {
	Name    string `json:"name"`
	Holds   bool   `json:"holds"`
	Meaning string `json:"meaning"`
}

// A Finding is the outcome of trying one thing.
type Finding struct {
	Name  string `json:"name"`
	Works bool   `json:"works"`
	// Reason says why it does not work.
	Reason string `json:"reason,omitempty"`
}

func finding[Name ~string](name Name, err error) Finding {
	if err != nil {
		return Finding{Name: string(name), Reason: err.Error()}
	}
	return Finding{Name: string(name), Works: true}
}

// examinePlatform tries each layer with the code that depends on it, and runs real
// attempts. It does so in a scratch store, on the file system of the real one if it can.
// claim is the outcome of tryClaim there.
func examinePlatform(ctx context.Context, storeDir string, claim error, problems *Problems) Platform {
	trial, unwritable := beginTrial(storeDir)
	defer trial.end()
	subreaper, cgroup, scan := proctree.CheckSubreaper(), proctree.CheckCgroup(), tryScan()
	proof, plain := trial.attempt(ctx, "plain", attempt.Options{})
	_, isolated := trial.attempt(ctx, "isolated", attempt.Options{Isolate: true})
	tree := plain
	if plain == nil && proof != attempt.ProofTree {
		tree = errors.New("a keeper cannot see the end of every process here")
	}

	switch {
	case errors.Is(plain, errors.ErrUnsupported):
	case plain != nil:
		problems.add(Error, "platform", "no attempt can run here: "+plain.Error(), "run attempts outside this sandbox, or "+useAnotherStore)
	case scan != nil && proctree.FollowsDescendants:
		problems.add(Warning, "platform", "once a keeper is killed, nothing can prove that its tree has ended: "+scan.Error(),
			"check for leftover processes yourself, or run jobs outside this sandbox; docs/troubleshooting.md has more")
	}

	return Platform{
		Name: runtime.GOOS + "/" + runtime.GOARCH,
		Guarantees: []Guarantee{
			{"leases", claim == nil, "a write with a stale token is refused"},
			{"stop-tree", subreaper == nil || proctree.EndsWithKeeper, "a lost lease stops all that its command started, orphans too"},
			{"takeover", scan == nil || errors.Is(scan, proctree.ErrNoneFound), "a takeover stops the earlier holder's command"},
			{"fences", plain == nil, "an attempt is retried only after its fence has closed"},
			{"tree-proof", tree == nil, "that proof also covers processes that do not hold the fence"},
		},
		Layers: []Finding{
			finding("store-writable", unwritable),
			finding("store-file-system", claim),
			finding("guard", trial.guard()),
			finding("subreaper", subreaper),
			finding("limit-mark", proctree.CheckLimitMark()),
			finding("cgroup", cgroup),
			finding("pidfd", proctree.CheckPidfd()),
			finding("drain", drain.Check()),
			finding("proc", proctree.CheckProc()),
			finding("boot-id", checkBootID()),
			finding("landlock", confine.CheckSandbox()),
			finding("pid-namespace", isolated),
		},
		Proofs: []Finding{
			finding(attempt.ProofTree, tree),
			finding(attempt.ProofNamespace, isolated),
			finding(attempt.ProofCgroup, cmp.Or(plain, scan, cgroup)),
			finding(attempt.ProofScan, cmp.Or(plain, scan)),
			finding(attempt.ProofReboot, cmp.Or(plain, tryReboot(storeDir))),
			finding(attempt.ProofHolders, plain),
		},
	}
}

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
