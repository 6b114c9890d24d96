package proctree

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/sys/bootclock"
	"github.com/fencepost/fencepost/testhelpers"
)

// A virtual machine that was cloned from its host has the host's machine id, and another boot id.
func TestMarksInABorrowedDirectoryNameNoMachine(t *testing.T) {
	const borrowed = "/proc" // like a shared folder, it is no disk of this machine's
	for machine, stored := range map[string]string{"clone": "", maskedPrefix + "clone": maskedPrefix} {
		require.Equal(t, Marks{ID: 7, Machine: stored}, Marks{ID: 7, Machine: machine}.StoredIn(borrowed))
	}
}

func TestMarksOnTheMachinesOwnDiskStayAsTheyAre(t *testing.T) {
	dir := t.TempDir()
	if !bootclock.OnOwnDisk(dir) {
		testhelpers.Missing(t, "a temporary directory on a local file system")
	}
	for _, marks := range []Marks{{Machine: "host"}, {Machine: maskedPrefix + "host"}} {
		require.Equal(t, marks, marks.StoredIn(dir))
	}
}
