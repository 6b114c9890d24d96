package attempt

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/keeper"
)

// ErrNotPublished means that the command exited with 0, but that its output is not known
// to have taken the place of Options.Publish.
var ErrNotPublished = errors.New("not published")

// A Publication says what became of the output of an attempt with Options.Publish.
type Publication struct {
	// Path is Options.Publish, absolute and with its links followed.
	Path string `json:"path"`
	// Published says that the output has taken the path's place, durably. It is set only
	// once the attempt is settled.
	Published bool `json:"published"`
	// Previous is where the file or directory that was replaced is retained, until the run
	// replaces the path again or a purge deletes it.
	Previous string `json:"previous,omitempty"`
}

// withPublication adds what the records say of the attempt's output.
func (r Report) withPublication(records journal.Records) Report {
	setup := records.Setup()
	if setup == nil || setup.Publish == nil {
		return r
	}
	r.Publication = &Publication{Path: setup.Publish.Path}
	if records.Proof == nil || records.Proof.Publication == nil {
		return r
	}
	switch outcome := records.Proof.Publication; r.State {
	case StateInterrupted:
		r.Reason = fmt.Sprintf("%v: %s", ErrNotPublished, outcome.Refusal)
	case StateFinished:
		r.Publication.Published = true
		// It is stored as quarantined, which is what makes every version's gc look after it.
		if r.Workspace != nil && r.Workspace.State == WorkspaceQuarantined {
			r.Workspace = &Workspace{State: WorkspaceRetained, Path: r.Workspace.Path}
			// A later publication deletes it, and leaves the command's other files.
			if _, err := os.Lstat(outcome.Previous); !errors.Is(err, fs.ErrNotExist) {
				r.Publication.Previous = outcome.Previous
			}
		}
	default:
	}
	return r
}

// publishedTo reports whether the attempt put its output at a canonical path.
func (r Report) publishedTo(path string) bool {
	return r.Publication != nil && r.Publication.Published && r.Publication.Path == path
}

// notPublished is the error for a command that exited with 0, and has not published.
func (j job) notPublished(r Report) error {
	message := fmt.Sprintf("the output is not known to be published to %s, because the attempt is %s", j.Publish, r.State)
	if r.Cause == CauseUnpublished {
		message = fmt.Sprintf("the output for %s was %s", j.Publish, r.Reason)
	} else if r.State == StateInterrupted && r.Cause != "" { // without a cause, gc has removed the verdict
		message = fmt.Sprintf("the output for %s was not published: the command exited with 0, but was interrupted", j.Publish)
	}
	return keeper.Failure(ErrNotPublished, message)
}

// warnIfUnpublished is for an attempt that this call has just settled. A controller has its
// error to say so, but a recovery succeeds all the same.
func (c call) warnIfUnpublished(r Report) {
	if r.Cause == CauseUnpublished && r.Publication != nil && !c.settlesOwnAttempt() {
		c.Warn(fmt.Sprintf("the output of %s for %s was %s", r.name(), r.Publication.Path, r.Reason))
	}
}
