// Package keep is what a keeper does for an attempt: it holds the fence, runs the command, and
// records how that ended.
package keep

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fencepost/fencepost/attemptfence"
	"github.com/fencepost/fencepost/internal/attempt/hold"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
)

// Local is the keeper of an attempt in a local store.
const Local keeper.Duty[Task] = "attempt"

func init() { Local.Serve(keepAttempt) }

// ErrStoppedEarly is the error of an attempt that was stopped while it was being prepared.
var ErrStoppedEarly = errors.New("another process stopped this attempt before its command started")

// A Task tells a keeper which attempt it keeps.
type Task struct {
	Fence attemptfence.Identity
	Dir   keeper.Text // of the attempt's records
	// LogLimit is 0 if no log is kept.
	LogLimit int64
	// Output, unless it is empty, is what must be published before an exit with 0 is a success.
	Output keeper.Text
	// Verify is Options.Verify.
	Verify keeper.Text
	// Relayed says that no exit counts until the controller has confirmed the streams.
	Relayed bool
	Shared  Shared
}

// Shared is the part of a Task that only a keeper in a store on etcd needs.
type Shared struct {
	Address keeper.Text
	Expire  time.Duration
	Strict  bool
}

// Attempt returns the attempt's directory.
func (t Task) Attempt() journal.Attempt {
	return journal.Attempt{RunID: t.Fence.Owner().RunID, Epoch: t.Fence.Owner().Epoch, Dir: string(t.Dir)}
}

// keepAttempt holds the fence until this process exits.
func keepAttempt(k *keeper.Keeper, t Task) (status int, err error) {
	share, err := hold.Enter(k.Starting, t.Fence)
	if err != nil {
		return 1, err
	}
	lockRun(filepath.Dir(string(t.Dir)))
	return Held(k, t, share)
}

// Held runs the command under a hold. It records how that ends, and then that its tree is gone.
func Held(k *keeper.Keeper, t Task, share *os.File) (status int, err error) {
	a := t.Attempt()
	k.Marks = k.Marks.WithRoster(a.RosterPath())
	// Whoever stops an attempt records that, and then looks for its processes. So either
	// we see the record here, or they see us.
	if a.WasStopped() || childproc.UnderNotice() {
		return 1, ErrStoppedEarly
	}
	log, err := startLog(k, a, t.LogLimit)
	if err != nil {
		return 1, err
	}
	exit, status, err := superviseCommand(k, t, share, log)
	if exit != nil && exit.OwnAccord {
		exit = new(t.EndedByItself(*exit))
	}
	if exit != nil && recordExit(k, a, *exit) && exit.Drained {
		return status, err
	}
	if k.Tree != nil {
		endTree(k)
		log.finishLate()
		if !k.Tree.IsProvenEmpty() {
			return status, err
		}
	}
	if err := a.Publish(journal.Drained{}); err != nil {
		k.Warn(fmt.Sprintf("cannot record that the command's processes are gone: %v; recovery will scan for them", err))
	}
	return status, err
}

// endTree stops what is left of the tree, and returns once that is gone.
func endTree(k *keeper.Keeper) {
	k.StopTree(nil)
	k.Attend(k.Tree.Empty())
}

// EndedByItself returns the record for a command that nothing had told to exit. It has
// OwnAccord, which stands for finished, only if no further step is due.
func (t Task) EndedByItself(exit journal.Exit) journal.Exit {
	exit.ToConfirm = t.Relayed
	exit.ToPublish = !exit.ToConfirm && t.Output != "" && *exit.Status == 0
	exit.OwnAccord = !exit.ToConfirm && !exit.ToPublish
	return exit
}

