package service

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/local"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/storedir"
)

// Choose is [storedir.Open] for a caller that takes leases. A path that cannot be a store is
// refused with [ErrInvalidInput].
func Choose(opts storedir.Options) (storedir.Choice, error) {
	opts.HasLeases = hasLeases
	choice, err := storedir.Open(opts)
	if errors.Is(err, storedir.ErrBadPath) {
		err = fmt.Errorf("%w: %w", ErrInvalidInput, err)
	}
	return choice, err
}

// hasLeases says yes if the store cannot be read, since it may then have a lease.
func hasLeases(dir string) bool {
	s := local.Open(dir)
	defer func() { _ = s.Close() }()
	leases, waiters, err := s.Status(context.Background())
	return err != nil || len(leases) > 0 || len(waiters) > 0
}

// A Project is the store that was chosen for a directory, with those that served it before.
// Tokens from a former store stay good until their leases end.
type Project struct {
	Choice storedir.Choice
	// Stores has the store that grants new claims, and then the former ones.
	Stores []*Store
}

// Current returns the store that grants new claims.
func (p Project) Current() *Store { return p.Stores[0] }

// Granter returns the store that granted a token. A token that no store knows goes to the
// current one, which will say why it is refused.
func (p Project) Granter(ctx context.Context, token Token) *Store {
	if len(p.Stores) > 1 {
		for _, store := range p.Stores {
			if _, err := store.Find(ctx, token); err == nil {
				return store
			}
		}
	}
	return p.Current()
}

// CheckUse refuses the use of a token from granter on a file that another store guards.
func (p Project) CheckUse(granter *Store, resources ...Resource) error {
	return p.Choice.CheckUse(dirsOf(p.Choice)[slices.Index(p.Stores, granter)], FilesAmong(resources)...)
}

// FilesAmong returns the paths of those resources that are files.
func FilesAmong(resources []Resource) (paths []string) {
	for _, r := range resources {
		if r.Kind == resource.KindFile {
			paths = append(paths, r.Target)
		}
	}
	return paths
}

func dirsOf(c storedir.Choice) []string { return append([]string{c.Dir}, c.Former...) }

// A Pool keeps one open store for each directory. It is not safe for concurrent use.
type Pool map[string]*Store

// Project returns the stores of a choice, and opens those that are not open yet.
func (pool Pool) Project(choice storedir.Choice) Project {
	p := Project{Choice: choice}
	for _, dir := range dirsOf(choice) {
		if pool[dir] == nil {
			pool[dir] = Local(dir)
		}
		p.Stores = append(p.Stores, pool[dir])
	}
	return p
}

// Close closes every store but those to keep. That ends their tied leases, even if it fails.
func (pool Pool) Close(keep ...*Store) error {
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
