package attempt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// A GCReport is what [Store.GC] did. Its JSON is that of `fencepost attempt gc --json`.
type GCReport struct {
	// Removed lists the attempts that are no longer in the store.
	Removed []GCEntry `json:"removed"`
	// Purged lists the attempts whose workspaces were deleted.
	Purged []GCEntry `json:"purged"`
	// Kept lists the attempts that are old enough, and need an operator.
	Kept []GCEntry `json:"kept"`
}

// A GCEntry names an attempt that [Store.GC] dealt with.
type GCEntry struct {
	RunID string `json:"runId"`
	Epoch int    `json:"epoch"`
	// Path is that of its workspace, if that was purged or is why it was kept.
	Path string `json:"path,omitempty"`
	// Reason says why it was kept.
	Reason string `json:"reason,omitempty"`
}

// GC removes old attempts that are settled. It keeps the last attempt of each run that was
// given an id, since the next epoch follows that, and any attempt whose workspace is still
// there. A run remembers its last success, and its newest 10,000 once keys that succeeded.
// An error in one run does not stop the others, and the report says what was done.
func (s *Store) GC(ctx context.Context, opts GCOptions) (GCReport, error) {
	done := GCReport{[]GCEntry{}, []GCEntry{}, []GCEntry{}}
	strict, err := s.newCall(ctx, Options{Strict: true})
	if err != nil {
		return done, err
	}
	c := collector{call: strict, GCReport: done, cutoff: time.Now().Add(-orDefault(opts.OlderThan, defaultOlderThan)), purge: opts.Purge, dryRun: opts.DryRun}
	c.freesVolumes = opts.Purge && opts.OlderThan == 0
	var shared []head.Entry
	if s.heads != nil {
		if err = s.checkBinding(ctx); err == nil {
			shared, err = s.entries(ctx, opts.RunIDs)
		}
		if err != nil {
			return done, err
		}
	}
	runs, err := s.runs(opts.RunIDs)
	for _, run := range runs {
		if ctx.Err() != nil {
			return c.GCReport, errors.Join(err, ctx.Err())
		}
		if runErr := c.collect(ctx, run); runErr != nil {
			err = errors.Join(err, fmt.Errorf("collect run %s: %w", run.ID, runErr))
		}
	}
	err = errors.Join(err, c.collectShared(ctx, shared))
	return c.GCReport, err
}

type collector struct {
	call
	GCReport
	cutoff time.Time
	purge  bool
	dryRun bool
	// freesVolumes lets a purge go past the cutoff where a volume is full.
	freesVolumes bool
}

func (c *collector) collect(ctx context.Context, run journal.Run) error {
	latest, err := run.Latest()
	if err != nil {
		return err
	}
	epochs, err := run.Epochs()
	if err != nil {
		return err
	}
	forget := isFresh(run.ID) && latest <= 1
	var doomed []int
	var attempts []Report
	var failures error
	for _, epoch := range epochs {
		if epoch > latest {
			break
		}
		records, r := c.readSettled(run.Attempt(epoch), epoch == latest)
		done, err := c.clear(run.Attempt(epoch), records, r)
		attempts, failures = append(attempts, r), errors.Join(failures, err)
		if done && (epoch < latest || forget) {
			doomed = append(doomed, epoch)
		} else if done && c.purge || c.freesVolumes && epoch == latest && r.Settled() {
			path, err := c.purgeLog(run.Attempt(epoch), c.dryRun)
			if failures = errors.Join(failures, err); path != "" {
				c.Purged = append(c.Purged, GCEntry{RunID: run.ID, Epoch: epoch, Path: path})
			}
		}
	}
	if doomed, err = c.spareHead(ctx, run, doomed, forget); err != nil {
		return errors.Join(failures, err)
	}
	remove := func(epochs []int) error {
		if !c.dryRun {
			if err := run.Remove(epochs, latest); err != nil {
				return err
			}
		}
		for _, epoch := range epochs {
			c.Removed = append(c.Removed, GCEntry{RunID: run.ID, Epoch: epoch})
		}
		return nil
	}
	switch {
	case forget && !c.dryRun:
		return errors.Join(failures, remove(doomed), run.RemoveIfEmpty())
	case c.dryRun:
		return errors.Join(failures, remove(doomed))
	}
	return errors.Join(failures, c.removeRemembering(ctx, run, run.Memory(), attempts, doomed, remove))
}

