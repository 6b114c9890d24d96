package attempt

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

func TestADaemonThatHadToBeStoppedIsAFailureAndPublishesNothing(t *testing.T) {
	t.Parallel()
	f, path := newFixture(t), filepath.Join(testhelpers.TempDir(t), "out")
	cmd := f.sh(`echo whole >"$FENCEPOST_OUTPUT"; ` + testhelpers.Need(t, "setsid") + ` sleep 600 &`)
	r, err := f.Run(t.Context(), "job", cmd, Options{Publish: path, Verify: "true", Retries: 1, Backoff: None})
	require.ErrorIs(t, err, ErrFailed)
	require.ErrorIs(t, err, ErrNotPublished)
	require.ErrorContains(t, err, "sleep 600")
	require.Equal(t, 1, err.(*ExitError).Status) //nolint:errorlint // Run returns it bare.
	require.Equal(t, CauseLeftovers, r.Cause)
	require.False(t, testhelpers.Alive(r.Stopped[0].Pid))
	require.Equal(t, []string{"job/1"}, f.ran())
	require.NoFileExists(t, path)
}

func TestAFailedCheckIsRetriedAndItsOutputReachesStderr(t *testing.T) {
	t.Parallel()
	f, path := newFixture(t), filepath.Join(testhelpers.TempDir(t), "out")
	var stdout, stderr strings.Builder
	cmd := f.sh(`echo $FENCEPOST_EPOCH >"$FENCEPOST_OUTPUT"`)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	r, err := f.Run(t.Context(), "job", cmd, Options{Publish: path, Verify: `grep 2 "$FENCEPOST_OUTPUT"`, Retries: 2, Backoff: None})
	require.NoError(t, err)
	require.Equal(t, 2, r.Epoch)
	require.Equal(t, []string{"", "2\n"}, []string{stdout.String(), stderr.String()})
	published, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "2\n", string(published))

	_, err = f.Run(t.Context(), "job", cmd, Options{Verify: "true"})
	require.ErrorIs(t, err, ErrInvalidInput)
}

func TestARetryKeepsWhatItsOutputFileHadBeforeTheFirstTry(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	out, err := os.Create(filepath.Join(testhelpers.TempDir(t), "out"))
	require.NoError(t, err)
	defer func() { require.NoError(t, out.Close()) }()
	_, err = out.WriteString("head\n")
	require.NoError(t, err)
	cmd := f.sh(`[ $FENCEPOST_EPOCH = 2 ] && echo whole || ! echo a longer half`)
	cmd.Stdout = out
	_, err = f.Run(t.Context(), "job", cmd, Options{Retries: 1, Backoff: None})
	require.NoError(t, err)
	data, err := os.ReadFile(out.Name())
	require.NoError(t, err)
	require.Equal(t, "head\nwhole\n", string(data))
}
