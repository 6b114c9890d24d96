package reconcile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/attempt/report"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/attemptid"
)

// An attempt that publishes has more steps between its fence and its verdict:
//
//	fence → stage and sync the output → record the proof as "publishing"
//	      → rename or swap → sync → record the outcome → dispose → replace the proof
//
// Whoever records the proof decides whether there is a publication at all. The attempt stays
// open until the last step, so no later epoch starts while it can still move its output.

func publicationOf(r report.Report) publish.Publication {
	return publish.Publication{Workspace: r.Records.Workspace.Ref.Path(), Path: r.Setup().Publish.Path, User: r.Setup().User}
}

// stageOutput makes the output durable and ready to be moved.
func stageOutput(r report.Report) (*journal.Output, error) {
	if err := withdrawAbandoned(r.Attempt.Run()); err != nil {
		return nil, fmt.Errorf("cannot rule out a publication by an abandoned attempt: %w", err)
	}
	output, err := publicationOf(r).Stage()
	if errors.Is(err, publish.ErrNoOutput) {
		err = errors.New("the command did not create $FENCEPOST_OUTPUT")
	}
	return &output, err
}

// withdrawAbandoned ends the publications of a run's abandoned attempts. An operator can
// abandon one half-way, and a process that was frozen in it must not wake to replace a newer
// result. gc keeps such an attempt for as long as it has a workspace.
func withdrawAbandoned(run journal.Run) error {
	epochs, err := run.Epochs()
	for _, epoch := range epochs {
		// Errors of reading are ignored: one damaged old record must not end all publishing.
		a := run.Attempt(epoch)
		if decision, _ := a.Abandonment(); decision != nil && decision.Workspace != nil && !report.Read(a).IsCopy() {
			err = errors.Join(err, publish.Publication{Workspace: decision.Workspace.Path}.Withdraw())
		}
	}
	return err
}

// completePublication settles an attempt whose proof says "publishing".
func completePublication(before report.Report, how Options) report.Report {
	err := replaceProof(before, how)
	r := report.Read(before.Attempt)
	switch {
	case err == nil || r.Gone():
		tellOfRecovery(r, how)
		if r.Publication != nil && r.Publication.Previous != "" {
			if err := dropOlderResults(r); err != nil {
				how.Listener.Warn(fmt.Sprintf("an older copy of %s cannot be deleted: %v", r.Publication.Path, err))
			}
		}
		return r
	case r.Settled() && errors.Is(err, fs.ErrNotExist): // A rival was quicker.
		return durable(r)
	}
	return r.Unresolved(fmt.Errorf("complete its publication to %s: %w", before.Publication.Path, err))
}

func replaceProof(r report.Report, how Options) error {
	outcome, err := publishOnce(r, how)
	if err == nil {
		err = publicationOf(r).Tidy()
	}
	if err != nil {
		return err
	}
	final := proofOf(verdict.Decide(verdict.Observation{Records: r.Records, Publication: outcome}), r.Records)
	final.At, final.Publication = r.Records.Proof.At, outcome
	if final.Workspace, err = disposeOfWorkspace(r.Records); err != nil {
		return err
	}
	return r.Attempt.Conclude(final)
}

// publishOnce returns the durable outcome of a publication, and brings that about if there is none.
func publishOnce(r report.Report, how Options) (*journal.Publication, error) {
	a, target := r.Attempt, r.Setup().Publish
	recorded, err := a.Publication()
	if err != nil {
		return nil, err
	}
	// Whoever wrote the proof or the outcome may have died before syncing it.
	if err := a.Sync(); err != nil || recorded != nil {
		return recorded, err
	}
	latest, err := a.Run().Latest()
	if err != nil {
		return nil, err
	}
	edited := false
	outcome, err := publicationOf(r).Complete(*r.Records.Proof.Output, func(replaced *publish.Replacement) error {
		if latest > a.Epoch { // Possible only if the proof was lost, and is being made again.
			return errors.New("the run has gone on to a later attempt")
		} else if replaced == nil {
			return nil
		}
		edited = writtenInPlace(*replaced, target, r.About.StartedAt)
		return checkReplacement(*replaced, r, how.Interruption != nil)
	})
	if err != nil {
		// A rival that has finished has also removed what we were looking for.
		if recorded, _ = a.Publication(); recorded == nil {
			return nil, err
		}
		return recorded, a.Sync()
	}
	if edited && outcome.Previous != "" {
		how.Listener.Warn(fmt.Sprintf("%s was written to while the command ran; that version is kept at %s until the next publication", target.Path, outcome.Previous))
	}
	if outcome.OwnerChanged {
		how.Listener.Warn("the owner of " + target.Path + " could not be kept, so the new result is yours")
	}
	own := journal.Publication{Previous: outcome.Previous, At: time.Now().UTC()}
	if outcome.Refusal != nil {
		own.Refusal = outcome.Refusal.Error()
	}
	if recorded, err = a.DecidePublication(own); err != nil || *recorded == own {
		return recorded, err
	}
	return recorded, a.Sync()
}

