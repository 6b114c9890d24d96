package lease

import (
	"errors"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestAHolderOnTheOtherSideOfAFUSEMountIsNotTakenForDead(t *testing.T) {
	direct := newWorld(t)
	mounted := *direct
	mounted.tree = testhelpers.TempDir(t)
	mounted.Dir = mounted.path(".fencepost")
	bindfs, unmount := testhelpers.Need(t, "bindfs"), testhelpers.Need(t, "fusermount3")
	if exec.Command(bindfs, "--no-allow-other", "-o", "attr_timeout=0,entry_timeout=0", direct.tree, mounted.tree).Run() != nil {
		testhelpers.Missing(t, "the right to mount FUSE file systems")
	}
	t.Cleanup(func() { require.NoError(t, exec.Command(unmount, "-uz", mounted.tree).Run()) })

	direct.start().claim(tied(Lock("a")))
	mounted.refused(mounted.open(), request(Lock("a")))
	holder := mounted.start()
	token := holder.claim(tied(Lock("b")))
	direct.refused(direct.open(), request(Lock("b")))

	holder.Kill()
	s := mounted.open()
	testhelpers.Until(t, "the death shows on its own side", func() bool { return errors.Is(s.Check(ctx, token), ErrStale) })
}
