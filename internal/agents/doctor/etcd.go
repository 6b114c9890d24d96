package doctor

import (
	"context"
	"os"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/internal/lease/service"
)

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
	r.Platform = examinePlatform(ctx, os.TempDir(), &r.Problems)
	return r
}
