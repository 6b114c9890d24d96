package reexec

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestArrangingAChildsFilesOverwritesNoInheritedDescriptor(t *testing.T) {
	out, err := os.Create(filepath.Join(testhelpers.TempDir(t), "out"))
	require.NoError(t, err)
	defer func() { _ = out.Close() }()
	given, err := unix.FcntlInt(out.Fd(), unix.F_DUPFD_CLOEXEC, 200)
	require.NoError(t, err)
	defer func() { _ = unix.Close(given) }()
	inherited, err := unix.FcntlInt(out.Fd(), unix.F_DUPFD, given+1)
	require.NoError(t, err)
	defer func() { _ = unix.Close(inherited) }()

	args := []string{"sh", "-c", fmt.Sprintf("echo kept > /proc/self/fd/%d", inherited)}
	pid, err := syscall.ForkExec("/bin/sh", args, &syscall.ProcAttr{Files: SpareInherited([]uintptr{uintptr(given), 1, 2})})
	require.NoError(t, err)
	require.True(t, (&Child{Pid: pid}).Wait())
	written, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	require.Equal(t, "kept\n", string(written))
}
