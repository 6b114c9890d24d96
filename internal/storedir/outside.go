package storedir

import (
	"fmt"

	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// CheckFiles refuses a file that is not the store's to guard, if the store was only searched
// for. A command that starts beside such a file finds another store, and would be granted
// the file too. The paths are absolute.
func (c Choice) CheckFiles(paths ...string) error {
	if c.start == "" {
		return nil
	}
	searched := map[string]Choice{c.start: c}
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
		case own.Dir == c.Dir || sameDir(own.Dir, c.Dir):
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
