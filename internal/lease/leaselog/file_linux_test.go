package leaselog

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestASegmentMustBeARegularFile(t *testing.T) {
	dir := testhelpers.TempDir(t)
	require.NoError(t, unix.Mkfifo(filepath.Join(dir, rootName), 0o600))
	require.ErrorContains(t, New[int64](System(dir), new(dispenser)).Refresh(), "not a regular file")
}
