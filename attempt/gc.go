package attempt

import (
	"context"
	"errors"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/collect"
	"github.com/fencepost/fencepost/internal/attempt/control"
)

// GCOptions adjust [Store.GC].
type GCOptions struct {
	// OlderThan spares the attempts that were settled more recently. Zero means 7 days, and [None] spares
	// none. With zero, Purge also frees a full volume regardless of age: it deletes failed commands'
	// workspaces there and, if that is the store's volume, empties the log of each run's last attempt.
	OlderThan time.Duration
	// Purge also deletes quarantined and retained workspaces, and all in them, where there is a proof.
	Purge bool
	// Forget also removes whole, as [Store.Forget] does, each run whose last attempt is that old.
	Forget bool
	// RunIDs limits the collection to these runs. Empty means all.
	RunIDs []string
	// DryRun changes nothing, and reports what would be done.
	DryRun bool
}

// A GCReport is what [Store.GC] did. Its JSON is that of `fencepost attempt gc --json`.
type GCReport struct {
	// Removed lists the attempts that are no longer in the store.
	Removed []GCEntry `json:"removed"`
	// Purged lists the attempts whose workspaces were deleted or, on a full volume, whose logs were emptied.
	Purged []GCEntry `json:"purged"`
	// Kept lists the attempts that are old enough, and need an operator.
	Kept []GCEntry `json:"kept"`
	// Forgotten lists the ids of the runs that GCOptions.Forget has removed whole.
	Forgotten []string `json:"forgotten,omitempty"`
}

// A GCEntry names an attempt that [Store.GC] dealt with.
type GCEntry struct {
	RunID string `json:"runId"`
	Epoch int    `json:"epoch"`
	// Path is that of the workspace or log that was purged, or of the workspace for which it was kept.
	Path string `json:"path,omitempty"`
	// Reason says why it was kept.
	Reason string `json:"reason,omitempty"`
}

// GC removes old attempts that are settled. It keeps the last attempt of each run that was
// given an id, since the next epoch follows that, and any attempt whose workspace is still
// there. A run remembers its last success, and its newest 10,000 once keys that succeeded.
// An error in one run does not stop the others, and the report says what was done.
func (s *Store) GC(ctx context.Context, opts GCOptions) (GCReport, error) {
	const defaultOlderThan = 7 * 24 * time.Hour
	c := collect.New(collect.Options{
		Cutoff: time.Now().Add(-orDefault(opts.OlderThan, defaultOlderThan)), FreeFullVolumes: opts.Purge && opts.OlderThan == 0,
		Purge: opts.Purge, DryRun: opts.DryRun, RunIDs: opts.RunIDs,
	})
	l, err := s.use(ctx)
	if err != nil {
		return GCReport{Removed: []GCEntry{}, Purged: []GCEntry{}, Kept: []GCEntry{}}, err
	}
	if opts.Forget {
		err = control.ForgetOld(ctx, l, Options{}.recovery(), c)
	}
	if err = errors.Join(err, l.Collect(ctx, c)); !opts.DryRun {
		l.Journal().TidyIndex()
		err = errors.Join(err, l.Journal().EmptyTrash(), l.Journal().Unschedule())
	}
	return GCReport{exportEntries(c.Removed), exportEntries(c.Purged), exportEntries(c.Kept), c.Forgotten}, err
}

func exportEntries(entries []collect.Entry) []GCEntry {
	return append([]GCEntry{}, convert(entries, func(e collect.Entry) GCEntry { return GCEntry(e) })...)
}
