package doctor

import (
	"cmp"
	"context"
	"errors"
	"runtime"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/sys/landlock"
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
func examinePlatform(ctx context.Context, storeDir string, problems *Problems) Platform {
	trial, unwritable := beginTrial(storeDir)
	defer trial.end()
	subreaper, claim, scan := proctree.CheckSubreaper(), tryClaim(ctx, storeDir), tryScan()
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
			finding("cgroup", proctree.CheckCgroup()),
			finding("pidfd", proctree.CheckPidfd()),
			finding("proc", proctree.CheckProc()),
			finding("boot-id", checkBootID()),
			finding("landlock", landlock.Check()),
			finding("pid-namespace", isolated),
		},
		Proofs: []Finding{
			finding(attempt.ProofTree, tree),
			finding(attempt.ProofNamespace, isolated),
			finding(attempt.ProofScan, cmp.Or(plain, scan)),
			finding(attempt.ProofReboot, cmp.Or(plain, tryReboot(storeDir))),
			finding(attempt.ProofHolders, plain),
		},
	}
}
