package storedir

import (
	"fmt"
	"slices"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// CheckFiles refuses a file that is not the store's to guard, if the store was only searched
// for. A command that starts beside such a file finds another store, and would be granted
// the file too. The paths are absolute.
func (c Choice) CheckFiles(paths ...string) error { return c.checkFiles(paths, false) }

// CheckUse is CheckFiles for the use of a token that granter, the chosen store or a former one,
// has granted. A claim on a directory can lie above another project, and does not hold its files.
// A file's former store still guards it, since its present one grants nothing meanwhile.
func (c Choice) CheckUse(granter string, paths ...string) error {
	c.Dir = granter
	return c.checkFiles(paths, true)
}

func (c Choice) checkFiles(paths []string, orFormer bool) error {
	if c.start == "" {
		return nil
	}
	isOurs := func(store string) bool { return store == c.Dir || sameDir(store, c.Dir) }
	searched := map[string]Choice{}
	for _, path := range paths {
		place, err := realpath.Resolve(path)
		if err != nil {
			continue // The claim says what is wrong with this path.
		}
		dir := place.Dir()
		own, known := searched[dir]
		if !known {
			if own, err = search(dir); err != nil {
				return fmt.Errorf("find the store of %q: %w", path, err)
			}
			searched[dir] = own
		}
		switch {
		case isOurs(own.Dir), orFormer && slices.ContainsFunc(own.Former, isOurs):
		case own.Rule != ByDefault:
			return fmt.Errorf("%q is outside the project of the store %s, and belongs to the store %s; claim it from its own project, or name one store for all who claim it, with --store or %s",
				path, c.Dir, own.Dir, Variable)
		case !within(c.top, dir):
			return fmt.Errorf("%q is outside %s, the project of the store %s, so a claim on it from elsewhere would not see this one; name one store for all who claim it, with --store or %s",
				path, c.top, c.Dir, Variable)
		}
	}
	return nil
}
