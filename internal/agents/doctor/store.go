package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// Store is what was found of the store.
type Store struct {
	Path   string        `json:"path"`
	Rule   storedir.Rule `json:"rule"`
	Exists bool          `json:"exists"`
	// Leases counts expired ones too.
	Leases       int `json:"leases"`
	OpenAttempts int `json:"openAttempts"`
}

const useAnotherStore = "set " + storedir.Variable + " to a directory on a local disk, for everyone who works here"

// ReadOnlyRemedy is the advice for a store on a read-only mount, which is most often a sandbox's doing.
const ReadOnlyRemedy = `mount it writable, or let this sandbox write to it; for Codex, start it with --add-dir "$(fencepost store)"`

func examineStore(ctx context.Context, choice storedir.Choice, cannotClaim error, problems *Problems) Store {
	_, err := os.Stat(choice.Dir)
	s := Store{Path: choice.Dir, Rule: choice.Rule, Exists: err == nil}
	if err := choice.CheckIdle(); err != nil {
		problems.add(Error, "store", err.Error(), "let the work in the other store end, and then run `fencepost doctor` again")
	}
	store := local.Open(s.Path)
	defer func() { _ = store.Close() }()
	leases, _, err := store.Status(ctx)
	if s.Leases = len(leases); err != nil {
		problems.add(Error, "store", "its leases cannot be read: "+err.Error(), remedyFor(err, "once nothing uses it, move it aside; or "+useAnotherStore))
		return s
	}
	if cannotClaim != nil {
		problems.add(Error, "store", "nothing can be claimed there: "+cannotClaim.Error(), remedyFor(cannotClaim, useAnotherStore))
	}
	s.OpenAttempts = examineAttempts(ctx, s.Path, attempt.Open, problems)
	return s
}

func remedyFor(err error, otherwise string) string {
	switch {
	case errors.Is(err, syscall.EROFS):
		return ReadOnlyRemedy
	case errors.Is(err, fs.ErrPermission):
		return "use the store as its owner, or " + useAnotherStore
	}
	return otherwise
}

// tryClaim takes a lease in a store of its own, inside dir or where dir would be made.
// So it meets the same file system, and adds nothing to the real store's history.
func tryClaim(ctx context.Context, dir string) error {
	scratch, err := makeScratch(dir)
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	store := local.Open(scratch)
	defer func() { _ = store.Close() }()
	_, err = store.Acquire(ctx, service.Request{Resources: []service.Resource{service.Lock("doctor")}, Owner: "doctor", TTL: time.Minute}, service.DefaultTakeover)
	return err
}

// makeScratch makes a directory inside dir, or where dir would be made.
func makeScratch(dir string) (string, error) {
	place, err := realpath.Resolve(dir)
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(place.Existing, ".doctor-")
}

// examineAttempts returns how many attempts have no verdict yet.
func examineAttempts(ctx context.Context, dir string, openStore func(string) (*attempt.Store, error), problems *Problems) (open int) {
	var reports []attempt.Report
	store, err := openStore(dir)
	if err == nil {
		reports, err = store.List(ctx)
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		problems.add(Error, "store", "its attempts cannot be read: "+err.Error(), remedyFor(err, "`fencepost attempt list` shows more"))
	}
	for _, r := range reports {
		switch r.State {
		case attempt.StateOpen:
			open++
		case attempt.StateUnresolved:
			problems.add(Error, "store", fmt.Sprintf("run %s epoch %d is unresolved: %s", r.RunID, r.Epoch, r.Reason),
				fmt.Sprintf("`fencepost attempt recover %s` says how to go on", r.RunID))
		}
	}
	return open
}

// ExamineEtcd is [Examine] for a store on etcd, of which store has the URL and the rule. The
// platform is tried in the temporary directory. Agents need a local store, and are left out.
func ExamineEtcd(ctx context.Context, store Store, leases *service.Store, openAttempts func(url string) (*attempt.Store, error)) Report {
	r := Report{Store: store, Agents: []Agent{}, Problems: Problems{}}
	held, _, err := leases.Status(ctx)
	neverCompacted := false
	if err == nil {
		neverCompacted, err = leases.Remote().NeverCompacted(ctx)
	}
	if err != nil {
		r.Problems.add(Error, "store", "its leases cannot be read: "+err.Error(), "check the cluster, the URL and the ETCDCTL_ variables")
	} else {
		r.Store.Exists, r.Store.Leases = true, len(held)
		r.Store.OpenAttempts = examineAttempts(ctx, store.Path, openAttempts, &r.Problems)
	}
	if neverCompacted {
		r.Problems.add(Warning, "store", "the cluster has never been compacted; unless it is new, it keeps every renewal until its quota is full, and then all leases are lost",
			"start each member with --auto-compaction-retention=1h")
	}
	r.Platform = examinePlatform(ctx, os.TempDir(), tryClaim(ctx, os.TempDir()), &r.Problems)
	return r
}
