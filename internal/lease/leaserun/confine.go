package leaserun

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/fencepost/fencepost/internal/childproc"
	"github.com/fencepost/fencepost/internal/keeper"
	"github.com/fencepost/fencepost/internal/lease/resource"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/internal/sys/realpath"
)

// allowClaimed lets a command in a sandbox write to the store, and to the paths that it
// alone has been granted.
//
// The kernel can allow only what exists. To create a missing path would mislead a command
// that looks for it, and to allow its directory would allow more than was claimed.
func (c *claimant) allowClaimed(k *keeper.Keeper, granted rules.Scope) error {
	if !k.Sandbox {
		return nil
	}
	if c.Remote == nil {
		k.Writable = append(k.Writable, keeper.Text(c.Store))
	}
	if granted.Shared {
		return nil
	}
	var missing []resource.Key
	for _, key := range granted.Keys {
		if key.Kind != resource.KindFile {
			continue
		}
		// The kernel would follow a link. What that led to at the grant has a key of its own,
		// and an earlier holder's command may have pointed it elsewhere since.
		if target, err := realpath.Of(key.Label); err != nil {
			return fmt.Errorf("cannot allow writes to %q: %w", key.Label, err)
		} else if target != key.Label {
			continue
		}
		if _, err := os.Stat(key.Label); errors.Is(err, fs.ErrNotExist) {
			missing = append(missing, key)
		} else {
			k.Writable = append(k.Writable, keeper.Text(key.Label))
		}
	}
	for _, key := range missing {
		covers := func(path keeper.Text) bool { return resource.Covers(resource.File(string(path), false), key) }
		if !slices.ContainsFunc(k.Writable, covers) {
			return fmt.Errorf("%q does not exist, so a sandbox cannot allow writes to it; create it first, or claim its directory", key.Label)
		}
	}
	return nil
}

// errNamespaceEnded is for an isolated command whose keeper has died. The wrapper cannot
// tell whether the keeper's own deadline killed it.
var errNamespaceEnded = keeper.Failure(keeper.ErrLost,
	"the command was killed, because its lease was not renewed in time, as after Ctrl-Z, or its keeper was killed; check what it wrote")

// endBefore returns a function that takes the end of a lease, on the boot clock. It has the
// kernel kill an isolated tree a little earlier, since that takes a few milliseconds.
func endBefore(k *keeper.Keeper, ttl time.Duration) func(leaseEnd time.Duration) {
	margin := min(ttl/10, 100*time.Millisecond)
	return func(leaseEnd time.Duration) { k.EndBy(leaseEnd - margin) }
}

// endNamespace stops what an isolated command left running, while the lease still stands.
// That would otherwise die with the keeper, with no grace and after the release.
func endNamespace(k *keeper.Keeper) {
	if !k.Marks.Isolated || k.Stopped != nil || k.Tree.IsEmpty() {
		return
	}
	if left := k.Tree.Leftovers(); len(left) > 0 {
		k.Warn("stopped what the command left running, which cannot outlive its namespace: " + childproc.Describe(left))
	}
	k.StopTree(nil)
}

// removeTempDir deletes what a killed keeper left of a sandbox, once its tree is gone.
func removeTempDir(marks childproc.Marks, listener keeper.Listener) {
	if err := marks.RemoveTempDir(); err != nil {
		listener.Warn(err.Error())
	}
}
