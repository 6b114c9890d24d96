// Package report reads what is known of an attempt, and changes nothing.
package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fencepost/fencepost/attemptworkspace"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/drain"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/pin"
	"github.com/fencepost/fencepost/internal/storedir"
	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

// The kinds of error. Package attempt documents them.
var (
	ErrHeld         = errors.New("held")
	ErrUnresolved   = errors.New("unresolved")
	ErrFailed       = errors.New("failed")
	ErrInvalidInput = errors.New("invalid input")
	ErrNotPublished = errors.New("not published")
)

// A Report is what is known of one attempt. Its State is empty if there is no such attempt.
// Fields without a comment mean what they do in attempt.Report.
type Report struct {
	RunID string
	Epoch int
	verdict.Verdict
	Reason               string
	About                journal.About
	EndedAt              time.Time
	Stopped              []journal.Leftover
	Processes            []proctree.Process
	Workspace            *journal.Disposal
	Publication          *Publication
	Usage                *journal.Usage
	Alive                *bool
	Skipped              bool
	Connections, GivenUp []drain.Connection
	// Draining says that the attempt is held only because its keeper waits for servers.
	Draining bool
	// Accepted says that an operator has let a strict recovery go on past GivenUp.
	Accepted bool

	// Attempt is where this host keeps the attempt's records. Its Dir is empty if it has none.
	Attempt journal.Attempt
	// Records are those that the report was made from.
	Records journal.Records
	// Failure is the error behind the state Unresolved.
	Failure error
}

// A Publication says what became of an attempt's output.
type Publication struct {
	Path      string
	Published bool
	Previous  string
}

// The states of a workspace.
const (
	WorkspacePresent     = "present"
	WorkspaceRemoved     = string(attemptworkspace.Removed)
	WorkspaceAbsent      = string(attemptworkspace.Absent)
	WorkspaceQuarantined = string(attemptworkspace.Quarantined)
	WorkspaceRetained    = "retained"
)

// Read reports what an attempt's records say. It looks at no fence and no process.
func Read(a journal.Attempt) Report {
	records, err := a.Read()
	return Of(a, records, err)
}

// Of reports what the given records say. err is why any others cannot be believed.
func Of(a journal.Attempt, records journal.Records, err error) Report {
	r := Report{RunID: a.RunID, Epoch: a.Epoch, Attempt: a, Records: records, Verdict: verdict.Decide(verdict.Observation{Records: records})}
	if records.Workspace != nil {
		r.Workspace = &journal.Disposal{State: WorkspacePresent, Path: records.Workspace.Ref.Path()}
	}
	r.Stopped = records.Stopped()
	if records.Drained != nil {
		r.Usage = records.Drained.Usage
	} else if records.Exit != nil {
		r.Usage = records.Exit.Usage
	}
	if c := records.Connections; c != nil && r.State == verdict.Open {
		r.Connections, r.GivenUp = c.Open, c.GivenUp
	} else if c != nil {
		r.GivenUp, r.Accepted = c.Ended(), c.Accepted
	}
	switch {
	case err != nil:
		r = r.Unresolved(err)
	case r.State == verdict.Unresolved:
		r = r.Unresolved(&journal.RecordError{Path: filepath.Join(a.Dir, "proof"), Err: errors.New("its verdict is unknown to this version")})
	case r.State == verdict.Publishing:
		r.State, r.Proof = verdict.Open, ""
	case r.State == verdict.Abandoned:
		r.Reason, r.Workspace = records.Abandoned.Why, records.Abandoned.Workspace
	case r.Settled():
		r.Reason, r.Workspace = r.whyInterrupted(), records.Proof.Workspace
		if records.Purged != nil && r.Workspace != nil {
			r.Workspace = &journal.Disposal{State: WorkspaceRemoved, Path: r.Workspace.Path}
		}
	}
	if setup := records.Setup(); setup != nil {
		setup.Marks = setup.Marks.WithRoster(a.RosterPath())
		r.addAbout(setup.About)
		r.addPublication(setup.Publish)
	}
	return r
}

