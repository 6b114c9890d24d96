package locks

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func TestASharedTreeIsReadOnlyIfItsMarkCannotBeABystanders(t *testing.T) {
	sample, err := os.ReadFile("../../testdata/tree-1.json")
	require.NoError(t, err)
	n, err := decodeTree(&mvccpb.KeyValue{Value: sample})
	require.NoError(t, err)
	require.EqualValues(t, 7, n.Token)
	require.Equal(t, "db", n.Granted.Keys[0].Name)
	require.Equal(t, uint64(8817302295410338211), n.Marks.ID)
	require.Empty(t, n.Marks.TempDir)

	for _, common := range []string{"0", "1024", "18446744073709551615"} {
		_, err := decodeTree(&mvccpb.KeyValue{Value: bytes.Replace(sample, []byte("8817302295410338211"), []byte(common), 1)})
		require.ErrorContains(t, err, "damaged")
	}
}
