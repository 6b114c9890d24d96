package attempt

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/publish"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// An attempt that publishes has more steps between its fence and its verdict:
//
//	fence → stage and sync the output → record the proof as "publishing"
//	      → rename or swap → sync → record the outcome → dispose → replace the proof
//
// Whoever takes the name of the proof decides whether there is a publication at all. The
// attempt stays open until the last step, so no later epoch starts while it can still
// move its output. Like the rest of recovery, any number of processes may do this at once.

// mayPublish reports whether the command has an output to publish, and finished with 0.
func (c call) mayPublish(records journal.Records) bool {
	finished := records.Exit != nil && records.Exit.ToPublish && (!c.settlesOwnAttempt() || c.interrupted() == "")
	return finished && records.Setup().Publish != nil
}

// stage returns the proof for an attempt that cannot write again, and whose command
// finished with 0: one that starts the publication, or says why there is none.
func (c call) stage(a journal.Attempt, records journal.Records, proof journal.Proof) journal.Proof {
	err := c.checkOutputIsWhole(records, Proof(proof.Basis))
	if err == nil {
		err = withdrawAbandoned(c.journal.Run(a.RunID))
	}
	var output journal.Output
	if err == nil {
		// A sync that failed may succeed next time, with the data lost. So no error is retried.
		output, err = publicationOf(records).Stage()
	}
	if errors.Is(err, publish.ErrNoOutput) {
		err = errors.New("the command did not create $FENCEPOST_OUTPUT")
	}
	if err != nil {
		return withOutcome(proof, &journal.Publication{Refusal: err.Error(), At: time.Now().UTC()})
	}
	proof.State, proof.Output = journal.Publishing, &output
	return proof
}

// checkOutputIsWhole returns a reason to doubt that the output is all that the command meant it to be.
func (c call) checkOutputIsWhole(records journal.Records, basis Proof) error {
	target := records.Setup().Publish
	switch stopped := records.Exit.Stopped; {
	case len(stopped) > 0 && !target.DespiteLeftovers:
		var names []string
		for _, p := range stopped {
			names = append(names, p.Command)
		}
		return fmt.Errorf("the command left processes that had to be stopped, and may have been writing it: %s; have the command end them, or give them longer to linger", strings.Join(names, ", "))
	case records.Exit.LeftoverFailure != 0 && !target.DespiteLeftovers:
		return fmt.Errorf("a process that the command left running failed with status %d, and may have been writing it; have the command wait for what it starts", records.Exit.LeftoverFailure)
	case records.Exit.OutputCut:
		return errors.New("a process that the command left running still had it open for writing, and may not have finished; have the command wait for what it starts")
	case basis == ProofHolders && childproc.FollowsDescendants: // elsewhere there is no better proof
		return errors.New("processes that the command left may still be writing it, and cannot be seen from here")
	case !c.settlesOwnAttempt() && (target.Boot == "" || target.Boot != bootclock.System().Boot):
		// The exit is durable before the output is, so a power failure can leave half a file.
		return errors.New("the machine may have restarted before the output was synced")
	}
	return nil
}

func (c call) settlesOwnAttempt() bool { return c.interrupted != nil }

// withdrawAbandoned ends the publications of a run's abandoned attempts. An operator can
// abandon one half-way, and a process that was frozen in it must not wake to replace a
// newer result. gc keeps such an attempt for as long as it has a workspace.
func withdrawAbandoned(run journal.Run) error {
	epochs, err := run.Epochs()
	for _, epoch := range epochs {
		// One damaged record of an old attempt must not end all publishing.
		a := run.Attempt(epoch)
		decision, _ := a.Abandonment()
		if decision == nil || decision.Workspace == nil {
			continue
		}
		if records, _ := a.Read(); !isCopy(a, records.Setup()) { // or the output is the original's to publish
			err = errors.Join(err, publish.Publication{Workspace: decision.Workspace.Path}.Withdraw())
		}
	}
	if err != nil {
		return fmt.Errorf("cannot rule out a publication by an abandoned attempt: %w", err)
	}
	return nil
}

func publicationOf(records journal.Records) publish.Publication {
	return publish.Publication{Workspace: records.Workspace.Ref.Path(), Path: records.Setup().Publish.Path}
}

// isPublishing reports whether the proof is one that starts a publication.
func isPublishing(records journal.Records) bool {
	proof, setup := records.Proof, records.Setup()
	return proof != nil && proof.State == journal.Publishing && proof.Output != nil && proof.ExitCode != nil &&
		setup != nil && setup.Publish != nil && records.Workspace != nil && records.Exit != nil
}

// completePublication settles an attempt that isPublishing.
func (c call) completePublication(a journal.Attempt, records journal.Records) Report {
	err := c.replaceProof(a, records)
	final, r := read(a)
	switch {
	case err == nil || r.gone():
		c.warnIfUnpublished(r)
		if r.Publication != nil && r.Publication.Previous != "" {
			c.dropOlderResults(a, final)
		}
		return r
	case r.Settled() && errors.Is(err, fs.ErrNotExist): // a rival was quicker
		return durable(a, r)
	}
	return r.unresolved(fmt.Errorf("complete its publication to %s: %w", records.Setup().Publish.Path, err))
}

func (c call) replaceProof(a journal.Attempt, records journal.Records) error {
	outcome, err := c.outcomeOf(a, records)
	if err != nil {
		return err
	}
	if err := publicationOf(records).Tidy(); err != nil {
		return err
	}
	final := withOutcome(*records.Proof, outcome)
	if final.Workspace, err = dispose(records, false); err != nil {
		return err
	}
	return a.Conclude(final)
}

// outcomeOf returns the durable outcome of a publication, and brings that about if there is none.
func (c call) outcomeOf(a journal.Attempt, records journal.Records) (*journal.Publication, error) {
	recorded, err := a.Publication()
	if err != nil {
		return nil, err
	}
	// Whoever wrote the proof or the outcome may have died before syncing it.
	if err := a.Sync(); err != nil || recorded != nil {
		return recorded, err
	}
	latest, err := c.journal.Run(a.RunID).Latest()
	if err != nil {
		return nil, err
	}
	target, edited := records.Setup().Publish, false
	outcome, err := publicationOf(records).Complete(*records.Proof.Output, func(r *publish.Replacement) error {
		if latest > a.Epoch { // only if a proof was lost, and the attempt is being proven again
			return errors.New("the run has gone on to a later attempt")
		} else if r == nil {
			return nil
		}
		edited = writtenInPlace(*r, target, startOf(records))
		return c.mayReplace(*r, records)
	})
	if err != nil {
		// A rival that has finished has also removed what we were looking for.
		recorded, _ = a.Publication()
		if recorded == nil {
			return nil, err
		}
		return recorded, a.Sync()
	}
	if edited && outcome.Previous != "" {
		c.Warn(fmt.Sprintf("%s was written to while the command ran; that version is kept at %s until the next publication", target.Path, outcome.Previous))
	}
	if outcome.OwnerChanged {
		c.Warn("the owner of " + target.Path + " could not be kept, so the new result is yours")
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

// withOutcome returns the final proof. An attempt that did not publish is interrupted, so
// that no version and no script takes "finished with 0" for a job that was not done.
func withOutcome(proof journal.Proof, outcome *journal.Publication) journal.Proof {
	proof.State, proof.Output, proof.Publication = string(StateFinished), nil, outcome
	if outcome.Refusal != "" {
		proof.State, proof.Cause = string(StateInterrupted), string(CauseUnpublished)
	}
	return proof
}
