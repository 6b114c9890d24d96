// Command fencepost-etcd is fencepost with etcd's client linked in. fencepost starts it for
// a store whose name begins with etcd:// or etcds://.
package main

import (
	"context"
	"os"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fencepost/fencepost/attempt"
	"github.com/fencepost/fencepost/etcdstore"
	"github.com/fencepost/fencepost/internal/cli"
	"github.com/fencepost/fencepost/internal/lease/leaserun"
	"github.com/fencepost/fencepost/internal/lease/service"
)

func init() { leaserun.ServeRemote(openLeases) }

func main() {
	etcd := cli.Etcd{Leases: openLeases, Attempts: openAttempts}
	if len(os.Args) > 1 && strings.HasPrefix(os.Args[1], cli.CallerFlag) {
		etcd.Caller = os.Args[1][len(cli.CallerFlag):]
		os.Args = slices.Delete(os.Args, 1, 2)
	}
	os.Exit(cli.Main(os.Args, etcd))
}

func openLeases(url string) (*service.Store, error) {
	client, prefix, err := connect(url)
	if err != nil {
		return nil, err
	}
	store, err := etcdstore.Leases(client, prefix)
	return (*service.Store)(store), err
}

func openAttempts(url string) (*attempt.Store, error) {
	client, prefix, err := connect(url)
	if err != nil {
		return nil, err
	}
	return etcdstore.Attempts(context.Background(), client, prefix, "")
}

// connection lasts as long as the process, which uses one store.
var connection struct {
	client *clientv3.Client
	prefix string
}

func connect(url string) (_ *clientv3.Client, prefix string, err error) {
	if connection.client == nil {
		connection.client, connection.prefix, err = etcdstore.Dial(context.Background(), url)
	}
	return connection.client, connection.prefix, err
}
