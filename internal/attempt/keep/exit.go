package keep

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/verdict"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
)

// exitRecord turns what a keeper has observed into the journal's record. It touches nothing.
func (t Task) exitRecord(o keeper.Outcome, at time.Time) journal.Exit {
	exit := journal.Exit{
		Status: &o.Status, Drained: o.ProvenEmpty, Stopped: forRecord(o.Leftovers), At: at.UTC(),
		OutputCut: o.OutputCut, Verified: o.Checked && o.CheckErr == nil, Usage: usageOf(o),
	}
	if t.Output != "" {
		exit.LeftoverFailure = o.LeftoverFailure
	}
	if errors.Is(o.Err, keeper.ErrOutputLost) {
		exit.OutputFailure = fmt.Sprintf("%.1000s", strings.TrimSuffix(o.Err.Error(), "; "+keeper.ErrOutputLost.Error()))
	}
	if errors.Is(o.CheckErr, keeper.ErrNoOutput) {
		exit.Unverified = "the command did not create $FENCEPOST_OUTPUT"
	} else if o.CheckErr != nil {
		exit.Unverified = o.CheckErr.Error()
	}
	switch {
	case o.Interrupted:
		exit.Cause = string(causeOfStop(o))
	case o.Unfinished:
		exit.Cause = string(verdict.CauseLeftovers)
	case o.CheckErr != nil:
		exit.Cause = string(verdict.CauseUnpublished)
	default:
		return t.EndedByItself(exit)
	}
	return exit
}

// usageOf returns nil if no command was started.
func usageOf(o keeper.Outcome) *journal.Usage {
	if !o.Started {
		return nil
	}
	return &journal.Usage{CPUMs: o.Usage.CPU.Milliseconds(), PeakBytes: o.Usage.PeakBytes}
}

// EndedByItself completes the record for a command that nothing had told to exit. It sets ToConfirm or
// ToPublish if that step is still due, and otherwise OwnAccord, which makes the attempt count as finished.
func (t Task) EndedByItself(exit journal.Exit) journal.Exit {
	exit.ToConfirm = t.Relayed
	exit.ToPublish = !exit.ToConfirm && t.Output != "" && *exit.Status == 0
	exit.OwnAccord = !exit.ToConfirm && !exit.ToPublish
	return exit
}

// causeOfStop says why a command did not end by itself.
func causeOfStop(o keeper.Outcome) verdict.Cause {
	switch {
	case errors.Is(o.Err, keeper.ErrLost): // first, since on expiry the controller may stop the tree too
		return verdict.CauseExpired
	case o.StoppedFromOutside:
		return verdict.CauseKilled
	case errors.Is(o.Err, keeper.ErrTimedOut):
		return verdict.CauseTimeout
	case errors.Is(o.Err, keeper.ErrOutputLost):
		return verdict.CauseIO
	case errors.Is(o.Err, context.Canceled):
		return verdict.CauseCancelled
	}
	return verdict.CauseSignal
}

// forRecord lists as many processes as a record has room for.
func forRecord(alive []proctree.Process) (listed []journal.Leftover) {
	const most = 32
	for _, p := range alive[:min(len(alive), most)] {
		listed = append(listed, journal.Leftover{Pid: p.Pid, Command: p.Command})
	}
	if len(alive) > most {
		listed = append(listed, journal.Leftover{Command: fmt.Sprintf("%d more processes", len(alive)-most)})
	}
	return listed
}
