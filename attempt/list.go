package attempt

import (
	"context"
	"fmt"

	"github.com/fencepost/fencepost/internal/attempt/ledger"
)

// List reports the stored attempts of the runs that are named, or of all, sorted by run
// id and then by epoch. It touches no fence: for an open attempt it looks for processes,
// and sets Alive. One whose records are damaged is listed as unresolved, which is no error.
func (s *Store) List(ctx context.Context, runIDs ...string) ([]Report, error) {
	l, err := s.use(ctx)
	if err != nil {
		return nil, err
	}
	stored, err := l.List(ctx, runIDs...)
	if err != nil {
		return nil, err
	}
	reports := make([]Report, len(stored))
	for i, r := range stored {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		reports[i] = export(ledger.Observe(ctx, l, r))
	}
	return reports, nil
}

// Running reports, sorted by run id, the last attempt of each run if that is open and a
// process of it is seen. Like [Store.List] it touches no fence and proves nothing, but it
// does not read a run's earlier attempts. On etcd it also reports the open attempts whose
// processes cannot be seen from here, such as another host's.
func (s *Store) Running(ctx context.Context) ([]Report, error) {
	l, err := s.use(ctx)
	if err != nil {
		return nil, err
	}
	running, err := l.Running(ctx)
	if err != nil {
		return nil, err
	}
	return exportAll(running), nil
}

// LastSuccess reports the latest attempt of a run that finished with 0, even if [Store.GC] has
// removed it. The report then has no command, fence, workspace or log. Its Epoch is 0 if no
// success is on record.
func (s *Store) LastSuccess(ctx context.Context, runID string) (Report, error) {
	l, run, err := s.useRun(ctx, runID)
	if err != nil {
		return Report{RunID: runID}, err
	}
	last, err := ledger.LastSuccess(ctx, l, run)
	if err != nil {
		err = fmt.Errorf("read run %s: %w", runID, err)
	}
	return export(last), err
}
