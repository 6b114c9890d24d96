package etcdstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/service"
	"github.com/fencepost/fencepost/internal/lease/trees"
	"github.com/fencepost/fencepost/lease"
	"github.com/fencepost/fencepost/testhelpers"
)

// A keeper starts its command on the answer to the transaction that shares its tree's record.
func TestTheCheckThatSharesATreeRefusesALeaseThatHasEnded(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", testhelpers.TempDir(t))
	for _, program := range testhelpers.EtcdPrograms(t) {
		w := etcdWorld(t, dial(t, testhelpers.StartEtcd(t, program, "http")))
		keeper, other := (*service.Store)(w.open()), (*service.Store)(w.open())
		for name, end := range map[string]func(service.Token) error{
			"broken":  func(token service.Token) error { return other.Break(ctx, token, "ann", "stuck") },
			"evicted": func(token service.Token) error { return other.Remote().Evict(ctx, token) },
		} {
			token := service.Token(w.granted((*lease.Store)(keeper), tied(on(name), time.Hour)).Token)
			own, err := keeper.Find(ctx, token)
			require.NoError(t, err)
			dirs, err := keeper.TreeDirs(ctx)
			require.NoError(t, err)
			require.NoError(t, trees.File{Store: dirs[0], Token: token}.Write(own.Scope, proctree.NewMarks()))
			require.NoError(t, end(token))
			_, err = keeper.Find(ctx, token)
			require.ErrorIs(t, err, lease.ErrStale, name)
		}
		break // One version is enough, since this test cannot run beside others.
	}
}