// whyInterrupted explains an interruption that its cause alone does not.
func (r Report) whyInterrupted() string {
	switch exit := r.Records.Exit; {
	case r.State != verdict.Interrupted || exit == nil:
	case r.Cause == verdict.CauseIO:
		return exit.OutputFailure
	case r.Cause == verdict.CauseLeftovers:
		var stopped []proctree.Process
		for _, p := range r.Stopped {
			stopped = append(stopped, proctree.Process{Pid: p.Pid, Command: p.Command})
		}
		if len(exit.Stopped) == 0 {
			return "the command left work in a server, which had to be stopped: " + proctree.Describe(stopped)
		}
		return "the command left detached processes, which had to be stopped: " + proctree.Describe(stopped)
	case r.Refusal != "" || r.Cause == verdict.CauseUnpublished && exit.Unverified != "":
		return fmt.Sprintf("%v: %s", ErrNotPublished, cmp.Or(r.Refusal, exit.Unverified))
	}
	return ""
}

func (r *Report) addAbout(about *journal.About) {
	if about == nil {
		return
	}
	r.About = *about
	if about.Chore != "" && r.State == verdict.Aborted {
		r.Reason = fmt.Sprintf("`attempt %s` held the run; this was no try", about.Chore)
	}
	if about.Dir == "" && r.Workspace != nil {
		r.About.Dir = r.Workspace.Path
	}
	if r.Records.Exit != nil {
		r.EndedAt = r.Records.Exit.At
	}
	if r.EndedAt.IsZero() && r.Records.Proof != nil {
		r.EndedAt = r.Records.Proof.At
	}
}

func (r *Report) addPublication(target *journal.Target) {
	if target == nil {
		return
	}
	r.Publication = &Publication{Path: target.Path, Published: r.State == verdict.Finished && r.Records.Proof.Publication != nil}
	if !r.Publication.Published || r.Workspace == nil || r.Workspace.State != WorkspaceQuarantined {
		return
	}
	r.Workspace = &journal.Disposal{State: WorkspaceRetained, Path: r.Workspace.Path}
	// A later publication deletes the previous result, and leaves the command's other files.
	previous := r.Records.Proof.Publication.Previous
	if _, err := os.Lstat(previous); !errors.Is(err, fs.ErrNotExist) {
		r.Publication.Previous = previous
	}
}

// Name is how messages name the attempt.
func (r Report) Name() string { return fmt.Sprintf("run %s epoch %d", r.RunID, r.Epoch) }

// Setup returns nil unless the report was made from records that have a fence.
func (r Report) Setup() *journal.Setup { return r.Records.Setup() }

// Gone reports whether the attempt's directory has been removed.
func (r Report) Gone() bool { return errors.Is(r.Failure, journal.ErrGone) }

// IsCopy reports whether the attempt came here in a copy of another store. Its fence, its
// processes and its workspace are then the original's, and must be left alone.
func (r Report) IsCopy() bool {
	setup := r.Setup()
	return setup != nil && storedir.IsCopy(filepath.Dir(r.Attempt.FencePath()), filepath.Dir(setup.Fence.Path()))
}

// WorkspacePin returns the identity of the attempt's workspace, or nil if that is not on record. A restart
// can give a volume another device number, so after one the workspace has that of its root.
func (r Report) WorkspacePin() *pin.ID {
	if r.Records.Workspace == nil {
		return nil
	}
	ref := r.Records.Workspace.Ref
	id := pin.ID{Dev: ref.Dev(), Ino: ref.Ino()}
	if root, err := pin.Lstat(filepath.Dir(ref.Path())); err == nil && r.About.Boot != "" && r.About.Boot != bootclock.System().Boot {
		id.Dev = root.Dev
	}
	return &id
}

