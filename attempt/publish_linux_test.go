package attempt

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/testhelpers"
)

// onLinger creates a file once the keeper says that it waits for leftovers.
type onLinger struct{ path string }

func (o onLinger) Write(p []byte) (int, error) {
	if !strings.Contains(string(p), "still at work") {
		return len(p), nil
	}
	return len(p), os.WriteFile(o.path, nil, 0o600)
}

func TestALeftoverThatHasTheOutputOpenMustEndWellByItself(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		open, last string
		opts       Options
		published  bool
	}{
		{">>", "exit 0", Options{Linger: Forever}, true},
		{">>", "kill -TERM $$", Options{Linger: Forever}, false},
		{">>", "kill -TERM $$", Options{Linger: Forever, Isolate: true}, false},
		{"<", "kill -TERM $$", Options{Linger: Forever}, true},
		{">>", "exit 0", Options{Linger: None}, false},
	} {
		t.Run(fmt.Sprint(c.open, c.last, c.opts.Linger, c.opts.Isolate), func(t *testing.T) {
			s := newSite(t)
			s.put("old")
			cue := s.dir + ".lingers"
			c.opts.Logger = slog.New(slog.NewTextHandler(onLinger{cue}, nil))
			script := fmt.Sprintf(`%s; exec 3%s"$FENCEPOST_OUTPUT"; sh -c 'until [ -e "$0" ]; do sleep 0.01; done; %s' %q &`, makesFile, c.open, c.last, cue)
			r, err := s.publish(script, c.opts)
			if errors.Is(err, errors.ErrUnsupported) {
				testhelpers.Missing(t, "Landlock and namespaces: "+err.Error())
			} else if c.published {
				require.NoError(t, err)
				return
			}
			require.ErrorIs(t, err, ErrNotPublished)
			require.Contains(t, r.Reason, "still had it open")
			require.Equal(t, "old", contentAt(t, s.path))
		})
	}
}
