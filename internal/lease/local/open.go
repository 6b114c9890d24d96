package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/leaselog"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/storedir"
)

// Open returns the store in dir, which is absolute. It touches no file.
func Open(dir string) *service.Store {
	return service.New(New(dir, leaselog.System(filepath.Join(dir, "log"))))
}

// Choose finds the store for a caller that takes leases, as [storedir.Open] does. A path that
// cannot be a store is refused with [service.ErrInvalidInput].
func Choose(opts storedir.Options) (storedir.Choice, error) {
	opts.HasLeases = hasLeases
	choice, err := storedir.Open(opts)
	if errors.Is(err, storedir.ErrBadPath) {
		err = service.Invalid(err)
	}
	return choice, err
}

// hasLeases reports whether a store has a lease or a waiter. It says yes if the store cannot be
// read.
func hasLeases(dir string) bool {
	s := Open(dir)
	defer func() { _ = s.Close() }()
	leases, waiters, err := s.Status(context.Background())
	return err != nil || len(leases) > 0 || len(waiters) > 0
}

// A Pool keeps one open store for each directory. It is not safe for concurrent use.
type Pool map[string]*service.Store

// Project returns the stores of a choice, and opens those that are not open yet.
func (pool Pool) Project(choice storedir.Choice) service.Project {
	p := service.Project{Choice: choice}
	for _, dir := range choice.Dirs() {
		if pool[dir] == nil {
			pool[dir] = Open(dir)
		}
		p.Stores = append(p.Stores, pool[dir])
	}
	return p
}

// Close closes every store but those to keep. That ends their tied leases, even if it fails.
func (pool Pool) Close(keep ...*service.Store) error {
	var failures []error
	for dir, store := range pool {
		if slices.Contains(keep, store) {
			continue
		}
		delete(pool, dir)
		if err := store.Close(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failures = append(failures, fmt.Errorf("close the store: %w", err))
		}
	}
	return errors.Join(failures...)
}
