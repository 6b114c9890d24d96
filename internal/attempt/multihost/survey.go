package multihost

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attemptid"
)

// RunIDs returns the ids of all hosts' runs.
func (l *Ledger) RunIDs(ctx context.Context) ([]string, error) {
	ids, err := l.heads.RunIDs(ctx)
	return slices.DeleteFunc(ids, func(id string) bool { return attemptid.CheckRunID(id) != nil }), err
}

// IsRenewed reports whether a run's last attempt can expire, and its host has renewed it in time. That
// compares two hosts' clocks, and so proves nothing.
func (l *Ledger) IsRenewed(ctx context.Context, runID string) (bool, error) {
	e, err := l.heads.Read(ctx, runID)
	return e.Expirable() && time.Since(e.RenewedAt) < e.Expire, err
}
