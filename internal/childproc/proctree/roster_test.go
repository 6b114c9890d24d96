package proctree

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStoredRosterIsStillUnderstood(t *testing.T) {
	data, err := os.ReadFile("testdata/roster")
	require.NoError(t, err)
	want := []Process{{Pid: 4711, Started: 1790000000123456000}, {Pid: 99998, Started: 1790000002000001000}}
	require.Equal(t, want, parseRoster(data))
	require.Equal(t, data, slices.Concat(rosterLine(want[0]), rosterLine(want[1])))
	require.Len(t, data, 2*rosterLineSize)
	require.Equal(t, want[:1], parseRoster(data[:len(data)-2]), "a line that is cut short names nobody")
}

func TestRosterNamesNoGroupAndNoSystemProcess(t *testing.T) {
	for _, pid := range []int{-4711, -1, 0, 1} {
		require.Empty(t, parseRoster(rosterLine(Process{Pid: pid, Started: 5})))
	}
}
