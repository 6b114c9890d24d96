package multihost

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/reconcile"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// This file ties the store's entries to the records on this host.

// local reads this host's records of the very attempt that e is, if it has them.
func (l *Ledger) local(e head.Entry) (_ report.Report, found bool) {
	run, err := ledger.RunIn(l.journal, e.RunID)
	if err != nil {
		return report.Report{}, false
	}
	if r := report.Read(run.Attempt(e.Epoch)); isEntry(r, e) {
		return r, true
	}
	others, _ := l.otherJournals() // An attempt that is not found counts as another host's.
	for _, other := range others {
		if r := report.Read(other.Run(run.ID).Attempt(e.Epoch)); isEntry(r, e) {
			return r, true
		}
	}
	return report.Report{}, false
}

// isEntry reports whether r and e are the same attempt. It compares nonces, since two hosts may
// each have prepared an attempt with one epoch.
func isEntry(r report.Report, e head.Entry) bool {
	return r.Setup() != nil && r.Setup().Fence.Nonce() == e.Nonce
}

// owns reports whether this host may give the verdict on e, whose records it has. The records
// are not enough: a cloned disk has them too, and the same machine id.
func owns(r report.Report, e head.Entry) bool {
	return !r.IsCopy() && !reconcile.MayBeAnotherHosts(r) && (reconcile.RanInThisBoot(r) || e.Machine != "" && e.Machine == head.Machine())
}

// owned returns this host's records of e, if this host may give the verdict on it.
func (l *Ledger) owned(e head.Entry) (_ report.Report, ok bool) {
	r, found := l.local(e)
	return r, found && owns(r, e)
}

// otherJournals returns this host's journals for other store ids under the same prefix.
func (l *Ledger) otherJournals() (others []journal.Journal, err error) {
	if l.dirs == nil {
		return nil, nil
	}
	dirs, err := l.dirs()
	if err != nil {
		return nil, err
	}
	for _, dir := range dirs {
		if dir, err = realpath.Of(dir); err != nil {
			return nil, err
		} else if dir != l.journal.Store() {
			others = append(others, journal.In(dir))
		}
	}
	return others, nil
}

// localRuns returns the run as it is in each of this host's journals that may belong to the store,
// with own last. Another journal counts if it has the attempt that is the head e, or was used with
// one of the store's endpoints.
func (l *Ledger) localRuns(own journal.Run, e head.Entry) (runs []journal.Run, err error) {
	others, err := l.otherJournals()
	if err != nil {
		return nil, fmt.Errorf("look for this host's other records of the store: %w", err)
	}
	for _, other := range others {
		if run := other.Run(own.ID); isEntry(report.Read(run.Attempt(e.Epoch)), e) || l.sharesEndpoint(other) {
			runs = append(runs, run)
		}
	}
	return append(runs, own), nil
}

func (l *Ledger) sharesEndpoint(other journal.Journal) bool {
	endpoints := l.heads.Endpoints()
	return len(other.Unnoted(endpoints)) < len(endpoints)
}

// isOtherClusters reports whether a journal serves another cluster that has the same flags as this
// one, and so the same cluster id. An earlier release named directories by that id, so the journal
// may hold attempts of both clusters.
func (l *Ledger) isOtherClusters(ctx context.Context, j journal.Journal) (bool, error) {
	if j == l.journal || l.sharesEndpoint(j) {
		return false, nil
	}
	id, err := l.heads.ClusterID(ctx)
	return strings.HasPrefix(filepath.Base(j.Store()), fmt.Sprintf("etcd-%016x-", id)), err
}

// checkBinding fails if the journal is another store's.
func (l *Ledger) checkBinding(ctx context.Context) error {
	bound, err := l.journal.Binding()
	if err != nil || bound == nil {
		return err
	}
	id, err := l.heads.ID(ctx)
	if err == nil && id != bound.Store {
		const message = "%w: the local directory %s serves another store than %s; give each its own, or, if that store is gone for good or was restored without its id, delete %s"
		err = fmt.Errorf(message, report.ErrInvalidInput, l.journal.Store(), l, l.journal.BindingPath())
	}
	return err
}

// bind records which store the journal serves, so that no other takes its attempts for its own.
func (l *Ledger) bind(ctx context.Context, since time.Time) error {
	id, err := l.heads.ID(ctx)
	unnoted := l.journal.Unnoted(l.heads.Endpoints())
	if bound, _ := l.journal.Binding(); err == nil && (bound == nil || len(unnoted) > 0) {
		err = l.journal.Bind(journal.Binding{Store: id, Since: since}, unnoted)
	}
	return cmp.Or(err, l.checkBinding(ctx))
}

// storeOf returns the id of the store for which an attempt in a journal was started. It is ""
// for one from before the journal was bound, when two stores could share it.
func storeOf(j journal.Journal, r report.Report) string {
	if bound, _ := j.Binding(); bound != nil && !r.About.StartedAt.Before(bound.Since) {
		return bound.Store
	}
	return ""
}

// settleLocal settles an attempt in one of this host's journals. It stops processes only if the attempt is
// known to be this store's: it was started for this store, or it predates the binding and is the head e.
func (l *Ledger) settleLocal(ctx context.Context, a journal.Attempt, e head.Entry, how reconcile.Options) (report.Report, error) {
	id, err := l.heads.ID(ctx)
	r := report.Read(a)
	if err == nil && !isEntry(r, e) {
		err = l.checkBinding(ctx)
	}
	if err != nil {
		return report.Report{}, err
	}
	how.Shared = true
	if store := storeOf(a.Journal(), r); store == id || store == "" && isEntry(r, e) || r.Setup() == nil && a.Journal() == l.journal {
		return reconcile.Settle(ctx, a, how), nil
	}
	if r = reconcile.Settle(ctx, a, how.WithoutKill()); how.Kills() && r.State == verdict.Held {
		r.Reason += "; it was not stopped, since it may be another store's"
	}
	return r, nil
}
