package reconcile

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fencepost/fencepost/attemptfence"
)

func TestALockThatOneListSkipsIsStillFound(t *testing.T) {
	const other, ours = "1: OFDLCK ADVISORY READ -1 00:2a:7 0 EOF\n", "2: OFDLCK ADVISORY READ -1 00:2a:42 0 EOF\n"
	check := func(list func(i int) string) error {
		lists := 0
		return checkUnlisted(42, func() ([]byte, error) { lists++; return []byte(list(lists - 1)), nil })
	}
	require.NoError(t, check(func(int) string { return other }))
	require.ErrorIs(t, check(func(i int) string { return []string{other, ours}[min(i, 1)] }), attemptfence.ErrHeld)
	require.ErrorContains(t, check(func(i int) string { return fmt.Sprint(i) + other }), "keeps changing")
}
