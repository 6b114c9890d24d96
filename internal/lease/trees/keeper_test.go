package trees

import (
	_ "embed"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/process"
)

// keeperSample is a record from Windows. Every later version must read it.
//
//go:embed testdata/keeper.json
var keeperSample string

func TestStoredRecordNamesItsKeeper(t *testing.T) {
	record, err := decode([]byte(keeperSample))
	require.NoError(t, err)
	require.Equal(t, process.Identity{PID: 4321, Started: 99, Space: "elsewhere"}, record.Keeper)
	_, err = File{}.Survivors(record)
	require.Error(t, err, "another computer's keeper cannot be seen to have ended")
}
