package attempt

import (
	"context"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Store is a handle on the attempts in one directory, or in etcd. It is safe for concurrent
// use, and any number of processes may open the same store.
type Store ledger.Handle

// Find returns the store that the fencepost command would use in workdir, or in the
// current directory if that is empty. It creates nothing. If the directory has had
// another store, and an attempt is still open there, the error matches [ErrHeld].
func Find(workdir string) (string, error) {
	return ledger.Usable(storedir.Open(storedir.Options{Workdir: workdir, KeepLinks: true}))
}

// Open returns the store at dir, in which a leading "~/" is the home directory. It creates
// nothing: the first [Store.Run] does, and until then the store reads as empty. A store on a
// network file system is refused with [errors.ErrUnsupported].
func Open(dir string) (*Store, error) {
	l, err := ledger.Open(dir)
	if err != nil {
		return nil, err
	}
	return (*Store)(ledger.NewHandle(l)), nil
}

// Close makes later calls fail with [fs.ErrClosed]. Those in progress go on, and no
// attempt is stopped.
func (s *Store) Close() error {
	(*ledger.Handle)(s).Close()
	return nil
}

// use begins a call. It fails if the store is closed or ctx has ended.
func (s *Store) use(ctx context.Context) (ledger.Ledger, error) { return (*ledger.Handle)(s).Use(ctx) }

// useRun begins a call that is about one run.
func (s *Store) useRun(ctx context.Context, runID string) (ledger.Ledger, journal.Run, error) {
	l, err := s.use(ctx)
	if err != nil {
		return nil, journal.Run{}, err
	}
	run, err := ledger.RunIn(l.Journal(), runID)
	return l, run, err
}