// PublishedTo reports whether the attempt put its output at a canonical path.
func (r Report) PublishedTo(path string) bool {
	return r.Publication != nil && r.Publication.Published && r.Publication.Path == path
}

// Unresolved returns the report of an attempt of which nothing can be proven.
func (r Report) Unresolved(failure error) Report {
	r.State, r.Proof, r.Reason, r.Failure = verdict.Unresolved, "", failure.Error(), failure
	return r
}

// Held returns the report of an attempt that can still write.
func (r Report) Held(by []proctree.Process, reason string) Report {
	r.State, r.Reason, r.Processes = verdict.Held, reason, by
	return r
}

// Err returns nil if the attempt is settled, or if there is none.
func (r Report) Err() error {
	switch {
	case r.State == "" || r.Settled():
		return nil
	case r.State == verdict.Open:
		return keeper.Failure(ErrHeld, r.Name()+" is open")
	case r.State == verdict.Held:
		return fmt.Errorf("%s is %w: %s", r.Name(), ErrHeld, r.Reason)
	case r.State == verdict.Unresolved:
		return fmt.Errorf("%s is %w: %s", r.Name(), ErrUnresolved, r.Reason)
	}
	return fmt.Errorf("%s is %w: its state %q is unknown", r.Name(), ErrUnresolved, r.State)
}

// WithErr returns the report and its Err.
func (r Report) WithErr() (Report, error) { return r, r.Err() }

// AfterWait is WithErr for the end of a wait. If ctx cut that short, the error matches ctx.Err() too.
func (r Report) AfterWait(ctx context.Context) (Report, error) {
	if r.State == verdict.Held && ctx.Err() != nil {
		return r, fmt.Errorf("%w (%w)", r.Err(), ctx.Err())
	}
	return r.WithErr()
}

// Success returns what a run remembers of an attempt that has succeeded.
func (r Report) Success() journal.Success {
	s := journal.Success{
		Epoch: r.Epoch, OnceKey: r.About.OnceKey, Proof: string(r.Proof), Host: r.About.Host,
		StartedAt: r.About.StartedAt, EndedAt: r.EndedAt, Stopped: r.Stopped,
	}
	if r.Publication != nil && r.Publication.Published {
		s.Published = r.Publication.Path
	}
	return s
}

// OfSuccess reports an attempt from what its run remembers of it.
func OfSuccess(runID string, s journal.Success) Report {
	r := Report{
		RunID: runID, Epoch: s.Epoch, EndedAt: s.EndedAt, Stopped: s.Stopped,
		Verdict: verdict.Verdict{State: verdict.Finished, ExitCode: new(0), Proof: verdict.Proof(s.Proof)},
		About:   journal.About{OnceKey: s.OnceKey, Host: s.Host, StartedAt: s.StartedAt},
	}
	if s.Published != "" {
		r.Publication = &Publication{Path: s.Published, Published: true}
	}
	return r
}

// WithAlive sets Alive in the report of an open attempt, if its processes can be seen from here.
// It leaves the fence alone: even a probe takes a lock, which could turn away a starting worker.
func (r Report) WithAlive() Report {
	setup := r.Setup()
	if r.State != verdict.Open || setup == nil || r.IsCopy() {
		return r
	}
	if r.Records.TreeDrained() && len(r.Connections) == 0 {
		r.Alive = new(false)
	} else if _, controlled := setup.Marks.Find(setup.Controller); controlled && r.Records.Workspace == nil {
		r.Alive = new(true)
	} else if alive, err := setup.Marks.Survivors(); len(alive) > 0 || err == nil || errors.Is(err, proctree.ErrNoneFound) || setup.Marks.EndedByReboot(r.Attempt.Dir) {
		r.Alive = new(len(alive) > 0)
	}
	return r
}

// IsAlive reports whether WithAlive has seen a process.
func (r Report) IsAlive() bool { return r.Alive != nil && *r.Alive }
