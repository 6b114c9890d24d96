package cluster

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
)

const idBytes = 16

// ErrNoHome means that the environment names no place for a host's own records.
var ErrNoHome = errors.New("a store on etcd needs a local directory; set HOME or XDG_STATE_HOME to an absolute path")

// ID returns the store's random id, and makes one if it has none. The cluster's own id would
// not do: etcd derives that from its flags, so two clusters can share it and a restore can change it.
func (c Cluster) ID(ctx context.Context) (string, error) {
	if id := c.id.Load(); id != nil {
		return *id, nil
	}
	key := c.Key("id")
	answer, err := c.Read(ctx, key)
	if err != nil {
		return "", err
	}
	var random [idBytes]byte
	_, _ = rand.Read(random[:]) // It cannot fail.
	id, stored := hex.EncodeToString(random[:]), answer.Kvs
	if len(stored) == 0 {
		missing := clientv3.Compare(clientv3.CreateRevision(key), "=", 0)
		made, _, err := c.Commit(ctx, []clientv3.Cmp{missing}, []clientv3.Op{clientv3.OpPut(key, id)}, clientv3.OpGet(key))
		if err != nil {
			return "", err
		} else if !made.Succeeded {
			stored = made.Responses[0].GetResponseRange().Kvs
		}
	}
	if len(stored) > 0 {
		id = string(stored[0].Value)
	}
	if raw, err := hex.DecodeString(id); err != nil || len(raw) != idBytes {
		return "", fmt.Errorf("the key %q in etcd is no store's id; put back its last value, which is in the names of the hosts' local directories", key)
	}
	c.id.Store(&id)
	return id, nil
}

// LocalDir returns the directory fencepost/KIND-ID-HASH, in which this user keeps one kind of
// this host's records of the store. It creates nothing on disk. The hash is of the prefix and
// the machine id, which keeps apart the hosts that share a home directory.
func (c Cluster) LocalDir(ctx context.Context, kind string) (string, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) {
		home, err := os.UserHomeDir()
		if err != nil { // as in a system service
			if account, err := user.Current(); err == nil {
				home = account.HomeDir
			}
		}
		if !filepath.IsAbs(home) {
			return "", ErrNoHome
		}
		state = filepath.Join(home, ".local", "state")
	}
	id, err := c.ID(ctx)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\n%s", c.Root, bootclock.MachineID()))
	return filepath.Join(state, "fencepost", fmt.Sprintf("%s-%s-%x", kind, id, sum[:8])), nil
}
