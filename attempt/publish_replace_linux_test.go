package attempt

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/internal/attempt/journal"
	"github.com/fencepost/fencepost/testhelpers"
)

func TestAnOutputThatItsCheckHasPassedMayBeOfAnySize(t *testing.T) {
	s := newSite(t)
	big := strings.Repeat("x", 1000)
	s.mustPublish(makesDir+`; printf `+big+` >"$FENCEPOST_OUTPUT/page"`, Options{})
	s.exited(nil)
	s.requireUnpublished(s.recover("job", Options{}), "under 1%", big)
	s.exited(func(_ *journal.Setup, exit *journal.Exit) { exit.Verified = true })
	require.True(t, s.recover("job", Options{}).Succeeded())
	require.Equal(t, "recovered", contentAt(t, s.path))
}

// ofEarlierRelease makes the records what they were before they had a stamp.
func ofEarlierRelease(setup *journal.Setup, _ *journal.Exit) {
	setup.Publish.Stamp, setup.About.StartedAt = "", time.Now()
}

func TestAChangeInPlaceCountsForAnAttemptOfAnEarlierRelease(t *testing.T) {
	s := newSite(t)
	s.mustPublish(makesDir, Options{})
	started := s.exited(ofEarlierRelease).setup.About.StartedAt
	testhelpers.Until(t, "the clock of the files has passed the start", func() bool {
		require.NoError(t, os.WriteFile(s.path+"/page", []byte("newer"), 0o600))
		info, err := os.Stat(s.path + "/page")
		return err == nil && info.ModTime().After(started)
	})
	s.requireUnpublished(s.recover("job", Options{}), "may be newer", "newer")
}

func TestWhatAnEarlierReleaseRetainedWaitsForAPurge(t *testing.T) {
	s := newSite(t)
	s.mustPublish(makesDir, Options{})
	s.exited(ofEarlierRelease)
	kept := s.recover("job", Options{}).Publication.Previous
	s.mustPublish(makesDir, Options{})
	require.Equal(t, "epoch 1", contentAt(t, kept))
}

func TestAnOutputThatGotAHardLinkAfterItWasStagedIsNotPublished(t *testing.T) {
	s := newSite(t)
	s.put("old")
	o := s.exited(nil)
	output := o.workspace + "/result.txt"
	require.NoError(t, os.RemoveAll(output))
	require.NoError(t, os.WriteFile(output, []byte("new"), 0o600))
	s.stage(o)
	require.NoError(t, os.Link(o.workspace+"/publish."+o.setup.Fence.Nonce()+"/output", s.path+".link"))
	s.requireUnpublished(s.recover("job", Options{}), "hard link", "old")
}
