package etcdstore

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestAnEndpointThatCannotServePassesTheCallOn(t *testing.T) {
	refusals := []error{
		rpctypes.ErrGRPCNotSupportedForLearner, rpctypes.ErrGRPCNotCapable, rpctypes.ErrGRPCNotLeader, rpctypes.ErrGRPCAuthOldRevision,
		rpctypes.ErrGRPCNoLeader, rpctypes.ErrGRPCStopped, rpctypes.ErrGRPCCorrupt, rpctypes.ErrGRPCRequestTooManyRequests,
	}
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		refusals = append(refusals, status.Error(code, "this is not etcd"))
	}
	eachEtcd(t, func(t *testing.T, server testhelpers.Etcd) {
		var all sync.WaitGroup // Each spends most of its time in the pauses between tries.
		for _, refusal := range refusals {
			all.Go(func() { t.Run(refusal.Error(), func(t *testing.T) { claimPast(t, server, refusal) }) })
		}
		all.Wait()
	})
}

// claimPast uses a store whose first endpoint gives one answer to every call.
func claimPast(t *testing.T, server testhelpers.Etcd, refusal error) {
	var asked atomic.Bool
	broken := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
		asked.Store(true)
		return refusal
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = broken.Serve(listener) }()
	defer broken.Stop()

	server.Address = listener.Addr().String() + "," + server.Address
	store := etcdWorld(t, dial(t, server)).open()
	testhelpers.Until(t, "the broken endpoint is asked", func() bool {
		granted, err := store.TryAcquire(ctx, on("db"))
		require.NoError(t, err)
		_, err = store.Renew(ctx, granted.Token, 0)
		require.NoError(t, err)
		require.NoError(t, store.Release(ctx, granted.Token))
		return asked.Load()
	})
}
