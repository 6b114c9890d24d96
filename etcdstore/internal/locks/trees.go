package locks

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/internal/storedir"
)

// TreeDirs implements [backend.Backend]. It first copies into them the records of the trees
// that this host's other users have left behind.
func (s *Store) TreeDirs(ctx context.Context) ([]string, error) {
	dirs, err := s.ownDirs(ctx)
	if err == nil && postsNotices() {
		err = s.heedNotices(ctx, dirs)
	}
	return dirs, err
}

// ownDirs returns one in the user's state directory, and then one for a user who has none, or
// cannot write to it.
func (s *Store) ownDirs(ctx context.Context) ([]string, error) {
	id, err := s.cluster.ID(ctx)
	if err != nil {
		return nil, err
	}
	var dirs []string
	if home, err := s.cluster.LocalDir(ctx, "leases"); err == nil {
		if _, err := os.ReadDir(home); err == nil || os.IsNotExist(err) {
			dirs = append(dirs, home)
		}
	} else if !errors.Is(err, cluster.ErrNoHome) {
		return nil, err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%s", id, s.cluster.Root))
	if spare := filepath.Join(os.TempDir(), fmt.Sprintf("fencepost-leases-%d-%x", os.Geteuid(), sum[:8])); storedir.IsOwnOrMissing(spare) {
		dirs = append(dirs, spare)
	}
	return dirs, nil
}
