package trees

import (
	"bytes"
	_ "embed"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
	"github.com/fencepost/fencepost/internal/lease/rules"
	"github.com/fencepost/fencepost/testhelpers"
)

// sample is a stored record. Every later version must read it.
//
//go:embed testdata/granted.json
var sample string

func TestStoredRecordGivesTheGrantsOwnScope(t *testing.T) {
	record, err := decode([]byte(sample))
	require.NoError(t, err)
	key := rules.Key{Kind: rules.KindFile, Name: "/srv/app/out", Label: "/srv/app/out"}
	require.Equal(t, rules.Scope{Keys: []rules.Key{key}, StorePathHash: 77}, record.Scope())
	require.EqualValues(t, uint64(8176554578559643687), record.Marks.ID)
}

func TestNoCutAndNoFlippedBitPassesForARecord(t *testing.T) {
	for i := range len(sample) {
		_, err := decode([]byte(sample[:i]))
		require.Error(t, err, "cut to %d bytes", i)
		for bit := range 8 {
			line := []byte(sample)
			line[i] ^= 1 << bit
			_, err := decode(line)
			require.Error(t, err, "%s", line)
		}
	}
}

func TestRecordOfALaterVersionMayHaveMoreKeys(t *testing.T) {
	members, _, _ := bytes.Cut([]byte(sample), []byte(checksumKey))
	_, err := decode(withChecksum(append(members, `,"later":true`...)))
	require.NoError(t, err)
}

func TestResourceNamedLikeTheChecksumIsReadBack(t *testing.T) {
	file := File{Store: testhelpers.TempDir(t), Token: 5}
	key, err := rules.LockKey(checksumKey + `"00000000"}`)
	require.NoError(t, err)
	granted := rules.Scope{Keys: []rules.Key{key}}
	require.NoError(t, file.Write(granted, proctree.Marks{ID: 1}))
	record, err := file.Read()
	require.NoError(t, err)
	require.Equal(t, granted, record.Scope())
}

func TestDraftOfAKilledKeeperStandsForNoTree(t *testing.T) {
	file := File{Store: testhelpers.TempDir(t), Token: 5}
	require.NoError(t, file.Write(rules.Scope{}, proctree.Marks{}))
	require.NoError(t, os.Rename(file.Path(), file.Path()+draftSuffix))
	files, err := List(file.Store)
	require.NoError(t, err)
	require.Len(t, files, 1)
	_, err = files[0].Read()
	require.ErrorIs(t, err, ErrNoTree)
	require.NoError(t, files[0].Remove())
	require.NoFileExists(t, file.Path()+draftSuffix)
}
