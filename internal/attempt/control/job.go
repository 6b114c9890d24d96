package control

import (
	"context"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
)

// DefaultGrace is the time between TERM and KILL where none is given.
const DefaultGrace = 5 * time.Second

// A Job is a handle on one attempt. Its methods are those of attempt.Job.
type Job interface {
	Wait(ctx context.Context) (report.Report, error)
}

func (c *controller) Wait(ctx context.Context) (report.Report, error) {
	select {
	case <-c.done:
		return c.final, c.err
	case <-ctx.Done():
		return c.first, ctx.Err()
	}
}

// An attached job is one that this call has not started.
type attached struct {
	ledger ledger.Ledger
	run    journal.Run
	first  report.Report
}

func (j attached) Wait(context.Context) (report.Report, error) { return j.first, nil }
