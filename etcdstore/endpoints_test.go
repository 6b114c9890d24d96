package etcdstore

import (
	"net"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fencepost/fencepost/lease"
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
		var refusal atomic.Pointer[error]
		var asked atomic.Int64
		broken := grpc.NewServer(grpc.UnknownServiceHandler(func(any, grpc.ServerStream) error {
			asked.Add(1)
			return *refusal.Load()
		}))
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		go func() { _ = broken.Serve(listener) }()
		defer broken.Stop()

		server.Address = listener.Addr().String() + "," + server.Address
		client := dial(t, server)
		w := world{t, func() (*lease.Store, error) { return Leases(client, "prod") }}
		store := w.open()
		for _, answer := range refusals {
			refusal.Store(&answer)
			asked.Store(0)
			testhelpers.Until(t, "the broken endpoint is asked", func() bool {
				granted, err := store.TryAcquire(ctx, on("db"))
				require.NoError(t, err, answer)
				_, err = store.Renew(ctx, granted.Token, 0)
				require.NoError(t, err, answer)
				require.NoError(t, store.Release(ctx, granted.Token), answer)
				return asked.Load() > 0
			})
		}
	})
}
