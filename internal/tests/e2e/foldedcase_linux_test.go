package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestRunIDIsRefusedByNameWhereTheVolumeTakesItForAnother(t *testing.T) {
	b := newBox(t)
	testhelpers.NeedRoot(t, "to mount a volume")
	testhelpers.Need(t, "mkfs.exfat")
	testhelpers.Need(t, "mount.exfat-fuse")
	// exFAT folds case as APFS does. It has no hard links, so it can hold a run but no record.
	words := append(unshare(t, "--mount"), "sh", "-ec", `
		truncate -s 8M image; mkfs.exfat image >/dev/null; mkdir disk
		mount -t exfat-fuse -o loop,umask=077 image disk >/dev/null 2>&1 || { echo refused; exit; }
		trap 'umount disk' EXIT
		export FENCEPOST_STORE=$PWD/disk/store
		fencepost claim --lock first >/dev/null 2>&1 || true
		mkdir -p disk/store/attempts/Build/1
		for verb in "run --run-id build -- true" "recover build --kill" "abandon BUILD --why test" "list Build"; do
			fencepost attempt $verb 2>&1 | grep -c 'differs only in case from the run "Build"' || true
		done
		ls disk/store/attempts/Build/1`)
	out := b.finish(testhelpers.StartCmd(t, b.command(words[0], words[1:]...))).exits(0).stdout
	if out == "refused" {
		testhelpers.Missing(t, "a loop device and FUSE, which this system refuses")
	}
	require.Equal(t, []string{"1", "1", "1", "0"}, strings.Fields(out))
}
