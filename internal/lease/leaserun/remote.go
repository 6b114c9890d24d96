package leaserun

import (
	"context"
	"time"

	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/service"
)

// A Remote is a kind of store that several hosts share. A successor on another host cannot
// stop an earlier holder's command, so each keeper stops its own before the lease can run out.
type Remote struct {
	role keeper.Role[Claim]
	// Open returns the store at a URL.
	Open func(url string) (*service.Store, error)
}

// ServeRemote registers the keeper for one kind of remote store. Call it from an init function of a
// package that imports all that open needs, since in a keeper process the call does not return.
func ServeRemote(name string, open func(url string) (*service.Store, error)) *Remote {
	r := &Remote{keeper.Role[Claim](name), open}
	r.role.Serve(func(k *keeper.Keeper, c Claim) (int, error) { return keepLease(k, c, r) })
	return r
}

// evict frees the lease of a keeper that was killed, once its tree is gone. If it fails, a
// successor merely has to wait out the TTL.
func (r *Remote) evict(url string, token service.Token) {
	brief, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	go func() {
		defer cancel()
		if store, err := r.Open(url); err == nil {
			_ = store.Remote().Evict(brief, token)
			_ = store.Close()
		}
	}()
	<-brief.Done()
}
