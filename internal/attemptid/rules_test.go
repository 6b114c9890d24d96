package attemptid

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRunIDRuleIsItsDocumentedPattern(t *testing.T) {
	pattern := regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
	ids := []string{"", strings.Repeat("a", 128), strings.Repeat("a", 129)}
	for c := range 256 {
		b := string([]byte{byte(c)})
		ids = append(ids, b, b+"a", "a"+b)
	}
	for _, id := range ids {
		require.Equal(t, pattern.MatchString(id), CheckRunID(id) == nil, "%q", id)
	}
}

func TestLimitsCountBytesAndIncludeTheLast(t *testing.T) {
	require.NoError(t, CheckWorker(strings.Repeat("é", 128)))
	require.ErrorContains(t, CheckWorker(strings.Repeat("é", 128)+"a"), "worker")
	require.NoError(t, CheckPath("/é", 3))
	require.ErrorContains(t, CheckPath("/é", 2), "path is 3 bytes")
}

func TestErrorsQuoteOnlyTheStartOfAHugeValue(t *testing.T) {
	huge := strings.Repeat("x", 1<<20)
	for _, err := range []error{CheckRunID(huge), CheckWorker(huge), CheckPath(huge, 10)} {
		require.Less(t, len(err.Error()), 300)
	}
}
