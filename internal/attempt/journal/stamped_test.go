//go:build unix

package journal

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/childproc/proctree"
)

// stampedStore is a stored format, like sampleStore. Its attempt has a stamp of the result that it is to replace.
const stampedStore = "testdata/store-stamped"

func TestTheSampleWithAStampIsReadAndWrittenWhole(t *testing.T) {
	attempts, _ := publishingSample(t)
	want := Records{Identity: attempts[0].Identity, Workspace: attempts[0].Workspace}
	want.Identity.Setup.Publish.Stamp = "6c62272e07bb014262b821756295c58d"

	written, stored := take(t, newRun(t, 1), 2), In(stampedStore).Run("job").Attempt(2)
	require.NoError(t, errors.Join(written.Publish(*want.Identity), written.Publish(*want.Workspace)))
	require.Equal(t, filesIn(t, filepath.Join(In(stampedStore).dir, "job", "2")), filesIn(t, written.Dir))
	got, err := stored.Read()
	require.NoError(t, err)
	require.Equal(t, want, got)
}

// userStore is a stored format too. Its attempt runs as another user, in a control group.
const userStore = "testdata/store-user"

func TestTheSampleWithAUserAndACgroupIsReadAndWrittenWhole(t *testing.T) {
	attempts, _ := publishingSample(t)
	want := Records{Identity: attempts[0].Identity}
	setup := want.Identity.Setup
	setup.Publish, setup.User, setup.Marks.Cgroup = nil, new(uint32(65534)), proctree.Cgroup{Top: 1, Parent: "system.slice/cron.service"}
	setup.About = &About{Grace: new(time.Minute)}

	written := take(t, newRun(t, 1), 2)
	require.NoError(t, written.Publish(*want.Identity))
	require.Equal(t, filesIn(t, filepath.Join(In(userStore).dir, "job", "2")), filesIn(t, written.Dir))
	got, err := In(userStore).Run("job").Attempt(2).Read()
	require.NoError(t, err)
	require.Equal(t, want, got)
}
