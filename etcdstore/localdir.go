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
	"time"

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
	if err != nil {
		return "", err
	}
	var unbound []string
	for _, dir := range dirs {
		// If a binding is damaged, the attempts decide, and the next start reports it.
		if bound, _ := journal.In(dir).Binding(); bound == nil {
			unbound = append(unbound, dir)
		} else if bound.Store == id {
			return dir, nil
		}
	}
	if len(unbound) == 0 {
		return own, nil
	}

	// A name proves nothing, since clusters can share an id. An attempt's random nonce does.
	store := heads.Open(c)
	entries, err := store.List(ctx, "")
	if err != nil {
		return "", err
	}
	for _, dir := range unbound {
		if !slices.ContainsFunc(entries, func(e head.Entry) bool { return hasAttempt(dir, e) }) {
			continue
		}
		// Two stores may have shared it, and the first keeps it. If it cannot be bound now, as on
		// a full disk, it must still serve for recovery, and the next start binds it.
		_ = journal.In(dir).Bind(journal.Binding{Store: id, Since: time.Now().UTC()}, store.Endpoints())
		if bound, _ := journal.In(dir).Binding(); bound == nil || bound.Store == id {
			return dir, nil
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
