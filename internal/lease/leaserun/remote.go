package leaserun

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/trees"
)

// A Remote is a kind of store that several hosts share. A successor on another host cannot
// stop an earlier holder's command, so each keeper stops its own before the lease can run out.
type Remote struct {
	duty keeper.Duty[task]
	open func(url string) (*service.Store, error)
}

// ServeRemote belongs in an init function of a package that imports all that open needs,
// since a keeper runs inside that call.
func ServeRemote(name string, open func(url string) (*service.Store, error)) *Remote {
	r := &Remote{keeper.Duty[task](name), open}
	r.duty.Serve(func(k *keeper.Keeper, o task) (int, error) { return keepLease(k, o, r) })
	return r
}

// Open returns the store at url.
func (r *Remote) Open(url string) (*service.Store, error) { return r.open(url) }

// afterKeeper stops the tree of a keeper that was killed, and then frees its lease, which
// would otherwise stand until a successor had watched it for its TTL.
func (r *Remote) afterKeeper(w *keeper.Wrapper[task], marks childproc.Marks, url string, listener keeper.Listener) error {
	token, err := strconv.ParseInt(filepath.Base(w.Note), 10, 64)
	if err != nil {
		return fmt.Errorf("%w before it started the command; try again", keeper.ErrKilled)
	}
	outcome := keeper.Failure(keeper.ErrLost, fmt.Sprintf("%v, so the command was stopped; check what it wrote", keeper.ErrKilled))
	if w.Overdue() {
		outcome = keeper.ErrOverdue
	}
	left, err := marks.Stop(w.Command.Grace)
	if (err != nil || len(left) > 0) && !childproc.EndsWithKeeper {
		return keeper.Failure(keeper.ErrLost, fmt.Sprintf("%v and its lease is running out, but the command may still run; stop it yourself", keeper.ErrKilled))
	}
	w.StandDown()
	removeTempDir(marks, listener)
	_ = trees.Remove(w.Note)

	brief, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	go func() {
		defer cancel()
		if store, err := r.open(url); err == nil {
			_ = store.Remote().Evict(brief, rules.Token(token))
			_ = store.Close()
		}
	}()
	<-brief.Done()
	return cmp.Or(w.TimedOut(), outcome)
}
