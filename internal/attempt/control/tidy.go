package control

import (
	"context"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/report"
)

func (Spec) tidy(context.Context, ledger.Ledger, journal.Run, report.Report) {}
