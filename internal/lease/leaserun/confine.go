package leaserun

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// claimedPaths returns what a command in a sandbox may write to because of its lease: the store,
// and the paths that it alone has been granted.
//
// The kernel can allow only what exists. To create a missing path would mislead a command
// that looks for it, and to allow its directory would allow more than was claimed.
func (c *claimant) claimedPaths(k *keeper.Keeper, granted rules.Scope) (paths []string, err error) {
	given, sandbox := k.Writable()
	if !sandbox {
		return nil, nil
	}
	if c.Remote == nil {
		paths = append(paths, c.Store)
	}
	if granted.Shared {
		return paths, nil
	}
	var missing []resource.Key
	for _, key := range granted.Keys {
		if key.Kind != resource.KindFile {
			continue
		}
		// The kernel would follow a link. What that led to at the grant has a key of its own,
		// and an earlier holder's command may have pointed it elsewhere since.
		if target, err := realpath.Of(key.Label); err != nil {
			return nil, fmt.Errorf("cannot allow writes to %q: %w", key.Label, err)
		} else if target != key.Label {
			continue
		}
		if _, err := os.Stat(key.Label); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, key)
		} else {
			paths = append(paths, key.Label)
		}
	}
	for _, key := range missing {
		covers := func(path string) bool { return resource.Covers(resource.File(path, false), key) }
		if !slices.ContainsFunc(slices.Concat(given, paths), covers) {
			return nil, fmt.Errorf("%q does not exist, so a sandbox cannot allow writes to it; create it first, or claim its directory", key.Label)
		}
	}
	return paths, nil
}
