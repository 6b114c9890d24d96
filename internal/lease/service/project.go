package service

import (
	"context"
	"slices"

	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/storedir"
)

// A Project is the store that was chosen for a directory, together with the stores that the
// directory used before, as before `git init`. A token from a former store stays good until its
// lease ends.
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
	return p.Choice.CheckUse(p.Choice.Dirs()[slices.Index(p.Stores, granter)], FilesAmong(resources)...)
}

// FilesAmong returns the paths of those resources that are files.
func FilesAmong(resources []Resource) (paths []string) {
	for _, r := range resources {
		if r.Kind == rules.KindFile {
			paths = append(paths, r.Target)
		}
	}
	return paths
}
