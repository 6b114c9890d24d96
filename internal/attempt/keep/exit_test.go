package keep

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/keeper"
)

func TestOnlyACommandThatEndedByItselfIsRecordedSo(t *testing.T) {
	type outcome = keeper.Outcome
	left, listed := []proctree.Process{{Pid: 7, Command: "daemon"}}, []journal.Leftover{{Pid: 7, Command: "daemon"}}
	publishes := Task{Output: "out"}
	for name, c := range map[string]struct {
		task Task
		seen outcome
		want journal.Exit
	}{
		"a success":           {Task{}, outcome{ProvenEmpty: true}, journal.Exit{OwnAccord: true, Drained: true}},
		"no proof of its end": {Task{}, outcome{Empty: true, LeftoverFailure: 9}, journal.Exit{OwnAccord: true}},
		"not found":           {publishes, outcome{Unfit: true, Status: 127, Err: errors.New("not found")}, journal.Exit{OwnAccord: true}},
		"relayed streams":     {Task{Relayed: true, Output: "out"}, outcome{}, journal.Exit{ToConfirm: true}},
		"an output":           {publishes, outcome{LeftoverFailure: 9, OutputCut: true}, journal.Exit{ToPublish: true, LeftoverFailure: 9, OutputCut: true}},
		"a check that passes": {publishes, outcome{Checked: true}, journal.Exit{ToPublish: true, Verified: true}},
		"a check that fails":  {publishes, outcome{Checked: true, CheckErr: errors.New("why")}, journal.Exit{Unverified: "why", Cause: "unpublished"}},
		"a linger ran out":    {Task{}, outcome{Leftovers: left}, journal.Exit{OwnAccord: true, Stopped: listed}},
		"unfinished work":     {Task{}, outcome{Leftovers: left, Unfinished: true}, journal.Exit{Cause: "leftovers", Stopped: listed}},
		"a signal":            {Task{}, outcome{Interrupted: true, Unfinished: true}, journal.Exit{Cause: "signal"}},
		"a cancellation":      {Task{}, outcome{Interrupted: true, Err: context.Canceled}, journal.Exit{Cause: "cancelled"}},
		"a timeout":           {Task{}, outcome{Interrupted: true, Err: keeper.ErrTimedOut}, journal.Exit{Cause: "timeout"}},
		"lost output":         {Task{}, outcome{Interrupted: true, Err: fmt.Errorf("full; %w", keeper.ErrOutputLost)}, journal.Exit{Cause: "io", OutputFailure: "full"}},
		"a kill":              {Task{}, outcome{Interrupted: true, StoppedFromOutside: true, Err: keeper.ErrTimedOut}, journal.Exit{Cause: "killed"}},
		"an expiry":           {Task{}, outcome{Interrupted: true, StoppedFromOutside: true, Err: keeper.ErrOverdue}, journal.Exit{Cause: "expired"}},
	} {
		c.want.Status, c.want.At = &c.seen.Status, time.Unix(1, 0).UTC()
		assert.Equal(t, c.want, c.task.exitRecord(c.seen, time.Unix(1, 0)), name)
	}
}
