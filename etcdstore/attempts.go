package etcdstore

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/etcdstore/internal/heads"
	"github.com/fencepost/fencepost/internal/attempt/head"
	"github.com/fencepost/fencepost/internal/attempt/ledger"
	"github.com/fencepost/fencepost/internal/attempt/multihost"
)

func init() { multihost.ServeKeeper(dialHeads) }

// Attempts returns the attempts under a prefix such as "prod". On any host, an attempt starts
// only after the one before it has a verdict in etcd. Closing the store leaves the client open.
//
// Fences, journals, workspaces and logs stay in localDir, which must be on a local disk,
// outlast a restart, and serve no other store; one that does is refused. If it is empty,
// Attempts asks etcd for the store's random id, and uses a directory for that under
// $XDG_STATE_HOME or ~/.local/state. Only then is ctx used. The store differs from a local
// one in these ways:
//
//   - Only the host that started an attempt can prove it to be over, stop it, or read its
//     log. To the others it is held until then, unless it had [attempt.Options.Expire].
//     [attempt.Store.Abandon] is for a host that is gone.
//   - Epochs only grow, but a number may be left out. A run of which this host knows a later
//     attempt than etcd does, as after a restore, is unresolved until it is abandoned here.
//   - A call fails if etcd cannot be reached. A command that has started runs on, but Run
//     succeeds only once its verdict is in etcd.
//   - [attempt.Options.Publish] is refused with [errors.ErrUnsupported].
//
// An attempt's keeper is another process, and cannot use client. It connects as [Dial] does:
// to the client's endpoints, with TLS if they begin with https://, and with the certificates
// and the login that the ETCDCTL variables of this program's environment give. If the client's
// KV has a namespace, the keeper uses that too. It connects in only two cases:
//
//   - This program has died, and the keeper sends the verdict in its place. If it cannot
//     connect, the run stays held until the next Run or Recover on this host.
//   - The attempt has Expire, and the keeper renews it. If it cannot connect, the command is
//     not started.
func Attempts(ctx context.Context, client *clientv3.Client, prefix, localDir string) (*attempt.Store, error) {
	c, err := open(client, prefix)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", attempt.ErrInvalidInput, err)
	}
	var dirs func() ([]string, error)
	if localDir == "" {
		if localDir, err = localDirFor(ctx, c); err != nil {
			return nil, err
		}
		dirs = func() ([]string, error) { return dirsWithHashOf(localDir) }
	}
	local, err := ledger.Open(localDir)
	if err != nil {
		return nil, err
	}
	return (*attempt.Store)(ledger.NewHandle(multihost.New(heads.Open(c), local.Journal(), dirs))), nil
}

// dialHeads runs in a keeper, whose exit closes the client.
func dialHeads(address string) (head.Store, error) {
	return heads.Dial(address, func(url string) (*clientv3.Client, string, error) { return Dial(context.Background(), url) })
}
