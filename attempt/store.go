package attempt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/internal/attemptid"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Store is a handle on the attempts in one directory. It is safe for concurrent use,
// and any number of processes may open the same directory.
type Store struct {
	_       [0]func() // keeps == away, so that any field can be added
	dir     string
	journal journal.Journal
	// heads is nil unless several hosts share the store.
	heads  head.Store
	closed atomic.Bool
}

// Find returns the store that the fencepost command would use in workdir, or in the
// current directory if that is empty. It creates nothing. If the directory has had
// another store, and an attempt is still open there, the error matches [ErrHeld].
func Find(workdir string) (string, error) {
	return usable(storedir.Open(storedir.Options{Workdir: workdir, KeepLinks: true}))
}

// Open returns the store at dir, in which a leading "~/" is the home directory. It creates
// nothing: the first [Store.Run] does, and until then the store reads as empty. A store on a
// network file system is refused with [errors.ErrUnsupported].
func Open(dir string) (*Store, error) {
	if runtime.GOOS == "windows" {
		return nil, fmt.Errorf("attempts need POSIX locks: %w on Windows; use leases there", errors.ErrUnsupported)
	}
	dir, err := usable(storedir.Open(storedir.Options{Path: dir, Named: true}))
	if err == nil {
		err = storedir.CheckVolume(dir)
	}
	if err != nil {
		return nil, err
	}
	return &Store{dir: dir, journal: journal.In(dir)}, nil
}

// usable returns the path of a store that was chosen, unless attempts must not start there.
func usable(choice storedir.Choice, err error) (string, error) {
	if errors.Is(err, storedir.ErrBadPath) {
		return "", fmt.Errorf("%w: %w", ErrInvalidInput, err)
	} else if err != nil {
		return "", err
	}
	if err := choice.CheckIdle(); err != nil {
		return "", fmt.Errorf("%w: %w", ErrHeld, err)
	}
	return choice.Dir, nil
}

// Close makes later calls fail with [fs.ErrClosed]. Those in progress go on, and no
// attempt is stopped.
func (s *Store) Close() error {
	s.closed.Store(true)
	return nil
}

// A call is one call of a Store's method, with the defaults of its options filled in.
type call struct {
	*Store
	Options
	// waitUntil is when Options.Wait runs out.
	waitUntil time.Time
	// interrupted is set only for settling the call's own attempt. It returns why that
	// must not count as finished, whatever its keeper recorded, or "".
	interrupted func() Cause
}

func (s *Store) newCall(ctx context.Context, opts Options) (call, error) {
	if s.closed.Load() {
		return call{}, fmt.Errorf("the attempt store is closed: %w", fs.ErrClosed)
	}
	opts.Grace, opts.Linger = orDefault(opts.Grace, defaultGrace), orDefault(opts.Linger, defaultLinger)
	return call{Store: s, Options: opts, waitUntil: time.Now().Add(opts.Wait)}, ctx.Err()
}

// Warn and Waiting make a call the listener to its keeper.

func (c call) Warn(message string) {
	if c.Logger != nil {
		c.Logger.Warn(message)
	}
}

func (c call) Waiting(obstacle string) {
	if c.Logger != nil {
		c.Logger.Info("waiting", "for", obstacle)
	}
}

func (s *Store) run(id string) (journal.Run, error) {
	if err := attemptid.CheckRunID(id); err != nil {
		return journal.Run{}, fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	run := s.journal.Run(id)
	if err := run.CheckSpelling(); err != nil {
		return journal.Run{}, fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	return run, nil
}

// runs returns the runs that are named, or all if none is.
func (s *Store) runs(ids []string) (runs []journal.Run, err error) {
	if len(ids) == 0 {
		ids, err = s.journal.Runs()
		for _, id := range ids {
			runs = append(runs, s.journal.Run(id))
		}
		return runs, err
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		run, err := s.run(id)
		if err != nil {
			return nil, err
		}
		runs = append(runs, run)
	}
	return runs, nil
}

// List reports the stored attempts of the runs that are named, or of all, sorted by run
// id and then by epoch. It touches no fence: for an open attempt it looks for processes,
// and sets Alive. One whose records are damaged is listed as unresolved, which is no error.
func (s *Store) List(ctx context.Context, runIDs ...string) ([]Report, error) {
	if _, err := s.newCall(ctx, Options{}); err != nil {
		return nil, err
	} else if s.heads != nil {
		return s.listShared(ctx, runIDs)
	}
	runs, err := s.runs(runIDs)
	if err != nil {
		return nil, err
	}
	reports := []Report{}
	for _, run := range runs {
		epochs, err := run.Epochs()
		if err != nil {
			reports = append(reports, Report{RunID: run.ID}.unresolved(err))
		}
		for _, epoch := range epochs {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			if r := observe(run.Attempt(epoch)); !r.gone() {
				reports = append(reports, r)
			}
		}
	}
	return reports, nil
}

// isCopy reports whether the attempt came here in a copy of another store. Its
// fence, its processes and its workspace are then the original's, and not ours to touch.
func isCopy(a journal.Attempt, setup *journal.Setup) bool {
	return setup != nil && storedir.IsCopy(filepath.Dir(a.FencePath()), filepath.Dir(setup.Fence.Path()))
}
