package leaserun

import (
	"context"
	"time"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/buildinfo"
)

// Only keepers talk to a remote store, so the wrapper's program need not link its client.
const (
	remoteRole keeper.Role[Claim]    = "etcd-lease"
	evictRole  keeper.Role[eviction] = "etcd-evict"
)

// An eviction frees the lease of a keeper that was killed, once its tree is gone.
type eviction struct {
	Store string
	Token service.Token
}

// isRemote reports whether several hosts share the store. A successor on another host cannot stop
// an earlier holder's command, so each keeper then stops its own before the lease can run out.
func (c Claim) isRemote() bool { return storedir.IsEtcd(c.Store) }

// ServeRemote registers the keepers for a remote store. Call it from an init function of a package
// that imports all that open needs, since in a keeper process the call does not return.
func ServeRemote(open func(url string) (*service.Store, error)) {
	remoteRole.Serve(func(k *keeper.Keeper, c Claim) (int, error) {
		if err := buildinfo.CheckSame(c.Build); err != nil {
			return 1, err
		}
		store, err := open(c.Store)
		if err != nil {
			return 1, err
		}
		return keepLease(k, c, store)
	})
	evictRole.Serve(func(_ *keeper.Keeper, e eviction) (int, error) {
		brief, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		go func() {
			defer cancel()
			if store, err := open(e.Store); err == nil {
				_ = store.Remote().Evict(brief, e.Token)
			}
		}()
		<-brief.Done()
		return 0, nil
	})
}

// run does the eviction in a new keeper. If that fails, a successor merely has to wait out the TTL.
func (e eviction) run(program string, listener keeper.Listener) {
	if w, err := evictRole.Start(context.Background(), keeper.Command{Keeper: program, NoCgroup: true}, proctree.NewMarks(), listener); err == nil {
		w.Run(context.Background(), e)
	}
}
