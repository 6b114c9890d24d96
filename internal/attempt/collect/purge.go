package collect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/sys/dirsync"
)

// clear purges an attempt's workspace if that is due. It reports whether the attempt is settled,
// is old enough, and has no workspace left.
func (c *Collector) clear(r report.Report) (removable bool, err error) {
	entry := Entry{RunID: r.RunID, Epoch: r.Epoch}
	keep := func(reason string) {
		entry.Reason = reason
		c.Kept = append(c.Kept, entry)
	}
	switch {
	case r.State == verdict.Unresolved && !r.Gone():
		keep(r.Reason)
		return false, nil
	case !r.Settled() || !c.isDue(r):
		return false, nil
	case r.Workspace == nil || r.Workspace.State != report.WorkspaceQuarantined && r.Workspace.State != report.WorkspaceRetained || r.IsCopy():
		return true, nil
	}

	entry.Path = r.Workspace.Path
	_, err = os.Lstat(entry.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// A gc that died may have deleted it without a sync. If a power failure brought it back
		// after the attempt's removal, nothing would know of it.
		if err := dirsync.Sync(filepath.Dir(entry.Path)); err != nil && !pin.Refused(err) {
			return false, err
		}
		return true, nil
	case r.State == verdict.Abandoned:
		keep("nothing proves that its workspace is unused; delete that yourself")
		return false, nil
	case !c.Purge && r.Workspace.State == report.WorkspaceRetained: // Kept lists only what needs an operator.
		return false, nil
	case !c.Purge:
		keep("its workspace is quarantined; a purge deletes it")
		return false, nil
	case c.DryRun:
		c.Purged = append(c.Purged, entry)
		return true, nil
	}
	// Nothing is deleted on a proof that a power failure could take back.
	if err = r.Attempt.Sync(); err == nil {
		// Without a record, nothing proves that the directory is the attempt's, so it is deleted only if it is empty.
		err = pin.Delete(entry.Path, r.WorkspacePin())
	}
	if err != nil {
		keep(fmt.Sprintf("its workspace cannot be purged: %v; delete that yourself", err))
		if pin.Refused(err) || errors.Is(err, syscall.ENOTEMPTY) { // Kept reports these; the disk has not failed.
			err = nil
		}
		return false, err
	}
	c.Purged = append(c.Purged, entry)
	// The record only tells reports that the workspace is gone, and another job may have taken its room.
	err = r.Attempt.Publish(journal.Purged{})
	if err != nil && !errors.Is(err, journal.ErrTaken) && !errors.Is(err, fs.ErrNotExist) && !journal.IsFull(err) {
		return false, err
	}
	return true, nil
}

// isDue reports whether a settled attempt is old enough, or must go early because its workspace is on a
// full volume. If the command exited with 0, the workspace may hold a result, and never goes early.
func (c *Collector) isDue(r report.Report) bool {
	if c.IsDue(r, r.Records.SettledAt()) {
		return true
	}
	failed := r.ExitCode == nil || *r.ExitCode != 0
	return c.FreeFullVolumes && failed && r.Workspace != nil && r.Workspace.State == report.WorkspaceQuarantined && journal.VolumeIsFull(r.Workspace.Path)
}

// purgeLog empties the log of a run's last attempt, if the store's volume is full. gc removes that
// attempt only once a later one exists, and on a full volume no later one can start.
func (c *Collector) purgeLog(a journal.Attempt) (err error) {
	info, err := os.Lstat(a.LogPath())
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 || !journal.VolumeIsFull(a.Journal().Store()) && !journal.LacksRoom(a.Dir) {
		return nil
	}
	if !c.DryRun {
		err = os.Truncate(a.LogPath(), 0)
	}
	c.Purged = append(c.Purged, Entry{RunID: a.RunID, Epoch: a.Epoch, Path: a.LogPath()})
	return err
}