// superviseCommand returns once the command has exited, and what it left behind has had
// its time. Until then there is no exit to record: after a crash in between, a helper
// that was still writing the command's output must not be taken to have finished. The
// exit is nil if the command was not tried.
func superviseCommand(k *keeper.Keeper, t Task, share *os.File, log *logger) (exit *journal.Exit, status int, err error) {
	var startCheck func() error
	if t.Verify != "" {
		if startCheck, err = k.PrepareSequel(string(t.Verify), share); err != nil {
			return nil, 1, err
		}
	}
	status, err = k.Start(nil, share)
	if _, unfit := errors.AsType[*childproc.StartError](err); unfit {
		return &journal.Exit{Status: &status, OwnAccord: true, Drained: true, At: time.Now().UTC()}, status, err
	} else if err != nil {
		return nil, status, err
	}
	exit = awaitExit(k, string(t.Output))
	cutShort := k.LingerFor == keeper.ByKind && len(exit.Stopped) > 0
	if startCheck != nil && *exit.Status == 0 && !cutShort {
		verify(k, startCheck, string(t.Output), exit)
	}
	exit.Drained = k.Tree.IsProvenEmpty()
	log.catchUp(exit.Drained)
	switch {
	case !k.EndedUnasked():
		exit.Cause = string(causeOfStop(k.Stopped))
	case cutShort:
		exit.Cause = string(verdict.CauseLeftovers)
	case exit.Unverified != "":
		exit.Cause = string(verdict.CauseUnpublished)
	default:
		exit.OwnAccord = true
	}
	exit.At = time.Now().UTC()
	if errors.Is(k.Stopped, errOutput) {
		return exit, 1, k.Stopped
	}
	return exit, *exit.Status, k.Stopped
}

// awaitExit attends until the command has exited and its leftovers have had their time. It
// returns what became of both. output is empty unless there is one to publish.
func awaitExit(k *keeper.Keeper, output string) *journal.Exit {
	k.Attend(k.Tree.Exited())
	leftWriter := output != "" && slices.ContainsFunc(k.Tree.Leftovers(), func(p childproc.Process) bool { return p.IsWriting(output) })
	exit := &journal.Exit{Stopped: forRecord(k.Linger()), Status: new(k.Tree.Exit().Status)}
	if k.Stopped == nil && k.Overdue() { // no exit status shows that its leftovers were killed
		k.Stopped = keeper.ErrOverdue
	}
	if output != "" {
		exit.LeftoverFailure = k.Tree.LeftoverFailure()
		exit.OutputCut = leftWriter && (len(exit.Stopped) > 0 || exit.LeftoverFailure != 0 || k.Tree.LeftoverDismissed())
	}
	return exit
}

// forRecord lists as many processes as a record has room for.
func forRecord(alive []childproc.Process) (listed []journal.Leftover) {
	const most = 32
	for _, p := range alive[:min(len(alive), most)] {
		listed = append(listed, journal.Leftover{Pid: p.Pid, Command: p.Command})
	}
	if len(alive) > most {
		listed = append(listed, journal.Leftover{Command: fmt.Sprintf("%d more processes", len(alive)-most)})
	}
	return listed
}

// recordExit reports whether the record is ours. A reconciler takes its name before it
// stops a tree.
func recordExit(k *keeper.Keeper, a journal.Attempt, exit journal.Exit) bool {
	err := a.PublishBesideTree(exit)
	if journal.IsFull(err) {
		if k.Tree != nil {
			k.StopTree(nil)
		}
		err = a.Publish(exit)
	}
	if errors.Is(err, journal.ErrTaken) || exit.Cause == string(verdict.CauseKilled) {
		k.Warn("another process stopped this attempt; it counts as interrupted")
	} else if err != nil {
		k.Warn(fmt.Sprintf("cannot record the command's exit: %v; the attempt may count as interrupted", err))
	}
	return err == nil
}

// causeOfStop is the keeper's view of a command that did not end by itself. stopped is
// why the keeper stopped it, if it did.
func causeOfStop(stopped error) verdict.Cause {
	switch {
	case errors.Is(stopped, keeper.ErrLost): // for which its own controller may have given it notice
		return verdict.CauseExpired
	case childproc.UnderNotice():
		return verdict.CauseKilled
	case errors.Is(stopped, keeper.ErrTimedOut):
		return verdict.CauseTimeout
	case errors.Is(stopped, errOutput):
		return verdict.CauseIO
	case errors.Is(stopped, context.Canceled):
		return verdict.CauseCancelled
	}
	return verdict.CauseSignal
}
