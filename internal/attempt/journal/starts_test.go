//go:build unix

package journal

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRivalsLoseNoCountOfStartsAndLeaveOneFile(t *testing.T) {
	m := newMemory(t)
	var rivals sync.WaitGroup
	for range 8 {
		rivals.Go(func() {
			for range 25 {
				assert.NoError(t, m.ChangeStarts(t.Context(), func(s Starts) Starts {
					s.First, s.Refused, s.Last = time.Now(), s.Refused+1, Refusal{Kind: RefusedHeld, At: time.Now()}
					return s
				}))
			}
		})
	}
	rivals.Wait()
	s, err := m.Starts(t.Context())
	require.NoError(t, err)
	require.Equal(t, 200, s.Refused)
	names, _ := list(m.startsDir())
	require.Len(t, names, 1)
}

func TestStoredStartsAreReadAndAnotherRefusalsReasonIsNot(t *testing.T) {
	const name = "1_1772418600000_3_4_1772505000000_6_5_held"
	m := newMemory(t)
	require.NoError(t, os.Mkdir(m.startsDir(), 0o700))
	for text, reason := range map[string]string{name + "\nwhy": "why", "": "", "1_1_2_4_1_6_0_setup\nwhy": ""} {
		require.NoError(t, os.WriteFile(filepath.Join(m.startsDir(), name), []byte(text), 0o600))
		s, err := m.Starts(t.Context())
		require.NoError(t, err)
		first := time.Date(2026, 3, 2, 2, 30, 0, 0, time.UTC)
		require.Equal(t, Starts{first, 3, 4, Refusal{RefusedHeld, first.AddDate(0, 0, 1), 6, 5, reason}}, s)
	}
}
