package multihost

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attemptid"
)

// Overview returns the sorted ids of all hosts' runs that have a head or have been refused a start. The
// history answers for each one's last attempt and starts as they are now, without another call to the store.
func (l *Ledger) Overview(ctx context.Context) (ids []string, _ ledger.History, _ error) {
	heads, err := l.heads.Heads(ctx)
	if err != nil {
		return nil, nil, err
	}
	o := overview{Ledger: l, last: map[string]head.Entry{}}
	o.starts, err = l.heads.Starts(ctx)
	ids = slices.Collect(maps.Keys(o.starts))
	for _, e := range heads {
		ids, o.last[e.RunID] = append(ids, e.RunID), e
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return attemptid.CheckRunID(id) != nil }), o, err
}

type overview struct {
	*Ledger
	last   map[string]head.Entry
	starts map[string]journal.Starts
}

func (o overview) At(ctx context.Context, run journal.Run, epoch int) (report.Report, error) {
	if e, ok := o.last[run.ID]; ok && epoch == 0 {
		return o.reportOf(e), ctx.Err()
	}
	return o.Ledger.At(ctx, run, epoch)
}

func (o overview) Memory(run journal.Run) journal.Memory {
	return knownStarts{o.Ledger.Memory(run), o.starts[run.ID]}
}

type knownStarts struct {
	journal.Memory
	starts journal.Starts
}

func (m knownStarts) Starts(context.Context) (journal.Starts, error) { return m.starts, nil }

// IsRenewed reports whether a run's last attempt can expire, and its host has renewed it in time. That
// compares two hosts' clocks, and so proves nothing.
func (l *Ledger) IsRenewed(ctx context.Context, runID string) (bool, error) {
	e, err := l.heads.Read(ctx, runID)
	return e.Expirable() && time.Since(e.RenewedAt) < e.Expire, err
}
