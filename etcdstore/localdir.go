package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/etcdstore/internal/cluster"
	"github.com/fencepost/fencepost/etcdstore/internal/heads"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/journal"
)

// localDirFor returns the directory for this host's attempts. That is etcd-ID-HASH, unless the
// store already has one under another name. Earlier versions put the cluster's id in the name,
// and a directory cannot be renamed, since its fences are known by their paths.
func localDirFor(ctx context.Context, c cluster.Cluster) (string, error) {
	own, err := c.LocalDir(ctx, "etcd")
	if errors.Is(err, cluster.ErrNoHome) {
		return "", fmt.Errorf("%w: %w", attempt.ErrInvalidInput, err)
	} else if err != nil {
		return "", err
	}
	id, err := c.ID(ctx)
	if err != nil {
		return "", err
	}
	dirs, err := dirsWithHashOf(own)
	if err != nil || len(dirs) == 0 {
		return own, err
	}
	taken := map[string]bool{}
	for _, dir := range dirs {
		// If a binding is damaged, the attempts decide, and the next start reports it.
		bound, _ := journal.In(dir).Binding()
		if bound != nil && bound.Store == id {
			return dir, nil
		}
		taken[dir] = bound != nil
	}

	// A name proves nothing, since clusters can share an id. An attempt's random nonce does.
	entries, err := heads.Open(c).List(ctx, "")
	if err != nil {
		return "", err
	}
	slices.SortFunc(entries, func(a, b head.Entry) int { return b.About.StartedAt.Compare(a.About.StartedAt) })
	for _, open := range []bool{true, false} {
		for _, e := range entries {
			for _, dir := range dirs {
				// Two stores may have shared a directory. The one that has lost it to the other
				// comes back only to settle what it has open there.
				if e.Open() == open && (open || !taken[dir]) && hasAttempt(dir, e) {
					return dir, nil
				}
			}
		}
	}
	return own, nil
}

// dirsWithHashOf returns the directories beside own that are for the same prefix and machine.
func dirsWithHashOf(own string) (dirs []string, err error) {
	parent, hash := filepath.Dir(own), own[strings.LastIndex(own, "-"):]
	entries, err := os.ReadDir(parent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "etcd-") && strings.HasSuffix(entry.Name(), hash) {
			dirs = append(dirs, filepath.Join(parent, entry.Name()))
		}
	}
	return dirs, err
}

func hasAttempt(dir string, e head.Entry) bool {
	records, _ := journal.In(dir).Run(e.RunID).Attempt(e.Epoch).Read()
	setup := records.Setup()
	return setup != nil && setup.Fence.Nonce() == e.Nonce
}