// checkReplacement keeps a good result from being replaced with an older or a failed one.
func checkReplacement(replaced publish.Replacement, r report.Report, byController bool) error {
	target, exit := r.Setup().Publish, r.Records.Exit
	unchanged := target.Replaces != nil && replaced.OldID == *target.Replaces &&
		(replaced.Old.Stamp == target.Stamp || target.Stamp == "" && replaced.Old.Changed.Before(r.About.StartedAt)) // attempt-journal/1 has no stamp.
	switch {
	case !byController && !unchanged:
		// Recovery may come days late, after another run or a person has been at the path.
		return errors.New("what is there has changed since the attempt began, and may be newer")
	case byController && writtenInPlace(replaced, target, exit.At):
		// The controller was slow or frozen. If another run has published meanwhile, the last rename wins.
		return errors.New("what is there was written to after the command had ended, and so is newer")
	case !exit.Verified && replaced.OutputBytes < (replaced.Old.Bytes+99)/100:
		return fmt.Errorf("it has %d bytes, under 1%% of the %d that it would replace, as when a command in a pipeline has failed; "+
			"if it may be that small, check it yourself with --verify 'SHELL COMMAND', or accept any size with --verify true", replaced.OutputBytes, replaced.Old.Bytes)
	}
	return nil
}

// writtenInPlace reports whether the path is still the file or directory that it was when the
// attempt began, and has been written to after the given time.
func writtenInPlace(replaced publish.Replacement, target *journal.Target, after time.Time) bool {
	return target.Replaces != nil && replaced.OldID == *target.Replaces && replaced.Old.Stamp != target.Stamp && replaced.Old.Written.After(after)
}

// tellOfRecovery says what a recovery has done with an attempt's output. The user may have asked
// only for the next attempt, and would not otherwise hear. A controller's result says it by itself.
func tellOfRecovery(r report.Report, how Options) {
	switch {
	case r.Publication == nil || how.Interruption != nil:
	case r.Publication.Published:
		how.Listener.Warn(fmt.Sprintf("published the output of %s to %s, which its wrapper had not done", r.Name(), r.Publication.Path))
	case r.Cause == verdict.CauseUnpublished:
		how.Listener.Warn(fmt.Sprintf("the output of %s for %s was %s", r.Name(), r.Publication.Path, r.Reason))
	}
}

// dropOlderResults deletes the old results of the same path that the run's earlier attempts have kept,
// since newest has kept the latest one. Otherwise they would pile up, one for each publication. All
// generated ids count as one run here. If a crash cuts this short, the next publication finishes it.
func dropOlderResults(newest report.Report) error {
	root := newest.Setup().WorkspaceRoot
	// A run may have thousands of attempts, but few that still have a workspace.
	workspaces, err := os.ReadDir(root)
	for _, workspace := range workspaces {
		path := filepath.Join(root, workspace.Name())
		runID, epoch := attemptid.SplitWorkspaceName(workspace.Name())
		related := runID == newest.RunID && epoch < newest.Epoch || runID != newest.RunID && journal.IsGenerated(runID) && journal.IsGenerated(newest.RunID)
		if related && (publish.Publication{Workspace: path}).WasStaged() {
			older := report.Read(newest.Attempt.Journal().Run(runID).Attempt(epoch))
			if dropErr := dropResult(older, path, newest); !errors.Is(dropErr, fs.ErrNotExist) { // A purge may have been quicker.
				err = errors.Join(err, dropErr)
			}
		}
	}
	return err
}

// dropResult deletes the result that an older attempt keeps in a workspace, if newest supersedes it.
func dropResult(older report.Report, workspace string, newest report.Report) error {
	record := older.Records.Workspace
	switch {
	case !older.PublishedTo(newest.Publication.Path) || record == nil || record.Ref.Path() != workspace || older.IsCopy():
		return nil
	case older.Setup().Publish.Stamp == "": // The release that made it promised to keep it until a purge.
		return nil
	case older.RunID != newest.RunID && !older.Records.Proof.Publication.At.Before(newest.Records.Proof.Publication.At):
		return nil
	}
	// Nothing is deleted on a proof that a power failure could take back.
	if err := older.Attempt.Sync(); err != nil {
		return err
	}
	if err := publicationOf(older).DropPrevious(); err != nil {
		return err
	}
	return disposeLate(older)
}
