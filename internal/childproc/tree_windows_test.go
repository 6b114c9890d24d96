package childproc

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestMain(m *testing.M) {
	testhelpers.Main(m, map[string]testhelpers.Role{
		"stay": func([]string) error {
			time.Sleep(testhelpers.Patience)
			return errors.New("nobody stopped it")
		},
		"leave a child": func([]string) error {
			argv := testhelpers.RoleArgs("stay")
			return exec.Command(argv[0], argv[1:]...).Start()
		},
	})
}

// orphanedTree returns a tree whose command has exited and left a child.
func orphanedTree(t *testing.T) *Tree {
	t.Helper()
	tree, err := Start(Command{Program: Program{Args: testhelpers.RoleArgs("leave a child"), Env: os.Environ()}, Streams: Streams{os.Stdin, os.Stdout, os.Stderr}})
	require.NoError(t, err)
	job := tree.job
	t.Cleanup(func() { _ = windows.CloseHandle(job) })
	<-tree.Exited()
	require.Equal(t, Exit{}, tree.Exit())
	requireActive(t, tree, true)
	return tree
}

func requireActive(t *testing.T, tree *Tree, want bool) {
	t.Helper()
	active, err := tree.active()
	require.NoError(t, err)
	require.Equal(t, want, active)
}

func TestStopEndsWhatTheCommandLeftBehind(t *testing.T) {
	tree := orphanedTree(t)
	require.NoError(t, tree.Stop(0, nil))
	requireActive(t, tree, false)
}

func TestStopReportsAJobThatItCannotEnd(t *testing.T) {
	const jobObjectQuery = 0x4
	for name, access := range map[string]uint32{"nor see": windows.SYNCHRONIZE, "but can see": jobObjectQuery} {
		t.Run(name, func(t *testing.T) {
			tree, self := orphanedTree(t), windows.CurrentProcess()
			require.NoError(t, windows.DuplicateHandle(self, tree.job, self, &tree.job, access, false, 0))
			defer func() { _ = windows.CloseHandle(tree.job) }()
			require.ErrorContains(t, tree.Stop(0, nil), "or what it started")
		})
	}
}