// removeRemembering has remove called for the doomed among a run's attempts, once the run
// remembers what it needs of them. To remember takes room, so if that fails, the attempts that
// leave nothing to remember go first.
func (c *collector) removeRemembering(ctx context.Context, run journal.Run, memory journal.Memory, attempts []Report, doomed []int, remove func(epochs []int) error) error {
	legacy := legacyOf(attempts, doomed)
	if err := legacy.keepIn(ctx, memory); err != nil && !journal.IsFull(err) {
		return err
	} else if err != nil {
		needed := slices.DeleteFunc(slices.Clone(doomed), func(epoch int) bool { return !legacy.needs(epoch) })
		for _, epoch := range needed {
			_ = os.Remove(run.Attempt(epoch).LogPath()) // It may be what has filled the volume.
		}
		if err := remove(slices.DeleteFunc(doomed, legacy.needs)); err != nil {
			return err
		}
		doomed = needed
		if err := legacy.keepIn(ctx, memory); journal.IsFull(err) {
			for _, epoch := range needed {
				c.Kept = append(c.Kept, GCEntry{RunID: run.ID, Epoch: epoch, Reason: "there is no room to remember its success; collect again once there is"})
			}
			return nil
		} else if err != nil {
			return err
		}
	}
	return errors.Join(remove(doomed), memory.Prune(ctx))
}

// readSettled reads an attempt, and first settles it if it is open and not the latest. An
// overtaken controller died there before it could say so, and recovery looks only at the latest.
func (c *collector) readSettled(a journal.Attempt, latest bool) (journal.Records, Report) {
	records, r := read(a)
	if r.State == StateOpen && !latest && !c.dryRun {
		c.settle(a)
		return read(a)
	}
	return records, r
}

// clear reports whether an attempt is settled, old enough, and has no workspace left.
func (c *collector) clear(a journal.Attempt, records journal.Records, r Report) (done bool, err error) {
	entry := GCEntry{RunID: a.RunID, Epoch: a.Epoch}
	keep := func(reason string) {
		entry.Reason = reason
		c.Kept = append(c.Kept, entry)
	}
	switch {
	case r.State == StateUnresolved && !r.gone():
		keep(r.Reason)
		return false, nil
	case !r.Settled() || settledAt(records).After(c.cutoff) && !c.isInTheWay(r):
		return false, nil
	case r.Workspace == nil || r.Workspace.State != WorkspaceQuarantined && r.Workspace.State != WorkspaceRetained || isCopy(a, records.Setup()):
		return true, nil
	}

	entry.Path = r.Workspace.Path
	_, err = os.Lstat(entry.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// A gc that died may have deleted it. If a power failure brought it back after
		// the attempt's removal, nothing would know of it.
		if err := dirsync.Sync(filepath.Dir(entry.Path)); err != nil && !pin.Refused(err) {
			return false, err
		}
		return true, nil
	case r.State == StateAbandoned:
		keep("nothing proves that its workspace is unused; delete that yourself")
		return false, nil
	case !c.purge && r.Workspace.State == WorkspaceRetained: // which is as it should be, and needs nobody
		return false, nil
	case !c.purge:
		keep("its workspace is quarantined; a purge deletes it")
		return false, nil
	case c.dryRun:
		c.Purged = append(c.Purged, entry)
		return true, nil
	}
	// Nothing is deleted on a proof that a power failure could take back.
	if err = a.Sync(); err == nil {
		err = purge(entry.Path, records.Workspace)
	}
	if err != nil {
		keep(fmt.Sprintf("its workspace cannot be purged: %v; delete that yourself", err))
		return false, ioFailure(err)
	}
	c.Purged = append(c.Purged, entry)
	if err := a.Publish(journal.Purged{}); err != nil && !errors.Is(err, journal.ErrTaken) && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	return true, nil
}

// isInTheWay reports whether what a job has left must go before its time, since its volume is
// full. What a command that exited with 0 has left may be a result, and never must.
func (c *collector) isInTheWay(r Report) bool {
	failed := r.ExitCode == nil || *r.ExitCode != 0
	return c.freesVolumes && failed && r.Workspace != nil && r.Workspace.State == WorkspaceQuarantined && isFull(r.Workspace.Path)
}

func settledAt(records journal.Records) time.Time {
	if records.Abandoned != nil {
		return records.Abandoned.At
	}
	return records.Proof.At
}
